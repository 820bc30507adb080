"""The options of the commands, and their way into the keywords of the Python API, which validates them."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from tableferry.cli import output
from tableferry.errors import UsageError
from tableferry.job.options import NAME_LISTS, flag, split_names
from tableferry.model.modes import MODES
from tableferry.model.partitions import Compression

F = TypeVar("F", bound=Callable[..., Any])

_PAIRS = {"types": "COLUMN=TYPE", "mask": "COLUMN=hash or COLUMN=null"}


def _all(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _many(*names: str, metavar: str, help: str) -> Callable[[Any], Any]:
    return click.option(*names, multiple=True, metavar=metavar, help=help)


def _one(*names: str, **settings: Any) -> Callable[[Any], Any]:
    return click.option(*names, multiple=True, callback=_only_one, **settings)


def _only_one(context: click.Context, option: click.Parameter, values: tuple[object, ...]) -> object:
    """Click would keep the last, and a first --where would be dropped without a word."""
    if len(set(values)) > 1:
        raise click.UsageError(f"{option.opts[0]} is given twice. Keep one, or use a job file.", context)
    return values[0] if values else None


def _switch(name: str, help: str) -> Callable[[Any], Any]:
    return click.option(name, is_flag=True, help=help)


# These are about one run, and so go with a job file too.
run_options = _all(
    _switch("--full-refresh", "Forget the cursor's position and replace the table."),
    _one("--run-id", metavar="ID", help="Tables that a run with this id has published are skipped."),
    _one(
        "--workers",
        type=int,
        metavar="N",
        help="The most connections to the source. Default: one a core, up to 8, and fewer if memory is short.",
    ),
)
RUN_OPTIONS = ("full_refresh", "run_id", "workers")

# With a job file these two flags narrow the job, and so stand for other options.
part_options = _all(
    _many("-t", "--table", "tables", metavar="NAME", help="Run only these of the job's tables. May be a glob."),
    _one("--where", metavar="SQL", help="Backfill: send only the rows that also meet this condition, and delete none."),
)
PART_OPTIONS = {"tables": "only", "where": "only_where"}

job_options = _all(
    _many(
        "-t",
        "--table",
        "tables",
        metavar="NAME",
        help="A table, view, SCHEMA.TABLE, glob or OLD=NEW. '*.*' is every schema. Default: the default schema.",
    ),
    _many("--exclude", metavar="GLOB", help="Tables to leave out."),
    _one("--query", metavar="SQL", help="Copy the result of a SELECT. Needs --as."),
    _one("--as", "name", metavar="NAME", help="The name in the target of the query, or of one table."),
    _one(
        "--schema",
        metavar="NAME",
        help="The target's schema. Created if it is missing. {schema} stands for the table's schema in the source.",
    ),
    _one("--format", type=click.Choice(["parquet", "csv"]), help="For a folder or S3. Default: parquet."),
    _one("--delimiter", metavar="CHAR", help="Between the fields of a CSV source. Default: detected from its rows."),
    _one(
        "--quoting",
        type=click.Choice(["double", "backslash", "none"]),
        help="How a CSV source writes a quote inside quotes, or that it has no quoting. Default: double.",
    ),
    _one("--encoding", metavar="NAME", help="Of a CSV or JSON Lines source, as in cp1252. Default: UTF-8."),
    _one("--header", type=int, metavar="LINE", help="The line that names a CSV source's columns, or 0 if none does."),
    _many("--null-text", metavar="TEXT", help="What stands for NULL in a CSV or JSON Lines source, as in NA."),
    _many("--date-format", metavar="FORMAT", help="Of a CSV or JSON Lines source's dates, as in %d/%m/%Y."),
    _one("--decimal-mark", type=click.Choice([".", ","]), help="Of a CSV source's numbers, as in 1.234,56."),
    _one("--where", metavar="SQL", help="Only the rows that meet this condition, in the source's SQL."),
    _many("--columns", metavar="A,B", help="Only these columns. Each may be written TABLE.COLUMN."),
    _many("--exclude-columns", metavar="A,B", help="Columns to leave out."),
    _many(
        "--type",
        "types",
        metavar="COLUMN=TYPE",
        help="Convert a column exactly, as in age=integer or orders.total=decimal(20,4).",
    ),
    _many("--mask", metavar="COLUMN=hash|null", help="Hash a column with the key in TABLEFERRY_MASK_KEY, or blank it."),
    _one(
        "--mode",
        type=click.Choice(list(MODES)),
        help="Default: create the table, or replace it if this same copy made it.",
    ),
    _switch("--log", "With mirror or history, read the source's change log in place of its tables."),
    _many("--key", metavar="A,B", help="What identifies a row. Default: the primary key."),
    _one("--cursor", metavar="COLUMN", help="Read only the rows where this has changed."),
    _switch("--trust-cursor", "Skip the scan of keys that finds rows which committed late."),
    _one(
        "--deletes",
        type=click.Choice(["keep", "delete", "mark"]),
        help="What becomes of rows that the source no longer has. Default: delete in a mirror, keep in a merge.",
    ),
    _switch("--allow-empty-source", "Let a mirror, or --deletes delete, remove all the target's rows."),
    _switch("--loaded-at", "Add _tableferry_loaded_at, the time at which each row was last written."),
    _many("--sort-key", metavar="A,B", help="For a new table in Redshift."),
    _one("--dist-key", metavar="COLUMN", help="For a new table in Redshift."),
    _many(
        "--partition-by",
        metavar="A,B",
        help="For files and Iceberg: a column, or day(COLUMN), month(COLUMN) or year(COLUMN).",
    ),
    _one(
        "--compression",
        type=click.Choice(get_args(Compression)),
        help="For files and Iceberg. Default: snappy, and none for CSV.",
    ),
    run_options,
)

status_options = _all(
    _one("--max-age", metavar="TIME", help="A table whose last success is older than this, as in 90m or 2d, is stale."),
    _one("--schema", metavar="NAME", help="Only this schema of the target. Default: all, or those of the job file."),
    _many("-t", "--table", "only", metavar="NAME", help="Only these tables. May be a glob."),
    _many("--forget", metavar="NAME", help="Leave these tables out from now on, until they are run again."),
)

follow_options = _all(
    _switch("--follow", "With --log, keep copying until stopped."),
    _one(
        "--interval",
        metavar="TIME",
        help="Between the commits of --follow. Default: 1s into PostgreSQL and DuckDB, 1m into files and "
        "Iceberg, or else 15m.",
    ),
)

release_options = _all(
    _one("--reader", metavar="NAME", help="Only this reader, as `status` names it."),
    _many("-t", "--table", "tables", metavar="NAME", help="Only the reader of the job that has these tables."),
    _one("--schema", metavar="NAME", help="Only this schema of the target. Default: all."),
)

copy_only_options = _all(_switch("--verify", "Compare every cell, in the copy's own snapshot, before publishing."))

output_options = _all(
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON on stdout."),
    click.option("-q", "--quiet", is_flag=True, help="Show only warnings and errors."),
    click.option("-v", "--verbose", is_flag=True, help="Log each step. With plan, show the SQL too."),
)


def to_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, but for those about output, which take effect here."""
    output.set_up_logging(verbose=options.pop("verbose"), quiet=options.pop("quiet"))
    given = {name: value for name, value in options.items() if value is not None and value is not False and value != ()}
    for name in given.keys() & NAME_LISTS:
        given[name] = [each for typed in given[name] for each in split_names(typed) or [typed]]
    for name in given.keys() & _PAIRS:
        pairs = [typed.rpartition("=") for typed in given[name]]
        for pair in pairs:
            if not pair[0]:
                raise UsageError(f"{flag(name)} takes {_PAIRS[name]}, not {''.join(pair)!r}.")
        given[name] = {column.strip(): value.strip() for column, _, value in pairs}
    return given
