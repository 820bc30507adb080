"""How DuckDB spells things, and the logical type in which values travel to each of its own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, ClassVar

from tableferry.connect import duck_text
from tableferry.model import schema
from tableferry.model.schema import TEXT, TEXTS, Column, Kind, Type
from tableferry.model.table_names import TableNames
from tableferry.targets import value_checks
from tableferry.targets.base import TargetColumn, TargetTable, WritePlan
from tableferry.targets.duckdb import attachments, triggers
from tableferry.targets.duckdb.rebuild import DuckDBRebuild
from tableferry.targets.sql import Dialect
from tableferry.targets.sql.dialect import ROW
from tableferry.targets.sql.identity import marking_check
from tableferry.targets.sql.outcome import Intent, Outcome

if TYPE_CHECKING:
    from tableferry.targets.base import Check

INCOMING = "tableferry_incoming"
# Compared as bytes: a user's column may ignore case, and DuckDB calls 1 day and 24 hours equal, also inside a list.
_LOOSELY_EQUAL = (Kind.TEXT, Kind.INTERVAL)
# Only the statement that would create a sequence again says which number comes next.
_SEQUENCES = (
    """SELECT concat('"', database_name, '"."', schema_name, '"."', sequence_name, '"') AS name, """
    "CAST(regexp_extract(sql, ' START (-?[0-9]+) [A-Z ]+;$', 1) AS HUGEINT) AS upcoming, "
    "increment_by AS step, min_value, max_value FROM duckdb_sequences()"
)
# A trillion decimals of so many digits add up within 38.
_SHORT_DIGITS = 26


class DuckDBDialect(Dialect):
    title = "DuckDB"
    types: ClassVar = {
        Kind.BOOLEAN: "BOOLEAN",
        Kind.INT16: "SMALLINT",
        Kind.INT32: "INTEGER",
        Kind.INT64: "BIGINT",
        Kind.DECIMAL: "DECIMAL({precision},{scale})",
        Kind.FLOAT32: "FLOAT",
        Kind.FLOAT64: "DOUBLE",
        Kind.TEXT: "VARCHAR",
        Kind.BINARY: "BLOB",
        Kind.JSON: "JSON",
        Kind.UUID: "UUID",
        Kind.DATE: "DATE",
        Kind.TIME: "TIME",
        Kind.TIMESTAMP: "TIMESTAMP",
        Kind.TIMESTAMPTZ: "TIMESTAMP WITH TIME ZONE",
        Kind.DURATION: "INTERVAL",
        Kind.INTERVAL: "INTERVAL",  # last, as this is what a stored one holds
    }
    longest_name = 1024
    placeholder = "?"
    merges_by_reinserting = True
    enforces_keys = True
    marks_tables = True
    uncompressed = " USING COMPRESSION uncompressed"

    def __init__(self, names: TableNames, database: str = "") -> None:
        super().__init__(names)
        self.database = database

    def quote_schema(self, schema: str) -> str:
        # In full, because shop.orders is ambiguous when both the file and a schema are called shop.
        return f"{self.quote(self.database)}.{self.quote(schema)}"

    def storage(self, source: Type) -> Type:
        return schema.TIMESTAMPTZ if source.kind is Kind.TIMESTAMPTZ else super().storage(source)

    def type_name(self, stored: Type) -> str:
        return "TIMESTAMP_NS" if stored.nanoseconds else super().type_name(stored)

    def checks(self, column: TargetColumn) -> list[Check]:
        return [value_checks.finite_intervals] if column.type.kind is Kind.INTERVAL else []

    def staged_type(self, column: TargetColumn) -> str:
        return "INTERVAL" if column.type.kind is Kind.INTERVAL else super().staged_type(column)

    def unstaged(self, column: TargetColumn, staged: str) -> str:
        if column.type.verbatim:
            return duck_text.parsed(staged, column.declared)
        return (
            f"TRY_CAST({staged} AS {column.declared})" if column.needs_cast_check else super().unstaged(column, staged)
        )

    def survives(self, column: TargetColumn, staged: str, *, is_key: bool = False) -> str:
        if column.type.kind is Kind.TEXT:
            return f"{_as_text(self.unstaged(column, staged), column)} = {staged}"
        return super().survives(column, staged)

    def shown(self, column: TargetColumn) -> str:
        return self.readable(column) if column.type.kind is Kind.INTERVAL else super().shown(column)

    def loads_directly(self, columns: Sequence[TargetColumn]) -> bool:
        return True

    def readable(self, column: Column) -> str:
        name = self.quote(column.name)
        if column.type.kind is Kind.DURATION:
            return self.as_integers(name, column.type)
        return _as_text(name, column) if column.type.kind in TEXTS else f"CAST({name} AS {self.type_name(column.type)})"

    def as_integers(self, value: str, logical: Type) -> str:
        if logical.kind is Kind.DATE:
            return f"({value} - DATE '1970-01-01')"
        return f"epoch_ns({value})" if logical.nanoseconds else f"epoch_us({value})"

    def byte_length(self, value: str, logical: Type) -> str:
        if logical.kind is Kind.INTERVAL:
            return f"strlen({duck_text.interval(value)})"
        return f"octet_length({value})" if logical.kind is Kind.BINARY else f"strlen(CAST({value} AS VARCHAR))"

    def integer_sum(self, value: str) -> str:
        return f"SUM({value})"

    def decimal_sums(self, value: str, logical: Type) -> list[tuple[str, int]]:
        """Only the values that could overflow a sum go by way of text, which costs a hundred times as much."""
        if logical.precision <= _SHORT_DIGITS:
            return super().decimal_sums(value, logical)
        digits = f"{Decimal(1).scaleb(_SHORT_DIGITS - logical.scale):f}"
        bound = f"CAST('{digits}' AS DECIMAL({logical.precision},{logical.scale}))"
        is_short = f"{value} > -{bound} AND {value} < {bound}"
        long_sums = super().decimal_sums(f"(CASE WHEN NOT ({is_short}) THEN {value} END)", logical)
        return [(f"SUM(CASE WHEN {is_short} THEN {value} END)", logical.scale), *long_sums]

    def float_classes(self, value: str) -> tuple[str, str, str]:
        # On a small table, planning the comparisons would take longer than adding up all the rows.
        return f"isfinite({value})", f"isnan({value})", f"isinf({value})"

    def outcomes(self, write_plan: WritePlan, intent: Intent) -> list[Outcome]:
        return triggers.outcomes(self, write_plan, intent)

    def together(self, write_plans: Sequence[WritePlan]) -> Sequence[WritePlan]:
        return triggers.together(write_plans)

    def row_hash(self, columns: Sequence[TargetColumn]) -> str:
        # As bytes: a user's column may ignore case.
        return f"hash(encode(CAST(ROW({', '.join(self.quote(column.name) for column in columns)}) AS VARCHAR)))"

    def advance_sequence(self, column: TargetColumn, rows: str) -> str:
        assert column.sequence is not None
        name, literal = f"r.{self.quote(column.name)}", "'" + column.sequence.replace("'", "''") + "'"
        distance = f"(CAST({name} AS HUGEINT) - s.upcoming)"
        furthest = (
            f"SELECT s.upcoming + MAX({distance} // s.step) * s.step AS furthest FROM ({_SEQUENCES}) s, {rows} r "
            f"WHERE s.name = {literal} AND {name} BETWEEN s.min_value AND s.max_value AND {distance} * s.step >= 0 "
            "GROUP BY s.upcoming, s.step"
        )
        return f"SELECT setval({literal}, CAST(furthest AS BIGINT)) FROM ({furthest})"

    def pinned_columns(self, table: TargetTable) -> frozenset[str] | None:
        attached = attachments.of(table)
        return attached.indexed if attached.is_parent else None

    def identity(self, value: str, column: TargetColumn) -> list[str]:
        return [value, f"encode(CAST({value} AS VARCHAR))"] if column.type.kind in _LOOSELY_EQUAL else [value]

    def same_key(self, left: str, right: str, column: TargetColumn) -> str:
        if column.type.kind in _LOOSELY_EQUAL:
            left, right = (f"encode({_as_text(value, column)})" for value in (left, right))
        return f"{left} IS NOT DISTINCT FROM {right}"

    def exact(self, value: str, column: TargetColumn) -> list[str]:
        if column.type.kind in schema.FLOATS:
            return [value, f"signbit({value}) AND {value} = 0"]
        is_spelled = column.type.kind in (Kind.TEXT, Kind.JSON, Kind.INTERVAL)
        return [f"encode(CAST({value} AS VARCHAR))" if is_spelled else value]

    def same_value(self, left: str, right: str, column: TargetColumn) -> str:
        sides = zip(self.exact(left, column), self.exact(right, column), strict=True)
        return " AND ".join(f"({ours}) IS NOT DISTINCT FROM ({theirs})" for ours, theirs in sides)

    def witness(self, table: TargetTable) -> str:
        return f"SUM(hash({ROW})) + hash(any_value(typeof({ROW})))"  # its type has the columns' names

    def table_elements(self, write_plan: WritePlan) -> list[str]:
        # No key: its index would have to fit in memory, and would slow every load.
        elements = super().table_elements(write_plan)
        check = marking_check(self, write_plan)
        return [*elements, check] if check else elements

    def describe_load(self, table: str, columns: Sequence[TargetColumn]) -> list[str]:
        names = ", ".join(self.quote(column.name) for column in columns)
        # Arrow's own intervals count nanoseconds, and so reach only 292 years. Ours arrive as `intervals.Parts`.
        joined = ", ".join(
            f"to_months({name}.months) + to_days({name}.days) + to_microseconds({name}.microseconds) AS {name}"
            for name in (self.quote(column.name) for column in columns if column.type.kind is Kind.INTERVAL)
        )
        return [self.insert(table, names, f"SELECT * {joined and f'REPLACE ({joined}) '}FROM {INCOMING}")]

    def load_on_one_thread(self, table: str, columns: Sequence[TargetColumn]) -> str:
        """To keep the order of rows, DuckDB inserts on one thread if any source cannot number its batches."""
        (insert,) = self.describe_load(table, columns)
        return f"{insert} UNION ALL SELECT {', '.join(['NULL'] * len(columns))} FROM range(0)"

    def rebuild(self, write_plan: WritePlan, staged_rows: str) -> DuckDBRebuild:
        return DuckDBRebuild(self, write_plan, self.database)

    def list_tables(self) -> str:
        return f"{super().list_tables()} WHERE table_catalog = current_database()"

    def lock(self, write_plan: WritePlan) -> list[str]:
        # One process at a time can open the file. Within it, the record's primary key lets only one commit through.
        return []


def _as_text(value: str, column: Column) -> str:
    if column.type.verbatim:
        return duck_text.printed(value, column.declared)
    return duck_text.interval(value) if column.type.kind is Kind.INTERVAL else f"CAST({value} AS VARCHAR)"


_EXACT_TYPES = {name: Type(kind) for kind, name in DuckDBDialect.types.items()} | {
    "TIMESTAMP_NS": Type(Kind.TIMESTAMP, nanoseconds=True)
}
# The nearest logical type for those that we never create. Any other travels as text.
_GUARDED_TYPES = {
    "TINYINT": schema.INT16,
    "UTINYINT": schema.INT16,
    "USMALLINT": schema.INT32,
    "UINTEGER": schema.INT64,
    "UBIGINT": schema.decimal(20, 0),
    "HUGEINT": schema.decimal(38, 0),
    "UHUGEINT": schema.decimal(38, 0),
    "TIMESTAMP_S": schema.TIMESTAMP,
    "TIMESTAMP_MS": schema.TIMESTAMP,
}


def stored_column(name: str, declared: str, nullable: bool, has_default: bool, is_computed: bool) -> TargetColumn:
    exact = schema.parse_type(declared) if re.fullmatch(r"DECIMAL\(.*\)", declared) else _EXACT_TYPES.get(declared)
    logical = exact or _GUARDED_TYPES.get(declared, TEXT)
    return TargetColumn(
        name,
        logical,
        declared,
        nullable,
        needs_cast_check=exact is None,
        has_default=has_default,
        is_computed=is_computed,
        dialect=DuckDBDialect.title,
    )
