"""`ferry lint`: check request specs without Airflow."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from airflow_ferry.core.errors import ConfigError
from airflow_ferry.core.jobs.factory import load_factory
from airflow_ferry.core.jobs.lint import load_specs
from airflow_ferry.core.jobs.spec import errors_in


@click.command(short_help="Check request specs.")
@click.argument("specs_dir", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--jobs",
    metavar="MODULE",
    help="Also check job types with this jobs package. It may be installed, lie beside "
    "SPECS_DIR, or lie in the current folder.",
)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
def command(specs_dir: Path, jobs: str | None, strict: bool) -> None:
    """Check the request specs under SPECS_DIR, and exit with 1 if they have errors."""
    factory, package_error = None, None
    if jobs:
        sys.path[:0] = [str(specs_dir.resolve().parent), str(Path.cwd())]
        try:
            factory = load_factory(jobs)
        except ConfigError as error:
            package_error = error
    specs = load_specs(specs_dir, factory)
    for problem in specs.problems:
        click.echo(problem)
    errors = len(errors_in(specs.problems))
    warnings = len(specs.problems) - errors
    counts = {"request": len(specs.requests), "error": errors, "warning": warnings}
    click.echo(", ".join(f"{n} {noun}{'' if n == 1 else 's'}" for noun, n in counts.items()))
    if package_error:
        raise package_error
    if errors or (strict and warnings):
        sys.exit(1)
