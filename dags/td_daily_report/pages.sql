SELECT path, count(*) AS visits
FROM visits
WHERE TD_INTERVAL(time, '-1d')
GROUP BY path
