"""The command line. Each command gathers options, calls the Python API, and shows the result."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import click

import tableferry
from tableferry.cli import output, startup
from tableferry.cli.options import copy_only_options, job_options, output_options, to_keywords
from tableferry.cli.process import FAILED, describe, run_and_exit
from tableferry.errors import TableferryError, UsageError
from tableferry.progress import STOPPED

WRONG_USAGE = 2


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tableferry")
def command() -> None:
    """Copy tables from databases into warehouses and files: fast, exact, all or nothing.

    Start with `tableferry demo`.
    """


@command.command()
@click.argument("source")
@click.argument("target")
@job_options
@copy_only_options
@output_options
def copy(source: str, target: str, as_json: bool, **options: Any) -> None:
    """Copy tables from SOURCE to TARGET.

    \b
    SOURCE  shop.db, mysql://…, postgresql://…, oracle://…, any SQLAlchemy URL, x.duckdb, or Parquet files
    TARGET  shop.duckdb, a folder, s3://…, postgresql://…, snowflake://… or redshift://…

    A password can come from TABLEFERRY_SOURCE_PASSWORD or TABLEFERRY_TARGET_PASSWORD.
    """
    _copy({"source": source, "target": target, **to_keywords(options)}, as_json)


@command.command()
@click.argument("job_file")
@click.option("--run-id", metavar="ID", help="Tables that a run with this id has published are skipped.")
@click.option("--full-refresh", is_flag=True, help="Forget each cursor's position and replace the tables.")
@output_options
def run(job_file: str, as_json: bool, **options: Any) -> None:
    """Copy the tables that JOB_FILE describes."""
    _copy(_arguments(job_file, None, options), as_json)


@command.command()
@click.argument("source", metavar="SOURCE|JOB_FILE")
@click.argument("target", required=False)
@job_options
@copy_only_options
@output_options
def plan(source: str, target: str | None, as_json: bool, **options: Any) -> None:
    """Show what a copy would do, and write nothing."""
    _show(tableferry.plan(**_arguments(source, target, options)), as_json, output.show_plan)


@command.command()
@click.argument("source", metavar="SOURCE|JOB_FILE")
@click.argument("target", required=False)
@job_options
@output_options
def verify(source: str, target: str | None, as_json: bool, **options: Any) -> None:
    """Compare source and target cell by cell. Give the options of the copy. Exits with 1 if they differ."""
    _show(tableferry.verify(**_arguments(source, target, options)), as_json, output.show_verification)


@command.command()
@click.argument("folder", default="tableferry-demo", type=click.Path(file_okay=False, path_type=Path))
def demo(folder: Path) -> None:
    """Build a sample shop in SQLite, copy it to DuckDB, and show the result. Writes only in FOLDER."""
    from tableferry.cli.demo import show_demo

    output.set_up_logging(verbose=False, quiet=False)
    show_demo(folder, lambda source, target: _copy({"source": source, "target": target, "mode": "replace"}, False))


def _arguments(source: str, target: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """Options on the command line take the place of a job file's."""
    if target is not None:
        return {"source": source, "target": target, **to_keywords(options)}
    return tableferry.read_job_file(source) | to_keywords(options)


def _copy(arguments: dict[str, Any], as_json: bool) -> None:
    try:
        with output.progress() as progress:
            report = tableferry.copy(progress=progress, **arguments)
    except TableferryError as error:
        if error.report is not None and not as_json:
            output.show_report(error.report)
        raise
    _show(report, as_json, output.show_report)


def _show(result: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    if as_json:
        click.echo(json.dumps(result.to_dict(), indent=2))
    else:
        show(result)
    if not result.ok:
        raise click.exceptions.Exit(FAILED)


def run_command(arguments: list[str]) -> int:
    """Returns the exit status."""
    try:
        return int(command.main(arguments, "tableferry", standalone_mode=False) or 0)
    except click.ClickException as error:
        output.show_click_error(error, arguments)
        return error.exit_code
    except click.Abort:
        failure = TableferryError(STOPPED)
    except TableferryError as error:
        failure = error
    except Exception as error:
        failure = TableferryError(describe(error))
    output.show_error(str(failure))
    if "--json" in arguments:
        report = failure.report.to_dict() if failure.report is not None else {}
        with suppress(OSError):  # its reader has gone
            click.echo(json.dumps({**report, "ok": False, "error": str(failure)}, indent=2))
    return WRONG_USAGE if isinstance(failure, UsageError) else FAILED


def main() -> NoReturn:
    startup.trim()
    run_and_exit(lambda: run_command(sys.argv[1:]))
