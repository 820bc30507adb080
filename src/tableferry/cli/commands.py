"""Each command gathers options, calls the Python API, and shows the result."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import tableferry
from tableferry.cli import output
from tableferry.cli.options import (
    PART_OPTIONS,
    RUN_OPTIONS,
    copy_only_options,
    follow_options,
    job_options,
    output_options,
    part_options,
    release_options,
    run_options,
    status_options,
    to_keywords,
)
from tableferry.cli.process import FAILED, describe, was_terminated
from tableferry.connect import registry
from tableferry.errors import TableferryError, UsageError
from tableferry.job.options import flag, make_job, split_names
from tableferry.progress import STOPPED
from tableferry.results import Report

WRONG_USAGE = 2
INTERRUPTED = 130

# Checks nothing, since it may be a URL, but lets the shell complete a path.
_PLACE = click.Path(readable=False)

_COPY_HELP = f"""Copy tables from SOURCE to TARGET.

SOURCE is {registry.choices("source", built_in_only=True)}.
A Parquet, CSV or JSON Lines file, or any SQLAlchemy URL, will do too.

TARGET is {registry.choices("target", built_in_only=True)}.

A password can come from TABLEFERRY_SOURCE_PASSWORD or TABLEFERRY_TARGET_PASSWORD.
"""


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tableferry")
def command() -> None:
    """Copy tables from databases into warehouses and files: fast, exact, all or nothing.

    Start with `tableferry demo`.
    """


@command.command(help=_COPY_HELP)
@click.argument("source", type=_PLACE)
@click.argument("target", type=_PLACE)
@job_options
@copy_only_options
@follow_options
@output_options
def copy(source: str, target: str, as_json: bool, follow: bool, interval: str | None, **options: Any) -> None:
    _copy_or_follow(_arguments(source, target, options), follow, interval, as_json)


@command.command()
@click.argument("job_file", type=_PLACE)
@part_options
@run_options
@follow_options
@output_options
def run(job_file: str, as_json: bool, follow: bool, interval: str | None, **options: Any) -> None:
    """Copy the tables that JOB_FILE describes."""
    _copy_or_follow(_arguments(job_file, None, options), follow, interval, as_json)


@command.command()
@click.argument("source", metavar="SOURCE|JOB_FILE", type=_PLACE)
@click.argument("target", required=False, type=_PLACE)
@job_options
@copy_only_options
@output_options
def check(source: str, target: str | None, as_json: bool, **options: Any) -> None:
    """Try all that a copy would need, on a few rows. Give the options of the copy. Exits with 1 if anything fails."""
    from tableferry.cli.check import show_result, show_summary

    report = tableferry.check(on_result=None if as_json else show_result, **_arguments(source, target, options))
    _show(report, as_json, show_summary)


@command.command()
@click.argument("source", metavar="SOURCE|JOB_FILE", type=_PLACE)
@click.argument("target", required=False, type=_PLACE)
@job_options
@copy_only_options
@output_options
def plan(source: str, target: str | None, as_json: bool, **options: Any) -> None:
    """Show what a copy would do, and write nothing."""
    _show(tableferry.plan(**_arguments(source, target, options)), as_json, output.show_plan)


@command.command()
@click.argument("source", metavar="SOURCE|JOB_FILE", type=_PLACE)
@click.argument("target", required=False, type=_PLACE)
@job_options
@output_options
def verify(source: str, target: str | None, as_json: bool, **options: Any) -> None:
    """Compare source and target cell by cell. Give the options of the copy. Exits with 1 if they differ."""
    _show(tableferry.verify(**_arguments(source, target, options)), as_json, output.show_verification)


@command.command()
@click.argument("target", metavar="TARGET|JOB_FILE", type=_PLACE)
@status_options
@output_options
def status(target: str, as_json: bool, **options: Any) -> None:
    """Show each table's last success, change and error. Exits with 1 if one is failing or stale."""
    from tableferry.cli.status import show_status

    given = to_keywords(options)
    asked = {name: given.pop(name, None) for name in ("max_age", "forget")}
    if not _is_job_file(target):
        arguments = {"target": target, **given}
    elif "schema" in given:
        raise UsageError("--schema cannot be used with a job file, which says where its tables are. Leave it out.")
    else:
        arguments = tableferry.read_job_file(target, source="", **given)
        if arguments.get("log"):
            with suppress(UsageError):  # a machine that only watches needs none of the source's variables
                arguments = tableferry.read_job_file(target, **given)
    _show(tableferry.status(**arguments, **asked), as_json, show_status)


@command.command()
@click.argument("source", metavar="SOURCE|JOB_FILE", type=_PLACE)
@click.argument("target", required=False, type=_PLACE)
@release_options
@output_options
def release(source: str, target: str | None, as_json: bool, reader: str | None, **options: Any) -> None:
    """Drop what --log made in the source, such as a replication slot, and its checkpoint. No table is changed."""
    if target is None and options["tables"]:
        raise UsageError("A job file has one reader for all its tables. Leave out --table.")
    _show(tableferry.release(reader=reader, **_arguments(source, target, options)), as_json, output.show_release)


def _is_job_file(place: str) -> bool:
    return "://" not in place and Path(place).suffix.lower() in (".yaml", ".yml", ".json")


@command.command()
@click.argument("folder", default="tableferry-demo", type=click.Path(file_okay=False, path_type=Path))
def demo(folder: Path) -> None:
    """Copy a sample shop from SQLite to DuckDB.

    Builds the shop in FOLDER (default: tableferry-demo), and writes nowhere else.
    """
    from tableferry.cli.demo import show_demo

    output.set_up_logging(verbose=False, quiet=False)
    show_demo(folder, lambda source, target: _copy({"source": source, "target": target, "mode": "replace"}, False))


def _arguments(source: str, target: str | None, options: dict[str, Any]) -> dict[str, Any]:
    given = to_keywords(options)
    if target is not None:
        return {"source": source, "target": target, **given}
    # A --mask or --columns that took the place of the file's could show what the file hides.
    if others := given.keys() - {*RUN_OPTIONS, *PART_OPTIONS}:
        raise UsageError(f"{flag(min(others))} cannot be used with a job file. Put it in the file.")
    given = {PART_OPTIONS.get(name, name): value for name, value in given.items()}
    if "only" in given:
        given["only"] = [name for typed in given["only"] for name in split_names(typed) or [typed]]
    make_job(given)  # so that a wrong flag is not blamed on the file
    return tableferry.read_job_file(source, **given)


def _copy_or_follow(arguments: dict[str, Any], follow: bool, interval: str | None, as_json: bool) -> None:
    if not follow:
        if interval is not None:
            raise UsageError("--interval needs --follow.")
        _copy(arguments, as_json)
        return
    try:
        tableferry.follow(interval=interval, on_cycle=_print_cycle if as_json else None, **arguments)
    except KeyboardInterrupt:
        output.log.info("Stopped. The next run goes on from the last commit.")
        if not was_terminated():
            raise click.exceptions.Exit(INTERRUPTED) from None


def _print_cycle(report: Report) -> None:
    if any(table.status in ("copied", "failed") for table in report.tables):
        click.echo(json.dumps(report.to_dict()))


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
        return int(command.main(arguments or ["--help"], "tableferry", standalone_mode=False) or 0)
    except click.ClickException as error:
        failure: TableferryError = UsageError(output.click_message(error))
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
