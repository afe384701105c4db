"""The tables and the chart of docs/performance.md."""

import json
import subprocess

from benchmarks.peers import tools
from tests.support.programs import ROOT

PAGE = ROOT / "docs" / "performance.md"
TITLES = {
    "keyless": "PostgreSQL to PostgreSQL, no key",
    "new": "PostgreSQL to PostgreSQL, key, new table",
    "existing": "PostgreSQL to PostgreSQL, key, existing table",
    "merge": "PostgreSQL to PostgreSQL, merge of a 10% change",
    "mariadb": "MariaDB to PostgreSQL",
    "duckdb": "PostgreSQL to DuckDB",
    "csv": "CSV to PostgreSQL",
    "parquet": "PostgreSQL to Parquet",
    "tenfold": "PostgreSQL to PostgreSQL, key, ten times the rows",
    "waiting_1": "Ends that wait 20 ms a batch, 1 + 1 threads",
    "waiting_8": "Ends that wait 20 ms a batch, 8 + 8 threads",
}
NAMES = {"ferry": "Ferry", "sling": "Sling", "generic_transfer": "GenericTransfer"}
# How many times as fast as a peer Ferry should be.
SPEED_TARGETS = {
    "keyless": {"psql": 1 / 1.15, "ingestr": 1},
    "new": {"ingestr": 1.7, "dlt": 2.5, "sling": 4, "generic_transfer": 10},
    "existing": {"ingestr": 1, "dlt": 1},
    "merge": {"ingestr": 1, "dlt": 1},
    "mariadb": {"ingestr": 1.4, "dlt": 2},
    "duckdb": {"dlt": 2},
    "csv": {"ingestr": 1, "dlt": 1},
    "parquet": {"ingestr": 1, "dlt": 1},
}


def tables(results):
    """`results` maps a path to each tool's measurement."""
    lines = ["| Path | Tool | Wall s | Slowest s | CPU s | Peak MB | Ferry's speed-up | Target |"]
    lines.append("|---|---|--:|--:|--:|--:|--:|---|")
    for path in filter(results.get, TITLES):
        for tool, result in results[path].items():
            ratio = target = ""
            if tool != "ferry" and "ferry" in results[path]:
                times = result.seconds / results[path]["ferry"].seconds
                ratio = f"{times:.2f}"
                if wanted := SPEED_TARGETS.get(path, {}).get(tool):
                    target = f"{wanted:.2g}, {_verdict(times >= wanted)}"
            title = TITLES[path] if tool == "ferry" else ""
            memory = f"{result.megabytes:.0f}" if result.megabytes else ""
            seconds = (result.seconds, result.slowest_seconds, result.cpu_seconds)
            figures = " | ".join([*(f"{s:.1f}" for s in seconds), memory])
            lines.append(f"| {title} | {NAMES.get(tool, tool)} | {figures} | {ratio} | {target} |")
    lines += ["", "| Ratio | Measured | Target |", "|---|--:|---|"]
    for title, value, limit in _ratios(results):
        lines.append(f"| {title} | {value:.3g} | at most {limit:.3g}, {_verdict(value <= limit)} |")
    return "\n".join(lines)


def write(results):
    start, end = "<!-- results -->\n", "\n<!-- end of results -->"
    shown = f"![Wall time of Ferry and its peers](performance.png)\n\n{tables(results)}"
    before, _, rest = PAGE.read_text().partition(start)
    PAGE.write_text(before + start + shown + end + rest.partition(end)[2])
    bars = {
        TITLES[path]: {
            NAMES.get(tool, tool): result.seconds for tool, result in results[path].items()
        }
        for path in SPEED_TARGETS
    }
    chart = [tools.PEERS / "bin/python", tools.HERE / "chart.py", PAGE.with_suffix(".png")]
    subprocess.run(chart, input=json.dumps(bars), text=True, check=True)


def _ratios(results):
    ferry = {path: found["ferry"] for path, found in results.items() if "ferry" in found}
    for path in ("keyless", "new", "existing", "merge", "mariadb", "csv"):
        if path in ferry and "ingestr" in results[path]:
            share = ferry[path].megabytes / results[path]["ingestr"].megabytes
            yield f"Memory against ingestr's: {TITLES[path]}", share, 0.5
    if "tenfold" in ferry and "new" in ferry:
        yield (
            "Memory at ten times the rows",
            ferry["tenfold"].megabytes / ferry["new"].megabytes,
            1.2,
        )
        yield "Time at ten times the rows", ferry["tenfold"].seconds / ferry["new"].seconds, 12
    if "waiting_8" in ferry:
        share = ferry["waiting_8"].seconds / ferry["waiting_1"].seconds
        yield "Time with 8 + 8 threads against 1 + 1", share, 1 / 7


def _verdict(is_met):
    return "met" if is_met else "**missed**"
