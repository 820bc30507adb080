"""Handing planning what discovery finds, and planning again when a read finds that a type was wrong."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from tableferry.engine.context import Context, Ends
from tableferry.engine.discovery.column_types import finalize_types
from tableferry.engine.discovery.float_spellings import float_spellings
from tableferry.engine.discovery.outgrown_columns import outgrown_columns
from tableferry.engine.discovery.users_values import has_users_values
from tableferry.engine.planning.chosen_table import ChosenTable
from tableferry.engine.planning.facts import TableFacts
from tableferry.engine.planning.planner import plan_comparison, plan_route
from tableferry.engine.planning.source_names import identify
from tableferry.engine.planning.table_route import TableRoute
from tableferry.engine.reading import explain
from tableferry.errors import Misfit, before_any_row
from tableferry.model.schema import Table
from tableferry.rows.masks import key_digest
from tableferry.sources.base import Retype
from tableferry.targets.base import RepeatedKey, TargetTable

T = TypeVar("T")


def on_route(
    context: Context,
    chosen: ChosenTable,
    stored: TargetTable,
    work: Callable[[TableRoute], T],
    retypes: Sequence[Table] = (),
    settled: Table | None = None,
) -> T:
    """Plan a table's load and work on it. `retypes` are the types that earlier reads found.

    If the table is given with its `settled` types, the source is not asked for them.
    """
    ends = context.ends

    def checked_work(route: TableRoute) -> T:
        with before_any_row():
            ends.target.require_loadable(route.write_plan)
        return work(route)

    facts = gather_facts(ends, chosen, stored, settled=settled)
    for found in retypes:
        facts = _retyped(facts, found)
    return with_retyping(facts, partial(route_to_load, ends), checked_work)


def gather_facts(
    ends: Ends, chosen: ChosenTable, stored: TargetTable, *, thorough: bool = False, settled: Table | None = None
) -> TableFacts:
    table = settled or finalize_types(ends.source, chosen, stored, thorough)
    mask_key_digest = key_digest() if "hash" in chosen.masks.values() else None
    source = identify(ends.source.given_name, ends.source.identity, stored.last)
    return TableFacts(chosen, table, stored, source, mask_key_digest, moment=ends.moment)


def route_to_load(ends: Ends, facts: TableFacts) -> TableRoute:
    facts = replace(facts, has_users_values=has_users_values(ends.target, facts))
    outgrown = outgrown_columns(ends.target, facts)
    facts = replace(facts, outgrown=outgrown, float_spellings=float_spellings(ends.source, facts))
    with before_any_row():
        return plan_route(facts, ends.target)


def route_to_compare(ends: Ends, facts: TableFacts) -> TableRoute:
    return plan_comparison(facts, ends.target)


def with_retyping(facts: TableFacts, plan: Callable[[TableFacts], TableRoute], work: Callable[[TableRoute], T]) -> T:
    """Plan and work, and do both again if the table's values turn out to need other types."""
    while True:
        route = plan(facts)
        try:
            return work(route)
        except Retype as retype:
            facts = _retyped(facts, retype.table)
        except (Misfit, RepeatedKey) as problem:
            raise explain(route, problem) from None


def _retyped(facts: TableFacts, found: Table) -> TableFacts:
    """With the types that a read of some of the table's columns found."""
    better = {column.name: column for column in found.columns}
    columns = tuple(better.get(column.name, column) for column in facts.table.columns)
    return replace(facts, table=replace(facts.table, columns=columns, notes=found.notes))
