// One DAG run: a row for each task, live.
import { Empty, KINDS, Link, Problem, Route } from "./parts.js";
import { count, duration, h, runPath, sum, usePolled } from "./parts.js";

const ACTIVE = ["running", "deferred", "up_for_reschedule"];
// A mapped task shows the first of these that any of its instances is in.
const URGENCY = ["running", "deferred", "failed", "up_for_retry", "queued", "scheduled", null];
const JOB_ENDS = ["success", "error", "killed"];
const INSTANCES_SHOWN = 50;

export const Run = ({ dagId, runId }) => {
  const { data, problem } = usePolled(dagId, `run?run_id=${encodeURIComponent(runId)}`, (run) =>
    isGoing(run) ? 1 + run.tasks.length / 100 : 5,
  );
  const groups = new Map();
  for (const task of data?.tasks ?? []) {
    groups.set(task.task_id, [...(groups.get(task.task_id) ?? []), task]);
  }
  const shared = { now: data?.now, path: runPath(dagId, runId) };
  return h(
    "div",
    null,
    h(Problem, { text: problem }),
    data?.tasks.length === 0 &&
      h(
        Empty,
        { title: isGoing(data) ? "No Ferry task has started yet" : "No Ferry task ran in this run" },
        "Moves, change captures, ingestr runs and Treasure Data jobs show here as they work.",
      ),
    groups.size > 0 &&
      h(
        "div",
        { className: "tasks" },
        [...groups].map(([key, tasks]) =>
          tasks[0].map_index < 0
            ? h(Task, { key, task: tasks[0], ...shared })
            : h(Mapped, { key, tasks, ...shared }),
        ),
      ),
  );
};

const isGoing = (run) => ["queued", "running"].includes(run.state);

const Mapped = ({ tasks, now, path }) => {
  const [isOpen, setOpen] = globalThis.React.useState(false);
  const rank = (task) => URGENCY.indexOf(task.state) >>> 0; // Any other state comes last.
  const urgent = tasks.toSorted((a, b) => rank(a) - rank(b) || a.map_index - b.map_index);
  const shown = urgent.filter((task) => isOpen || task.error).slice(0, INSTANCES_SHOWN);
  const done = tasks.filter((task) => task.state === "success").length;
  const note = h(
    "button",
    { "aria-expanded": isOpen, onClick: () => setOpen(!isOpen) },
    `${done} of ${count(tasks[0].map_count)} done ${isOpen ? "▴" : "▾"}`,
  );
  return h(
    "div",
    null,
    h(Task, { task: combine(urgent, now), now, path, note }),
    h(
      "div",
      { className: "instances" },
      shown
        .toSorted((a, b) => a.map_index - b.map_index)
        .map((task) => h(Task, { key: task.map_index, task, now, path })),
    ),
  );
};

/** The instances of a mapped task, as if they were one. */
const combine = (tasks, now) => {
  const [first] = tasks;
  const all = (name) => tasks.map((task) => task[name]);
  const common = (name) => {
    const labels = all(name);
    if (labels.some((label) => label?.place !== first[name]?.place)) return null;
    const isSame = labels.every((label) => label?.name === first[name]?.name);
    return isSame ? first[name] : { ...first[name], name: "" };
  };
  const isWhole = tasks.length === first.map_count;
  const started_at = Math.min(...all("started_at"));
  const ended_at = all("ended_at").includes(null) ? null : Math.max(...all("ended_at"));
  const rows = all("rows").some((each) => each !== null) ? sum(all("rows")) : null;
  return {
    task_id: first.task_id,
    kind: first.kind,
    strategy: first.strategy,
    state: first.state === "success" && !isWhole ? null : first.state,
    source: common("source"),
    destination: common("destination"),
    started_at,
    ended_at,
    rows,
    rows_per_second: rows && rows / ((ended_at ?? now) - started_at),
    share: sum(tasks.map(shareOf)) / first.map_count,
  };
};

