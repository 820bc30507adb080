"""Facts to plan from, made by hand. No test in this folder opens a database."""

from dataclasses import replace
from datetime import UTC, datetime

from tableferry.engine.planning.chosen_table import ChosenTable
from tableferry.engine.planning.facts import TableFacts
from tableferry.engine.planning.planner import plan_route
from tableferry.engine.planning.source_names import identify
from tableferry.job.options import TableRequest
from tableferry.model.records import Load
from tableferry.model.schema import INT32, TEXT, TIMESTAMP, Column, Table
from tableferry.targets.base import Capabilities, TargetColumn, TargetTable

ID, NOTE, AT = Column("id", INT32, nullable=False), Column("note", TEXT), Column("at", TIMESTAMP)
NOTHING = TargetTable("ORDERS")


class Rules:
    """A target that spells names in capitals, and has every logical type."""

    def __init__(self, capabilities):
        self.capabilities = capabilities

    def column_name(self, name):
        return name.upper()

    def new_column(self, name, source):
        return TargetColumn(name, source, str(source))

    def existing_column(self, stored, source):
        return stored

    def widen(self, table, stored, wider):
        return True, f"ALTER {table}.{stored.name} {wider.declared}"


DATABASE = Rules(Capabilities())
FILES = Rules(Capabilities(changes_rows=False, alters_columns=False, has_manifests=True, respells_json=False))


def facts(stored=NOTHING, *, has=(ID, NOTE, AT), primary_key=("id",), mask_key="abc123", **options):
    """Of a table that `has` these columns. The options name them as the source does."""
    request = TableRequest(**options)
    excluded = tuple(column.name for column in has if column.name in request.exclude_columns)
    table = Table("orders", tuple(column for column in has if column.name not in excluded), key=primary_key)
    needs_key = request.mode == "merge" or request.cursor
    chosen = ChosenTable(
        table,
        "orders",
        "orders",
        request,
        excluded=excluded,
        omitted=excluded,
        masks=request.mask,
        key=request.key or (primary_key if needs_key else ()),
        cursor=request.cursor,
    )
    source = identify(None, "sqlite:///shop.db", stored.last)
    return TableFacts(chosen, table, stored, source, mask_key if "hash" in request.mask.values() else None)


def plan(stored=NOTHING, *, target=DATABASE, **options):
    return plan_route(facts(stored, **options), target)


def after(route, position=None):
    """What the target has once the route's load is published."""
    write_plan = route.write_plan
    record = Load(
        number=write_plan.stored.last.number + 1 if write_plan.stored.last else 1,
        run_id="run",
        mode=route.mode.name,
        source="sqlite:///shop.db",
        source_table="orders",
        rows=3,
        loaded_at=datetime(2024, 1, 1, tzinfo=UTC),
        source_digest=route.source_digest,
        options_digest=route.options_digest,
        cursor=route.chosen.cursor,
        position=position,
        bookmarks=route.cursor_state.with_position(route.options_digest, route.chosen.cursor, position, position, None),
        types={mapping.target.name: str(mapping.wanted) for mapping in route.mappings if mapping.source},
        masks=route.masks,
        hidden=write_plan.hiding.hidden,
        earlier=list(write_plan.hiding.earlier),
    )
    columns = {column.name: column for column in (*(write_plan.stored.columns or ()), *write_plan.columns)}
    return replace(write_plan.stored, columns=tuple(columns.values()), last=record)


def names(columns):
    return [column.name for column in columns]
