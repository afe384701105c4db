// One DAG: each task's rows and duration over the latest runs.
import { Empty, KINDS, Link, Problem, Route } from "./parts.js";
import { count, duration, h, runPath, useMoment, usePolled } from "./parts.js";

const FEWEST_SLOTS = 12;
const FEWEST_TO_COMPARE = 3;

export const History = ({ dagId }) => {
  const { data, problem } = usePolled(dagId, "history", () => 15);
  const runs = data?.runs;
  return h(
    "div",
    null,
    h(Problem, { text: problem }),
    data?.series.length === 0 &&
      h(
        Empty,
        { title: "No Ferry task of this Dag has finished yet" },
        "Each load's rows and duration are plotted here, run by run.",
      ),
    data?.series.length > 0 &&
      h(
        "div",
        { className: "tasks" },
        data.series.map((series) =>
          h(Series, { key: `${series.task_id}/${series.map_label}`, series, dagId, runs }),
        ),
      ),
  );
};

const Series = ({ series, runs, dagId }) => {
  const { points } = series;
  const plot = { points, runs, dagId };
  return h(
    "section",
    { className: "series", "data-task": series.task_id },
    h(
      "div",
      { className: "who" },
      h("b", null, series.task_id, series.map_label && ` [${series.map_label}]`),
      h("div", { className: "muted small" }, KINDS[series.kind]),
      h(Route, series),
    ),
    points.some((point) => point && point.rows !== null)
      ? h(Plot, { ...plot, title: "Rows", measure: "rows", spell: count, isOdd: shrank })
      : h("div"),
    h(Plot, { ...plot, title: "Duration", measure: "seconds", spell: duration, isOdd: slowed }),
  );
};

const shrank = (rows, usual) => rows < usual / 2;
const slowed = (seconds, usual) => seconds > usual * 2 && seconds > usual + 5;

const median = (values) => {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
};

const Plot = ({ title, measure, spell, isOdd, points, runs, dagId }) => {
  const spellMoment = useMoment();
  const good = points.filter((point) => point && !point.fault).map((point) => point[measure] ?? 0);
  const usual = good.length >= FEWEST_TO_COMPARE ? median(good) : undefined;
  const top = Math.max(...points.map((point) => point?.[measure] ?? 0)) || 1;
  const tone = (point) => (point.fault ? "failed" : isOdd(point[measure], usual) ? "odd" : "");
  const text = (point) => point.fault || spell(point[measure] ?? 0);
  const last = points.findLast(Boolean);
  const columns = `repeat(${Math.max(runs.length, FEWEST_SLOTS)}, 1fr)`;
  return h(
    "figure",
    { "aria-label": title },
    h(
      "figcaption",
      { className: "small" },
      h("span", { className: "muted" }, title),
      h("b", { className: tone(last) }, text(last)),
      usual !== undefined && h("span", { className: "time muted" }, `median ${spell(usual)}`),
    ),
    h(
      "div",
      { className: "plot", style: { gridTemplateColumns: columns } },
      runs.map(({ run_id: key, run_after }, index) => {
        const point = points[index];
        if (!point) return h("span", { key });
        const label = `${spellMoment(run_after)}: ${text(point)}`;
        const to = `${runPath(dagId, key)}/plugin/ferry`;
        const style = { height: `${(100 * (point[measure] ?? 0)) / top}%` };
        return h(
          Link,
          { key, to, title: label, "aria-label": label },
          h("div", { className: tone(point), style }),
        );
      }),
      usual > 0 && h("hr", { style: { bottom: `${(100 * usual) / top}%` } }),
    ),
  );
};