/** How much of the work is done, from 0 to 1, or undefined if that is not known. */
const shareOf = (task) => {
  if (task.state === "success") return 1;
  if (task.share !== undefined || !task.rows_expected || task.job) return task.share;
  // The total is an estimate, and the commit is still to come.
  return Math.min(0.99, (task.rows || task.rows_read || 0) / task.rows_expected);
};

const Task = ({ task, now, path, note }) => {
  const state = task.state ?? "none";
  const isActive = ACTIVE.includes(state);
  const isInstance = task.map_index >= 0;
  const mapped = isInstance ? `/mapped/${task.map_index}` : note ? "/mapped" : "";
  const log = `${path}/tasks/${encodeURIComponent(task.task_id)}${mapped}`;
  const seconds = (isActive ? now : (task.ended_at ?? now)) - task.started_at;
  const about = [KINDS[task.kind], task.strategy, task.try_number > 1 && `try ${task.try_number}`];
  const hasFailed = ["failed", "up_for_retry"].includes(state);
  return h(
    "section",
    { className: "task", "data-task": task.task_id, style: colourOf(state) },
    h(
      "div",
      { className: "who" },
      h(Link, { to: log }, isInstance ? (task.map_label ?? `[${task.map_index}]`) : task.task_id),
      h("div", { className: "muted small" }, about.filter(Boolean).join(" · ")),
    ),
    h("div", null, h("span", { className: "state" }, state.replaceAll("_", " "))),
    h(
      "div",
      { className: "work" },
      h(Route, task),
      h(Bar, { share: shareOf(task), isActive, name: task.task_id }),
      h(
        "div",
        { className: "facts small" },
        ...facts(task, isActive).map((fact) => h("span", null, fact)),
        task.job && h(Job, { ...task.job, isActive }),
        note,
        seconds > 0 && h("span", { className: "time muted" }, duration(seconds)),
      ),
    ),
    hasFailed &&
      !note &&
      h("div", { className: "error" }, task.error, " ", h(Link, { to: log }, "See the log")),
  );
};

const colourOf = (state) => ({
  "--state": `var(--chakra-colors-${state}-solid, var(--chakra-colors-gray-solid))`,
});

const Bar = ({ share, isActive, name }) => {
  const percent = share === undefined ? undefined : Math.floor(share * 100);
  const isEndless = isActive && percent === undefined;
  return h(
    "div",
    { className: "bar", role: "progressbar", "aria-label": name, "aria-valuenow": percent },
    h("div", isEndless ? { className: "endless" } : { style: { width: `${percent ?? 0}%` } }),
  );
};

const facts = (task, isActive) => {
  const { cdc, rows, rows_expected: expected, rows_read: read } = task;
  const of = isActive && expected >= rows && !task.job && expected && ` of about ${count(expected)}`;
  const found = [];
  if (cdc) {
    if (isActive) found.push(cdc.phase);
    if (cdc.rows_copied) found.push(`${count(cdc.rows_copied)} rows copied`);
    found.push(
      `${count(cdc.inserts)} inserted, ${count(cdc.updates)} updated, ${count(cdc.deletes)} deleted`,
      `lag ${duration(cdc.lag_seconds)}`,
      `${(cdc.retained_wal_bytes / 1e6).toFixed(1)} MB of WAL kept`,
    );
  } else if (isActive && !rows && read) {
    found.push(`${count(read)}${of || ""} rows read`);
  } else if (rows !== null && task.kind !== "plan") {
    found.push(`${count(rows)}${of || ""} ${rows === 1 && !of ? "row" : "rows"}`);
  }
  if (task.rows_per_second >= 1) found.push(`${count(task.rows_per_second)} rows/s`);
  if (task.batches_skipped) found.push(`${count(task.batches_skipped)} batches skipped`);
  return found;
};

// Only the task's worker reports, so between its turns "queued" cannot be told from "running".
const Job = ({ id, status, url, isActive }) => {
  const link = { href: url, target: "_blank", rel: "noopener noreferrer" };
  return h(
    "span",
    null,
    /^https?:\/\//.test(url) ? h("a", link, `Job ${id} ↗`) : `Job ${id}`,
    JOB_ENDS.includes(status) ? ` ${status}` : isActive && " unfinished",
  );
};
