"""A primary key is unique as its database compares it, which need not be as its values are read."""

import shlex

from tableferry.convert import first_value
from tableferry.engine.ends import Context
from tableferry.engine.route import Route
from tableferry.engine.shape import Shaper
from tableferry.errors import Refused, show
from tableferry.schema import TEXTS, Kind


def require_distinct_keys(route: Route, context: Context) -> None:
    """Otherwise one of the source's rows would stand in for another."""
    source, primary = context.ends.source, set(route.table.key)
    loose = [way for way in route.key if way.source and way.source.name in primary and source.may_respell(way.source)]
    is_matched = route.mode == "merge" or (route.mode == "append" and route.cursor is not None)
    if not (loose and is_matched and primary.issubset(route.chosen.key)):
        return
    from tableferry.engine.scratch import listed, open_scratch  # most loads have no need of DuckDB

    ways = route.key
    not_null = " AND ".join(f"c{index} IS NOT NULL" for index in range(len(ways)))
    if route.mode == "append" and route.cursor and route.cursor not in ways:
        ways.append(route.cursor)
    columns = [way.target for way in ways]
    streams = Shaper(route, source, context.ends.target, context.cancel).streams(ways=ways)
    with open_scratch(context.job.workers, len(ways), context.cancel) as scratch:
        scratch.run(
            f"""CREATE TABLE twice AS SELECT {listed(len(ways))} FROM source_keys WHERE {not_null}
                GROUP BY ALL HAVING count(*) > 1 LIMIT 1""",
            source_keys=(columns, streams),
        )
        if not scratch.count("twice"):
            return
        (row,) = scratch.read("FROM twice", columns)
    label = route.chosen.label
    key = ", ".join(f"{way.target.name} = {show(first_value(row[way.target.name]))}" for way in route.key)
    times = [way.source.name for way in loose if way.source and way.target.type.kind not in {*TEXTS, Kind.BINARY}]
    options = " ".join(f"--type {shlex.quote(f'{label}.{name}=text')}" for name in times)
    remedy = f"Keep both with {options}, and once --full-refresh" if times else "Tell them apart in a --query"
    raise Refused(f"Table {label!r} has two rows whose keys are stored differently, but both land as {key}. {remedy}.")
