// The Ferry tab. Airflow supplies React, which shows every string as text.
import { History } from "./history.js";
import { h } from "./parts.js";
import { Run } from "./run.js";

const href = new URL("tab.css", import.meta.url).href;
document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href }));

globalThis.Ferry = ({ dagId, runId }) =>
  h(
    "div",
    { className: "ferry", key: `${dagId}/${runId}`, "data-view": runId ?? dagId },
    runId ? h(Run, { dagId, runId }) : h(History, { dagId }),
  );
