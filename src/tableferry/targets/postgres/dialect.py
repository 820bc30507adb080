"""How PostgreSQL spells things, and what it can hold."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tableferry.model.records import digest
from tableferry.model.schema import TEXT, TEXTS, Column, Kind, Type
from tableferry.model.table_names import TableNames
from tableferry.targets import value_checks
from tableferry.targets.base import TargetColumn, TargetTable, WritePlan
from tableferry.targets.postgres import attachments, casts, catalog, effects, foreign_keys, jsonb, key_index, types
from tableferry.targets.postgres.rebuild import PostgresRebuild
from tableferry.targets.sql import Dialect
from tableferry.targets.sql.dialect import ROW

if TYPE_CHECKING:
    from tableferry.targets.base import Check
    from tableferry.targets.sql.outcome import Intent, Outcome

_PACKED = (Kind.UUID, Kind.INTERVAL)  # these travel as text, and are staged in their own types
_MICROSECONDS = {"day": 86_400_000_000, "hour": 3_600_000_000, "minute": 60_000_000, "microseconds": 1}

_ROWS_AT_A_GLANCE = 1000


class PostgresDialect(Dialect):
    title = types.TITLE
    types = types.TYPES
    longest_name = 63
    most_columns = 1600
    enforces_keys = True
    stages_in_transaction = True

    def __init__(self, names: TableNames, *, encoding: str = "UTF8", nested: bool = False) -> None:
        super().__init__(names)
        self._encoding = encoding  # the database's
        self._stores_utf8 = encoding in ("UTF8", "SQL_ASCII")
        self.nested = nested  # in the caller's transaction, whose commit comes after ours

    @staticmethod
    def fold_case(name: str) -> str:
        return name.lower()

    def temporary_table(self, name: str) -> str:
        return f"pg_temp.{super().temporary_table(name)}"

    def literal(self, text: str) -> str:
        # A plain one depends on a setting, which we may be making in the very request that holds it.
        return "E" + super().literal(text.replace("\\", "\\\\")) if "\\" in text else super().literal(text)

    def comment_literal(self, comment: str) -> str:
        if not self._stores_utf8:
            try:
                codec = codecs.lookup(self._encoding.replace("WIN", "cp")).name
            except LookupError:
                codec = "ascii"
            comment = comment.encode(codec, errors="replace").decode(codec)
        return super().comment_literal(comment)

    def storage(self, source: Type) -> Type:
        return Type(source.kind) if source.nanoseconds else super().storage(source)

    def checks(self, column: TargetColumn) -> list[Check]:
        if column.type.kind is Kind.INTERVAL:
            return [value_checks.finite_intervals]
        if column.type.kind is Kind.JSON and catalog.traits(column).base == "jsonb":
            return [jsonb.check]
        return [value_checks.without_nul] if column.type.kind is Kind.TEXT else []

    def staged_type(self, column: TargetColumn) -> str:
        return self.type_name(column.type) if column.type.kind in _PACKED else super().staged_type(column)

    def unstaged(self, column: TargetColumn, staged: str) -> str:
        return super().unstaged(column, f"trim_scale({staged})" if _has_our_zeros(column) else staged)

    def survives(self, column: TargetColumn, staged: str, *, is_key: bool = False) -> str:
        stored = self.unstaged(column, staged)
        if column.type.kind is Kind.JSON:
            return f"{stored} IS NOT NULL"  # `checks` has seen to the rest
        if column.type.kind is Kind.INTERVAL:
            return f"CAST({stored} AS text) = CAST({staged} AS text)"
        if column.type.kind is not Kind.TEXT:
            return super().survives(column, staged)
        if column.type.holds_numbers and not is_key:
            # Zeros may be added after the point, but those in front of a code such as 007 would be lost.
            return f"{stored} = CAST({staged} AS numeric) AND {staged} !~ '^[+-]?0[0-9]'"
        return f"{casts.as_text(stored, column)} = {staged}"

    def shown(self, column: TargetColumn) -> str:
        name = super().shown(column)  # the drivers cannot parse an interval in ISO 8601
        return f"CAST({name} AS text)" if column.type.kind in (Kind.DURATION, Kind.INTERVAL) else name

    def loads_directly(self, columns: Sequence[TargetColumn]) -> bool:
        return all(
            catalog.traits(column).takes_copy and column.type.kind is not Kind.JSON and not _has_our_zeros(column)
            for column in columns
        )

    def readable(self, column: Column) -> str:
        name = self.quote(column.name)
        return casts.as_text(name, column) if column.type.kind in TEXTS else name

    # Arithmetic on numerics, which is what EXTRACT gives, would make the check take as long as the load.

    def as_integers(self, value: str, logical: Type) -> str:
        days = f"(CAST({value} AS date) - DATE '1970-01-01')"
        since_midnight = f"CAST(date_part('epoch', CAST({value} AS time)) * 1000000 AS bigint)"
        match logical.kind:
            case Kind.DATE:
                return days
            case Kind.TIME:
                return since_midnight
            case Kind.DURATION:
                parts = _MICROSECONDS.items()
                return " + ".join(f"CAST(date_part('{part}', {value}) AS bigint) * {size}" for part, size in parts)
        return f"{days} * {_MICROSECONDS['day']} + {since_midnight}"

    def byte_length(self, value: str, logical: Type) -> str:
        if logical.kind in _PACKED:
            return f"octet_length(CAST({value} AS text))"
        as_sent = self._stores_utf8 or logical.kind is Kind.BINARY
        return f"octet_length({value})" if as_sent else f"octet_length(convert_to({value}, 'UTF8'))"

    def integer_sum(self, value: str) -> str:
        return f"SUM({value})"

    def decimal_sums(self, value: str, logical: Type) -> list[tuple[str, int]]:
        return [(f"SUM({value})", logical.scale)]

    def outcomes(self, write_plan: WritePlan, intent: Intent) -> list[Outcome]:
        return effects.outcomes(self, write_plan, intent)

    def row_hash(self, columns: Sequence[TargetColumn]) -> str:
        return f"hashtextextended(CAST(ROW({', '.join(self.quote(column.name) for column in columns)}) AS text), 0)"

    def fire_deferred(self, write_plan: WritePlan) -> list[str]:
        return effects.fire_deferred(write_plan, nested=self.nested)

    def together(self, write_plans: Sequence[WritePlan]) -> Sequence[WritePlan]:
        return foreign_keys.together(write_plans)

    def can_write_at_once(self, write_plans: Sequence[WritePlan]) -> bool:
        return foreign_keys.can_write_at_once(write_plans)

    def acts_on_delete(self, write_plan: WritePlan) -> bool:
        return bool(attachments.of(write_plan.stored, "delete action"))

    def at_once(self, statements: Sequence[str]) -> str:
        return foreign_keys.at_once(statements)

    def reinserts(self, write_plan: WritePlan) -> bool:
        """Updates fail if rows have swapped their unique values, which would stop a mirror for good."""
        table = write_plan.stored
        if not (write_plan.is_mirrored and attachments.of(table, "unique")):
            return False
        # Only tables that refer to each other within the job are written in one statement, as a foreign key needs.
        is_pinned = attachments.of(table, "referred to") and not table.referenced_by
        return not (is_pinned or attachments.of(table, "delete action", "trigger", "redirect"))

    def can_update(self, table: TargetTable, column: TargetColumn) -> bool:
        return all(each.name != column.name for each in attachments.of(table, "always identity"))

    def advance_sequence(self, column: TargetColumn, rows: str) -> str:
        assert column.sequence is not None
        name, literal = f"r.{self.quote(column.name)}", "'" + column.sequence.replace("'", "''") + "'"
        furthest = (
            f"SELECT CAST(CASE WHEN p.seqincrement > 0 THEN MAX({name}) ELSE MIN({name}) END AS numeric) "
            f"FROM {rows} r WHERE {name} BETWEEN p.seqmin AND p.seqmax"
        )
        # By whole steps, so that a sequence of odd numbers stays one.
        value = "s.last_value + div(k.furthest - s.last_value, p.seqincrement) * p.seqincrement"
        return (
            f"SELECT setval(p.seqrelid, CAST({value} AS bigint)) "
            f"FROM {column.sequence} s, pg_sequence p, LATERAL ({furthest}) k (furthest) "
            f"WHERE p.seqrelid = CAST({literal} AS regclass) AND (k.furthest - s.last_value) * p.seqincrement >= 0"
        )

    def identity(self, value: str, column: TargetColumn) -> list[str]:
        if catalog.traits(column).is_loosely_collated:
            return [value, *self.exact(value, column)]
        # PostgreSQL calls 1 day and 24 hours equal.
        return [value, f"CAST({value} AS text)"] if column.type.kind is Kind.INTERVAL else [value]

    def same_key(self, left: str, right: str, column: TargetColumn) -> str:
        equal = self._equal_as_collated(left, right, column)
        if not catalog.traits(column).is_loosely_collated:
            return equal
        return f"{equal} AND {self.same_value(left, right, column)}"

    def _equal_as_collated(self, left: str, right: str, column: TargetColumn) -> str:
        # Some types have no equality, and others call different values equal.
        if column.type.kind is Kind.INTERVAL or (column.needs_cast_check and column.type.kind is Kind.TEXT):
            texts = casts.as_text(left, column), casts.as_text(right, column)
            is_indexable = not column.nullable and casts.has_equality(column)
            as_texts = self.same_key(*texts, TargetColumn(column.name, TEXT, nullable=column.nullable))
            return f"{left} = {right} AND {as_texts}" if is_indexable else as_texts
        if not column.nullable:  # plain equality can use the table's index
            return f"{left} = {right}"
        if catalog.traits(column).base == "money":
            left, right = f"CAST({left} AS numeric)", f"CAST({right} AS numeric)"
        return super().same_key(left, right, column)

    def exact(self, value: str, column: TargetColumn) -> list[str]:
        kind = column.type.kind
        # Some types have no equality, and others call different values equal, as numeric does 1.0 and 1.00.
        if column.needs_cast_check or column.declared == "numeric" or kind in (Kind.JSON, Kind.INTERVAL, Kind.TEXT):
            return [f'{casts.as_text(value, column)} COLLATE "C"']
        return super().exact(value, column)

    def witness(self, table: TargetTable) -> str:
        if attachments.of(table, "redirect"):  # it may be a view, which has no system columns
            return "0"
        return f"COALESCE(SUM(CAST(CAST({ROW}.xmin AS text) AS bigint)), 0) + {self._layout(table)}"

    def _layout(self, table: TargetTable) -> str:
        """A number that changes when a column is dropped or renamed, which writes no row."""
        columns = f"pg_attribute WHERE attrelid = CAST({self.literal(self.table(table.name))} AS regclass)"
        return f"(SELECT SUM(hashtext(concat(attnum, attname))) FROM {columns})"

    def glance(self, table: TargetTable) -> str | None:
        """The first rows show a DELETE, an UPDATE or a restore of the whole table, and any edit of a small one."""
        file = f"pg_relation_filenode(CAST({self.literal(self.table(table.name))} AS regclass))"
        storage = f"COALESCE(CAST({file} AS bigint), 0)"
        if attachments.of(table, "redirect"):
            return f"{storage} + {self._layout(table)} + CAST(EXISTS (SELECT FROM {self.table(table.name)}) AS int)"
        first_rows = f"SELECT xmin FROM {self.table(table.name)} LIMIT {_ROWS_AT_A_GLANCE}"
        return f"{storage} + (SELECT {self.witness(table)} FROM ({first_rows}) {ROW})"

    def create_temporary(self, table: str, columns: Sequence[TargetColumn]) -> list[str]:
        return [f"{statement} ON COMMIT DROP" for statement in super().create_temporary(table, columns)]

    def drop_temporary(self, table: str) -> list[str]:
        return super().drop_temporary(table) if self.nested else []

    def build_index(self, write_plan: WritePlan) -> list[str]:
        return key_index.build(self, write_plan)

    def describe_load(self, table: str, columns: Sequence[TargetColumn]) -> list[str]:
        return [self._copy(table, columns, "FORMAT binary")]

    def describe_load_new(self, table: str, columns: Sequence[TargetColumn]) -> list[str]:
        """Frozen rows need no second writing, by the first reader or by vacuum, and an older snapshot sees them too.

        The caller's transaction may hold snapshots of its own, with which the server refuses to freeze.
        """
        if self.nested:
            return self.describe_load(table, columns)
        return [self._copy(table, columns, "FORMAT binary, FREEZE")]

    def _copy(self, table: str, columns: Sequence[TargetColumn], options: str) -> str:
        return f"COPY {table} ({', '.join(self.quote(column.name) for column in columns)}) FROM STDIN ({options})"

    def widen_column(self, table: str, column: TargetColumn) -> str:
        return f"{super().widen_column(table, column)} USING CAST({self.quote(column.name)} AS {column.declared})"

    def rebuild(self, write_plan: WritePlan, staged_rows: str) -> PostgresRebuild:
        return PostgresRebuild(self, write_plan)

    def try_lock(self, name: str) -> str:
        return f"(SELECT pg_try_advisory_xact_lock({self._lock_key(name)}))"

    def _lock_key(self, name: str) -> int:
        return int(digest(*self.names.split(name)), 16) >> 1

    def lock(self, write_plan: WritePlan) -> list[str]:
        # The name can be locked before its table exists, and by a user who may only insert.
        statements = [f"SELECT pg_advisory_xact_lock({self._lock_key(write_plan.name)})"]
        if not write_plan.creates and (not write_plan.mode.only_inserts or effects.locks_to_compare(write_plan)):
            statements.append(f"LOCK TABLE {self.table(write_plan.name)} IN SHARE ROW EXCLUSIVE MODE")
        return statements + effects.require_unaltered(write_plan.stored)

    def insert(self, table: str, names: str, select: str) -> str:
        # As in COPY, the source's value goes into an identity column.
        return f"INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE {select}"


def _has_our_zeros(column: TargetColumn) -> bool:
    """A numeric with no size would keep the trailing zeros that a decimal sized from the data has gained."""
    return column.declared == "numeric" and column.type.sized_from_data
