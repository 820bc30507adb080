"""Applying a job's `--where`, which is in the source's SQL, to rows of the target."""

import re

from tableferry.engine.pairing import Way
from tableferry.engine.route import Route
from tableferry.engine.scratch import Scratch, comparable, comparable_schema, listed
from tableferry.errors import Refused, TableferryError
from tableferry.schema import Column, arrow_schema
from tableferry.targets.base import Target

_STRING_OR_BACKTICKED = re.compile(r"'[^']*'|`([^`]*)`")


def save_keys_in_filter(scratch: Scratch, table: str, route: Route, target: Target) -> None:
    """Fill a scratch table with the keys of the target's rows that meet the filter. DuckDB is the judge of that."""
    where = _STRING_OR_BACKTICKED.sub(lambda m: m[0] if m[1] is None else _quote(m[1]), route.chosen.pick.where or "")
    stored = {column.name for column in route.landing.stored.columns or ()}
    named = [
        way
        for way in route.ways
        if way.source and not way.mask and way.target.name in stored and way.source.name.casefold() in where.casefold()
    ]
    key = [way.target for way in route.key]
    read = list({column.name: column for column in (*key, *(way.target for way in named))}.values())
    schema = comparable_schema(key)
    for index, way in enumerate(named):
        schema = schema.append(arrow_schema([way.target])[0].with_name(f"v{index}"))

    def rows(batch):  # type: ignore[no-untyped-def]
        both = comparable(batch, key)
        for index, way in enumerate(named):
            both = both.append_column(f"v{index}", batch.column(way.target.name))
        return both

    values = "".join(f", v{index} AS {_quote(_source(way).name)}" for index, way in enumerate(named))
    keys = f"row({listed(len(key))}) AS tableferry_key"
    unpacked = ", ".join(f"tableferry_key[{index + 1}] AS c{index}" for index in range(len(key)))
    statement = (
        f"CREATE TABLE {table} AS SELECT {unpacked} FROM (SELECT {keys}{values} FROM stored) "
        f"AS {_quote(route.table.name)} WHERE ({where}\n)"
    )
    try:
        scratch.run_raw(statement, {"stored": (schema, [map(rows, target.read(route.landing.name, read))])})
    except TableferryError as error:
        if type(error) is not TableferryError:
            raise
        raise Refused(
            f"Table {route.chosen.label!r}: to leave other rows alone, --where must also be applied to the target's, "
            f"and cannot be ({error}). Write it in standard SQL on copied, unmasked columns, or use --deletes keep."
        ) from None


def _source(way: Way) -> Column:
    assert way.source is not None
    return way.source


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
