"""How the time of a run that finds nothing new grows with the files that a drop folder has.

Usage: python -m benchmarks.files [--files 1000] [--rounds 5]

The runs are in one process, into SQLite, so that no start-up time hides the growth.
"""

import argparse
import logging
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from airflow_ferry.core.tables.copy import copy_table
from airflow_ferry.core.tables.options import LoadOptions

TARGET_RATIO = 12.0
OPTIONS = LoadOptions(destination_table="orders", strategy="append", new_files_only=True)


def measure(count: int, rounds: int) -> tuple[float, float]:
    """The seconds of the first run, and the median of those after it."""
    with tempfile.TemporaryDirectory() as folder:
        yesterday = time.time() - 86_400
        for number in range(count):
            file = Path(folder, f"orders-{number:06}.csv")
            file.write_text(f"id,total\n{number},9.50\n")
            os.utime(file, (yesterday, yesterday))

        def run(rows: int) -> float:
            started = time.perf_counter()
            stats = copy_table(f"csv://{folder}/*.csv", f"sqlite:///{folder}/shop.db", OPTIONS)
            if stats.rows_written != rows:
                sys.exit(f"A run loaded {stats.rows_written} rows instead of {rows}.")
            return time.perf_counter() - started

        return run(count), statistics.median(run(0) for _ in range(rounds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    logging.disable(logging.INFO)
    print("| Files | First run | A run with nothing new |\n|---|---|---|")
    idle = []
    for count in (arguments.files, 10 * arguments.files):
        first, later = measure(count, arguments.rounds)
        idle.append(later)
        print(f"| {count:,} | {first:.2f} s | {later:.3f} s |")
    ratio = idle[1] / idle[0]
    print(f"\nTen times the files take {ratio:.1f} times as long. The target is {TARGET_RATIO:g}.")
    sys.exit(ratio > TARGET_RATIO)


if __name__ == "__main__":
    main()
