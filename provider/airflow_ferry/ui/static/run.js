// One DAG run: a row for each task, live, and below it one for each of its instances or tables.
import { Empty, KINDS, Link, Problem } from "./parts.js";
import { count, h, runPath, sum, usePolled, useState } from "./parts.js";
import { Row, differs, shareOf } from "./row.js";

// A task that is queued and has a report of this try has only just been woken.
const ACTIVE = ["running", "deferred", "up_for_reschedule", "scheduled", "queued"];
// A mapped task shows the first of these that any of its instances is in.
const URGENCY = ["running", "deferred", "failed", "up_for_retry", "queued", "scheduled", null];
const MADE_OF_PARTS = ["sync", "diff", "task"];
const ROWS_AT_ONCE = 50;

export const Run = ({ dagId, runId }) => {
  const { data, problem } = usePolled(dagId, `run?run_id=${encodeURIComponent(runId)}`, (run) =>
    isGoing(run) ? 1 + sum(run.tasks.map((task) => 1 + task.parts.length)) / 100 : 5,
  );
  const groups = Map.groupBy(data?.tasks ?? [], (task) => task.task_id);
  const shared = { now: data?.now, path: runPath(dagId, runId) };
  return h(
    "div",
    null,
    h(Problem, { text: problem }),
    data?.tasks.length === 0 &&
      h(
        Empty,
        { title: isGoing(data) ? "No Ferry task has started yet" : "No Ferry task ran in this run" },
        "Moves, syncs, change captures, ingestr runs and Treasure Data jobs show here as they work.",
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

/** What a task's own row shows. One load in a task is shown as if it were the task. */
const workOf = (task, now) => {
  const isActive = ACTIVE.includes(task.state) && task.started_at !== undefined;
  const seconds = isActive ? (task.ended_at ?? now) - task.started_at : task.seconds;
  const { parts } = task;
  if (isOnePart(task)) return partOf(parts[0], task, now);
  const work = { ...task, isActive: isActive && !task.ended_at, seconds };
  if (!MADE_OF_PARTS.includes(task.kind) || parts.length === 0) return work;
  const shares = parts.map((part) => shareOf(partOf(part, task, now)));
  // Its parts say what became of each table.
  const isCounted = work.isActive || work.outcome === "done";
  const whole = isCounted ? work : { ...work, outcome: undefined, rows: undefined };
  return { ...whole, outcome: isCounted ? "going" : undefined, share: sum(shares) / parts.length };
};

const isOnePart = (task) => MADE_OF_PARTS.includes(task.kind) && task.parts.length === 1;

const partOf = (part, task, now) => {
  const isActive = ACTIVE.includes(task.state) && !part.ended_at && part.commit !== "done";
  // A sync's tables all begin and end with the sync.
  const isTimed = task.kind === "task" || task.parts.length === 1;
  const end = part.ended_at ?? (ACTIVE.includes(task.state) ? now : task.started_at + task.seconds);
  return { ...part, isActive, seconds: isTimed ? end - part.started_at : undefined };
};

const stateOf = (task) => task.state ?? (task.has_run_before ? "cleared" : "no status");

const Task = ({ task, now, path }) => {
  const isInstance = task.map_index >= 0;
  const log = `${taskPath(path, task)}${isInstance ? `/mapped/${task.map_index}` : ""}`;
  const name = isInstance ? (task.map_label ?? `[${task.map_index}]`) : task.task_id;
  const work = workOf(task, now);
  const parts = isOnePart(task) ? [] : task.parts.map((part) => partOf(part, task, now));
  const hasFailed = ["failed", "up_for_retry"].includes(task.state);
  const isRetried = task.try_number > 1 && task.started_at;
  return h(Group, {
    row: {
      id: task.task_id,
      title: h(Link, { to: log }, name),
      about: [KINDS[work.kind], work.strategy, isRetried && `try ${task.try_number}`],
      state: stateOf(task),
      work,
      now,
      error: hasFailed && [task.error, " ", h(Link, { key: "log", to: log }, "See the log")],
    },
    summary: summaryOf(parts),
    items: parts,
    opens: true,
    isUrgent: (part) => !part.isActive && (part.outcome !== "done" || differs(part)),
    show: (part, key) => h(Part, { key, part, now }),
  });
};

const summaryOf = (parts) => {
  const of = `of ${count(parts.length)}`;
  if (parts.every((part) => part.kind === "diff")) {
    return `${count(parts.filter(differs).length)} ${of} tables differ`;
  }
  const done = parts.filter((part) => part.outcome === "done").length;
  const areLoads = parts.every((part) => part.kind !== "diff" && !part.dry_run);
  return `${count(done)} ${of} ${areLoads ? "committed" : "done"}`;
};

const Part = ({ part, now }) => {
  const [state, colour] = verdictOn(part);
  const name = part.source?.name || part.destination?.name || KINDS[part.kind];
  const about = [KINDS[part.kind], part.strategy];
  return h(Row, { id: name, title: h("b", null, name), about, state, colour, work: part, now });
};

const verdictOn = (part) => {
  if (part.diff) return differs(part) ? ["differs", "failed"] : ["equal", "success"];
  if (part.isActive) return ["running", "running"];
  if (part.outcome === "done") return [part.dry_run ? "checked" : "committed", "success"];
  return [{ unchanged: "not committed", unconfirmed: "unconfirmed" }[part.outcome] ?? "failed", "failed"];
};

const Mapped = ({ tasks, now, path }) => {
  const rank = (task) => URGENCY.indexOf(task.state) >>> 0; // Any other state comes last.
  const first = tasks.toSorted((a, b) => rank(a) - rank(b))[0];
  const work = combine(tasks, now);
  const isUnfinished = (task) => task.state === "success" && task.started_at && task.outcome !== "done";
  const done = tasks.filter((task) => task.state === "success" && !isUnfinished(task)).length;
  return h(Group, {
    row: {
      id: first.task_id,
      title: h(Link, { to: `${taskPath(path, first)}/mapped` }, first.task_id),
      about: [KINDS[work.kind], work.strategy],
      state: stateOf(first),
      work,
      now,
    },
    summary: `${count(done)} of ${count(tasks.length)} done`,
    items: tasks,
    opens: tasks.some((task) => task.map_label), // Labels are tables, and numbers say little.
    isUrgent: (task) => ["failed", "up_for_retry"].includes(task.state) || isUnfinished(task),
    show: (task, key) => h(Task, { key, task, now, path }),
  });
};

/** The instances of a mapped task, as if they were one. */
const combine = (tasks, now) => {
  const works = tasks.map((task) => workOf(task, now));
  const named = works.filter((work) => work.source || work.destination);
  const common = (name) => {
    const labels = named.map((work) => work[name]);
    if (!labels[0] || labels.some((label) => label?.place !== labels[0].place)) return undefined;
    const isSame = labels.every((label) => label.name === labels[0].name);
    return isSame ? labels[0] : { ...labels[0], name: "" };
  };
  const begun = works.filter((work) => work.started_at);
  const starts = begun.map((work) => work.started_at);
  const ends = begun.map((work) => work.started_at + (work.seconds ?? 0));
  const counted = begun.filter((work) => work.isActive || ["done", "going"].includes(work.outcome));
  const rows = counted.map((work) => work.rows).filter((each) => each !== undefined);
  const { kind, strategy, dry_run } = named[0] ?? works[0];
  return {
    ...{ kind, strategy, dry_run, source: common("source"), destination: common("destination") },
    isActive: works.some((work) => work.isActive),
    outcome: "going",
    seconds: begun.length > 0 ? Math.max(...ends) - Math.min(...starts) : undefined,
    rows: rows.length > 0 ? sum(rows) : undefined,
    share: sum(works.map(shareOf)) / tasks.length,
  };
};

const taskPath = (path, task) => `${path}/tasks/${encodeURIComponent(task.task_id)}`;

/** A row, and below it those that it is made of. What needs attention is shown first, and always. */
const Group = ({ row, summary, items, opens, isUrgent, show }) => {
  const [choice, setChoice] = useState();
  const [limit, setLimit] = useState(ROWS_AT_ONCE);
  const isOpen = choice ?? opens;
  const numbered = items.map((item, key) => ({ item, key, isUrgent: Boolean(isUrgent(item)) }));
  const wanted = numbered.filter((each) => isOpen || each.isUrgent);
  const shown = wanted.toSorted((a, b) => b.isUrgent - a.isUrgent).slice(0, limit);
  const toggle = { "aria-expanded": isOpen, onClick: () => setChoice(!isOpen) };
  const more = { onClick: () => setLimit(limit + 4 * ROWS_AT_ONCE) };
  const note = items.length > 0 && h("button", toggle, `${summary} ${isOpen ? "▴" : "▾"}`);
  return h(
    "div",
    null,
    h(Row, { ...row, note }),
    h(
      "div",
      { className: "inner" },
      shown.toSorted((a, b) => a.key - b.key).map(({ item, key }) => show(item, key)),
      wanted.length > limit && h("button", more, `Show more of the other ${count(wanted.length - limit)}`),
    ),
  );
};
