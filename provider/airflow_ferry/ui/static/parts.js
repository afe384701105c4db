// What both views share.
const { createElement, useEffect, useState, useSyncExternalStore } = globalThis.React;

export { useState };
export const h = createElement;
export const { Link } = globalThis.ReactRouterDOM;

export const KINDS = {
  move: "Move",
  plan: "Plan of ranges",
  range: "Range copy",
  publish: "Publishing of ranges",
  cdc: "Change capture",
  ingestr: "ingestr",
  treasure_data: "Treasure Data",
  sync: "Database sync",
  diff: "Comparison",
  task: "Loads",
};

export const count = (number) => Math.round(number).toLocaleString("en-US");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const sum = (numbers) => numbers.reduce((total, number) => total + (number ?? 0), 0);

/** As exactly as `duration` shows them, so that a rate fits the time beside it. */
export const rounded = (seconds) => {
  if (seconds < 59.95) return Math.max(0, Math.round(seconds * 10) / 10);
  return seconds < 3599.5 ? Math.round(seconds) : Math.round(seconds / 60) * 60;
};

export const duration = (seconds) => {
  const whole = rounded(seconds);
  if (whole < 60) return `${whole.toFixed(1)} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
};

// Airflow marks the open tab only if a run id's ":" and "+" are left as they are.
export const runPath = (dagId, runId) =>
  `/dags/${dagId}/runs/${runId.replace(/[%/?#\\]/g, (sign) => encodeURIComponent(sign))}`;

const PROBLEMS = {
  401: "Your session has ended. Reload the page to log in.",
  403: "You may not see this Dag's tasks.",
  404: "There is no such run.",
};

/** Ask one of Ferry's routes again and again; `pause` gives the seconds until the next time. */
export const usePolled = (dagId, route, pause) => {
  const [result, setResult] = useState({});
  useEffect(() => {
    const url = new URL(`../dags/${encodeURIComponent(dagId)}/${route}`, import.meta.url);
    let timer;
    let isShown = true;
    const poll = async () => {
      let seconds = 1;
      if (!document.hidden) {
        const response = await fetch(url).catch(() => undefined);
        const data = response?.ok && (await response.json().catch(() => undefined));
        const refusal = PROBLEMS[response?.status];
        const problem = refusal ?? "Airflow does not answer. Trying again…";
        setResult((old) => (data ? { data } : { data: refusal ? undefined : old.data, problem }));
        seconds = data ? pause(data) : 5;
      }
      if (isShown) timer = setTimeout(poll, seconds * 1000);
    };
    poll();
    return () => {
      isShown = false;
      clearTimeout(timer);
    };
  }, [dagId, route]);
  return result;
};

const onChoice = (changed) => {
  const events = ["local-storage", "storage"]; // From this window, and from the others.
  events.forEach((name) => addEventListener(name, changed));
  return () => events.forEach((name) => removeEventListener(name, changed));
};

/** Spells a moment as Airflow does, in the time zone that the user has chosen there. */
export const useMoment = () => {
  const chosen = useSyncExternalStore(onChoice, () => localStorage.getItem("timezone"));
  const timeZone = JSON.parse(chosen) ?? undefined;
  return (moment) => new Date(moment).toLocaleString("sv-SE", { timeZone });
};

export const Problem = ({ text }) => text && h("p", { className: "problem", role: "alert" }, text);

export const Empty = ({ title, children }) =>
  h(
    "div",
    { className: "empty" },
    h("h3", null, title),
    h("p", null, children),
    h(
      "pre",
      null,
      `from airflow_ferry.operators.mover import DataMoverOperator

DataMoverOperator(task_id="orders", source_conn_id="shop", table="orders",
                  destination_conn_id="warehouse", strategy="replace")`,
    ),
  );

const End = ({ place, name }) =>
  h("span", { className: "end" }, h("span", { className: "muted" }, place), name && ` ${name}`);

export const Route = ({ source, destination }) =>
  h(
    "div",
    { className: "route" },
    source && h(End, source),
    source && destination && h("span", { className: "muted", "aria-label": "to" }, "→"),
    destination && h(End, destination),
  );
