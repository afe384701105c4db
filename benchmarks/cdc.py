"""Change data capture from PostgreSQL to PostgreSQL, beside ingestr, and its memory.

Usage: python -m benchmarks.cdc [--rows 1000000] [--changes 200000] [--transaction 2000000]

Both programs capture the same 15-column table and apply the same changes: 75% updates, 5% deletes
and 20% inserts. Times are those of whole processes, and each copy is compared with the source.
The copies are in a second server, so that neither program reads past the other's writes in the
source's log. `--transaction 0` runs the comparison alone, and `--changes 0` the memory test.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from tests.support.postgres import running_postgres
from tests.support.programs import BIN, require

LEAST_SPEED_UP = 2
MOST_MEGABYTES = 300
TABLE = (Path(__file__).parent / "benchmark_table.sql").read_text()
COLUMNS = "id, s20, s100, s500, i16, i32, i64, f64, dec_v, flag, d, ts, tstz, doc, note"
QUIET = {"INGESTR_DISABLE_TELEMETRY": "true", "DISABLE_TELEMETRY": "true"}


def insert(first, last):
    statement = TABLE[TABLE.index("INSERT") : TABLE.index("VACUUM")]
    return statement.replace("generate_series(1, 1000000)", f"generate_series({first}, {last})")


def measure(command):
    """Return the seconds and the peak megabytes of a process."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        started = time.monotonic()
        process = subprocess.Popen(
            command, env=os.environ | QUIET, cwd=folder, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        if status:
            output.seek(0)
            sys.exit(output.read().decode()[-2000:])
    return seconds, usage.ru_maxrss / 1024


def ferry(source, copy):
    return measure([BIN / "ferry", "cdc", source.uri, copy.uri, "--table", "public.bench"])


def ingestr(source, copy):
    uri = source.uri.replace("postgresql://", "postgres+cdc://")
    ends = ["--source-uri", f"{uri}?sslmode=disable", "--dest-uri", f"{copy.uri}?sslmode=disable"]
    tables = ["--source-table", "public.bench", "--dest-table", "public.bench"]
    return measure([require("ingestr"), "ingest", *ends, *tables, "--yes", "--progress", "log"])


def checksum(db, where="true"):
    total = f"sum(hashtextextended(ROW({COLUMNS})::text, 0))"
    return db.run(f"SELECT count(*), {total} FROM bench WHERE {where}")


def new_source(server):
    source = server.create_database()
    source.run(TABLE[: TABLE.index("INSERT")])
    return source


def compare(server, warehouse, rows, changes, rounds):
    source = new_source(server)
    source.run(insert(1, rows))
    source.run("VACUUM (FREEZE, ANALYZE) bench")
    copies = {program: warehouse.create_database() for program in (ferry, ingestr)}
    for program, copy in copies.items():
        print(f"{program.__name__:8} snapshot of {rows:,} rows  {program(source, copy)[0]:6.1f} s")
        copy.run("VACUUM ANALYZE bench")

    times = {program: [] for program in copies}
    for round_ in range(rounds):
        updates, deletes, inserts = changes * 15 // 20, changes // 20, changes // 5
        some = f"SELECT id FROM bench ORDER BY hashint4(id + {round_})"
        source.run(
            "UPDATE bench SET i32 = i32 + 1, s20 = 'changed', ts = ts + interval '1 day'"
            f" WHERE id IN ({some} LIMIT {updates})"
        )
        source.run(f"DELETE FROM bench WHERE id IN ({some} DESC LIMIT {deletes})")
        source.run(insert(rows + round_ * inserts + 1, rows + (round_ + 1) * inserts))
        expected = checksum(source)
        for program, copy in list(copies.items())[:: -1 if round_ % 2 else 1]:
            server.run("CHECKPOINT")
            warehouse.run("CHECKPOINT")
            seconds, peak = program(source, copy)
            times[program].append(seconds)
            print(f"{program.__name__:8} {changes:,} changes  {seconds:6.1f} s  {peak:5.0f} MB")
            where = "NOT _cdc_deleted" if program is ingestr else "true"
            assert checksum(copy, where) == expected, f"{program.__name__}'s copy differs"
    speed_up = min(times[ingestr]) / min(times[ferry])
    print(f"ferry is {speed_up:.1f} times as fast (target: {LEAST_SPEED_UP})")
    return speed_up >= LEAST_SPEED_UP


def one_transaction(server, warehouse, rows):
    source, copy = new_source(server), warehouse.create_database()
    ferry(source, copy)
    source.run(insert(1, rows))
    seconds, peak = ferry(source, copy)
    assert checksum(copy) == checksum(source), "ferry's copy differs"
    print(f"one transaction of {rows:,} rows  {seconds:.1f} s  {peak:.0f} MB", end="")
    print(f" (target: {MOST_MEGABYTES})")
    return peak < MOST_MEGABYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--changes", type=int, default=200_000, help="0 skips the comparison")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--transaction", type=int, default=2_000_000, help="0 skips it")
    parser.add_argument("--one-server", action="store_true", help="put the copies in the source's")
    options = parser.parse_args()

    met = []
    settings = {"max_wal_size": "8GB", "autovacuum": "off", "datestyle": "ISO"}
    with (
        running_postgres(**settings) as server,
        nullcontext(server) if options.one_server else running_postgres(**settings) as warehouse,
    ):
        if options.changes:
            met.append(compare(server, warehouse, options.rows, options.changes, options.rounds))
        if options.transaction:
            met.append(one_transaction(server, warehouse, options.transaction))
    sys.exit(0 if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()
