-- Made-up visits, in place of those that a site would send.
SELECT TD_SCHEDULED_TIME() - seconds_ago AS time, path
FROM (VALUES (86400, '/'), (86400, '/'), (86400, '/shop'), (259200, '/old')) AS t (seconds_ago, path)
