"""Runs the tools in turn, round after round. A full run rewrites docs/performance.md."""

import argparse
from collections import defaultdict
from contextlib import closing

from benchmarks.peers import report
from benchmarks.peers.data import benchmark_data
from benchmarks.peers.measure import Measurement
from benchmarks.peers.paths import PATHS, Trial, keyless

ROWS = 1_000_000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--paths", nargs="+", choices=[path.__name__ for path in PATHS])
parser.add_argument("--tools", nargs="+")
parser.add_argument("--rows", type=int, default=ROWS)
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()

runs = defaultdict(lambda: defaultdict(list))
with benchmark_data(options.rows) as data:
    for path, tools in PATHS.items():
        if options.paths and path.__name__ not in options.paths:
            continue
        # The first path is short, its margin is thin, and it also warms the server up.
        rounds = options.rounds * (3 if path is keyless else 1)
        for tool in [tool for tool in tools if tool in (options.tools or tools)] * rounds:
            with closing(Trial(data, tool)) as trial:
                for name, result in path(trial):
                    runs[name][tool].append(result)
                    print(
                        f"{name:<10}{tool:<18}{result.seconds:6.2f} s {result.megabytes:5.0f} MB",
                        flush=True,
                    )

results = {
    name: {tool: Measurement.best(found) for tool, found in by_tool.items()}
    for name, by_tool in runs.items()
}
print(report.tables(results))
if not (options.paths or options.tools) and options.rows == ROWS:
    report.write(results)
