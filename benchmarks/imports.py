"""How much importing all of Ferry's operators and sensors adds to importing Airflow's SDK.

Each round is a new process. It first imports what any DAG file does, because `airflow.sdk` loads
its members only when they are used. Run: python -m benchmarks.imports
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

TARGET_MS = 100
PROBE = """
import importlib, json, sys, time
started = time.perf_counter()
from airflow.sdk import DAG, BaseOperator
between, before = time.perf_counter(), set(sys.modules)
for name in sys.argv[1:]:
    importlib.import_module(name)
ended = time.perf_counter()
added = {name.partition(".")[0] for name in set(sys.modules) - before}
print(json.dumps([between - started, ended - between, sorted(added - sys.stdlib_module_names)]))
"""


def operator_modules() -> list[str]:
    package = Path(str(files("airflow_ferry")))
    paths = [path for part in ("operators", "sensors") for path in (package / part).rglob("*.py")]
    names = (".".join(path.relative_to(package.parent).with_suffix("").parts) for path in paths)
    return sorted(name.removesuffix(".__init__") for name in names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds, modules = parser.parse_args().rounds, operator_modules()
    with tempfile.TemporaryDirectory() as home:
        env = {**os.environ, "AIRFLOW_HOME": home, "PYTHONDONTWRITEBYTECODE": ""}
        command = [sys.executable, "-c", PROBE, *modules]
        # The first round only writes the bytecode and Airflow's home.
        outputs = [subprocess.check_output(command, env=env) for _ in range(rounds + 1)][1:]
    sdk, ferry, packages = zip(*(json.loads(out.splitlines()[-1]) for out in outputs), strict=True)
    added = statistics.median(ferry) * 1000
    print(f"airflow.sdk: {statistics.median(sdk) * 1000:.0f} ms (median of {rounds})")
    spread = f"{min(ferry) * 1000:.0f} to {max(ferry) * 1000:.0f}"
    print(f"{len(modules)} modules of Ferry add {added:.0f} ms ({spread}); target {TARGET_MS} ms")
    print(f"They import from: {', '.join(packages[0])}")
    sys.exit(added >= TARGET_MS)


if __name__ == "__main__":
    main()
