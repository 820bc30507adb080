"""How one database spells things, and what it can hold. Pure: nothing here connects."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from tableferry.errors import Refused, UsageError
from tableferry.model.modes import Mode
from tableferry.model.records import DeclaredKey
from tableferry.model.schema import FLOATS, TEXT, TEXTS, Column, Kind, Type, quoted
from tableferry.model.table_names import TableNames
from tableferry.targets.base import TargetColumn, TargetTable, WritePlan

if TYPE_CHECKING:
    from tableferry.targets.base import Check
    from tableferry.targets.sql.outcome import Intent, Outcome
    from tableferry.targets.sql.rebuild import Rebuild

# Stands for a bound value until `Dialect.bindable` puts the driver's own mark there. No name can hold it.
BOUND = "\0"

# The alias of the table in `Dialect.witness`.
ROW = "tableferry_row"

_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_$]*")
# A sum of decimals with more digits than this could pass 38.
_SUMMABLE_DIGITS = 24


class KeyPair(NamedTuple):
    """A column's value in the row that a condition is about, and in the rows that it searches."""

    outer: str
    inner: str
    column: TargetColumn


class Dialect(ABC):
    title: ClassVar[str]
    # The SQL type for each kind that `storage` can return. It may use {precision} and {scale}.
    types: ClassVar[Mapping[Kind, str]]
    longest_name: ClassVar[int]  # in bytes
    longest_comment: ClassVar[int | None] = None  # in bytes
    most_columns: ClassVar[int] = 4096
    placeholder: ClassVar[str] = "%s"
    # DDL neither commits nor outlives a transaction.
    transactional_ddl: ClassVar[bool] = True
    # A column's type can change inside a transaction.
    transactional_retype: ClassVar[bool] = True
    # ADD COLUMN would hold off readers until the commit, so it runs before the transaction.
    adds_columns_first: ClassVar[bool] = False
    # One transaction holds the staging and the publish, since a pooler may give the next one to another server.
    stages_in_transaction: ClassVar[bool] = False
    # Column stores rewrite less when a changed row is deleted and inserted than when it is updated.
    merges_by_reinserting: ClassVar[bool] = False
    enforces_keys: ClassVar[bool] = False
    # The catalog has no lasting identity for a table, so a comment stands in.
    marks_tables: ClassVar[bool] = False
    # The record, whose insertion finds out another run's publish, follows the rows in place of going before them.
    records_last: ClassVar[bool] = False
    # What follows the type of a column whose values are compressed already.
    uncompressed: ClassVar[str] = ""
    # How the statement starts that makes a table of our records.
    create_own_table: ClassVar[str] = "CREATE TABLE IF NOT EXISTS"

    def __init__(self, names: TableNames) -> None:
        self.names = names

    # Names

    @staticmethod
    def fold_case(name: str) -> str:
        """What the database makes of this name when it is typed without quotes."""
        return name

    @classmethod
    def fold_name(cls, name: str) -> str:
        if not name or BOUND in name or len(name.encode()) > cls.longest_name:
            raise Refused(
                f"{cls.title} cannot hold the name {name!r}: a name has 1 to {cls.longest_name} bytes and no NUL. "
                "Rename a table with -t OLD=NEW, or a column with AS in a --query."
            )
        return cls.fold_case(name) if _PLAIN_NAME.fullmatch(name) else name

    def quote(self, name: str) -> str:
        return quoted(name)

    def quote_schema(self, schema: str) -> str:
        return self.quote(schema)

    def table(self, name: str) -> str:
        """`name` is one of `names`, as a `TargetTable` has it. For a table of ours beside that, see `names.beside`."""
        schema, table = self.names.split(name)
        return f"{self.quote_schema(schema)}.{self.quote(table)}"

    def temporary_table(self, name: str) -> str:
        return self.quote(self.names.unqualified(name))

    def bindable(self, statement: str) -> str:
        """For a statement that is run with parameters."""
        escaped = statement.replace("%", "%%") if self.placeholder == "%s" else statement
        return escaped.replace(BOUND, self.placeholder)

    # Text that cannot be bound

    def literal(self, text: str) -> str:
        return quoted(text, "'")

    def comment_literal(self, comment: str) -> str:
        """As much of it as the database can hold. No comment is worth failing a load for."""
        kept = comment.replace("\0", "").encode(errors="replace")[: self.longest_comment]
        return self.literal(kept.decode(errors="ignore"))

    # Types

    def storage(self, source: Type) -> Type:
        """The logical type of a new column for these values. Give headroom where a type cannot change later."""
        return source.unsized

    def type_name(self, stored: Type) -> str:
        return self.types[stored.kind].format(precision=stored.precision, scale=stored.scale)

    def new_column(self, name: str, source: Type) -> TargetColumn:
        stored = self.storage(source.verbatim or source)
        column = TargetColumn(name, stored, self.type_name(stored), dialect=self.title)
        return replace(column, type=source, needs_cast_check=True) if source.verbatim else column

    def own_column(self, name: str, kind: Type) -> str:
        """Its definition in a table of our records."""
        return f"{name} {self.new_column(name, kind).declared}"

    def checks(self, column: TargetColumn) -> list[Check]:
        return []

    def can_widen(self, stored: TargetColumn, wider: TargetColumn) -> bool:
        return True

    def staged_type(self, column: TargetColumn) -> str:
        """The column's type in the temporary table. JSON waits there as text, which is how it is checked."""
        return self.type_name(TEXT if column.type.kind in TEXTS else column.type)

    def unstaged(self, column: TargetColumn, staged: str) -> str:
        """The expression that makes the stored value of a staged one.

        Never an explicit cast to a sized text: that cuts silently, where an assignment fails.
        """
        needs_cast = column.needs_cast_check or column.type.kind in (Kind.JSON, Kind.UUID)
        return f"CAST({staged} AS {column.declared})" if needs_cast else staged

    def survives(self, column: TargetColumn, staged: str, *, is_key: bool = False) -> str:
        """The condition that a guarded column keeps this staged value. A key must even read back as it was spelled."""
        return f"CAST({self.unstaged(column, staged)} AS {self.staged_type(column)}) = {staged}"

    def loads_directly(self, columns: Sequence[TargetColumn]) -> bool:
        """Whether these can load straight into their emptied table, and be checked there before the commit."""
        return False

    def readable(self, column: Column) -> str:
        """What to select so that `Session.read` gets a stored column as its `type`."""
        name = self.quote(column.name)
        return f"CAST({name} AS {self.type_name(TEXT)})" if column.type.kind in TEXTS else name

    def json_as_text(self, column: TargetColumn) -> str:
        """A stored JSON column's documents, as text that the database can store."""
        return self.readable(column)

    def shown(self, column: TargetColumn) -> str:
        """What to select so that `Session.rows` gets a staged value that a message can quote."""
        return self.quote(column.name)

    # Totals. Each `value` is a staged column, or a stored one where `loads_directly` allows.

    @abstractmethod
    def as_integers(self, value: str, logical: Type) -> str:
        """A date as days since 1970; a time, duration or timestamp as microseconds, or nanoseconds if it has them."""

    def byte_length(self, value: str, logical: Type) -> str:
        return f"OCTET_LENGTH({value})"

    def integer_sum(self, value: str) -> str:
        return f"SUM(CAST({value} AS DECIMAL(38,0)))"

    def decimal_sums(self, value: str, logical: Type) -> list[tuple[str, int]]:
        """Sums that cannot overflow, each with the power of ten that makes it a share of the digits' total."""
        if logical.precision <= _SUMMABLE_DIGITS:
            return [(f"SUM({value})", logical.scale)]
        # Cut as text, since dividing a 38-digit decimal rounds or overflows in most engines.
        digits = f"LPAD(REPLACE(REPLACE(CAST({value} AS VARCHAR(48)), '.', ''), '-', ''), 40, '0')"
        halves = (
            (f"CAST({side}({digits}, 20) AS DECIMAL(24,0))", power) for side, power in (("LEFT", 20), ("RIGHT", 0))
        )
        return [(f"SUM(CASE WHEN {value} < 0 THEN -{half} ELSE {half} END)", power) for half, power in halves]

    def special_float(self, name: str) -> str:
        """`name` is NaN, Infinity or -Infinity. NaN must equal itself and sort above the rest."""
        return f"CAST('{name}' AS DOUBLE PRECISION)"

    def float_classes(self, value: str) -> tuple[str, str, str]:
        """The conditions that a float is finite, that it is NaN, and that it is infinite."""
        nan, lowest, highest = map(self.special_float, ("NaN", "-Infinity", "Infinity"))
        is_finite = f"{value} > {lowest} AND {value} < {highest}"
        return is_finite, f"{value} = {nan}", f"{value} = {lowest} OR {value} = {highest}"

    # Tables with triggers and the like

    def outcomes(self, write_plan: WritePlan, intent: Intent) -> list[Outcome]:
        """What to check of the real table before the commit. Nothing, if it holds just what is written to it."""
        return []

    def row_hash(self, columns: Sequence[TargetColumn]) -> str:
        """A number that changes with any of these values."""
        raise NotImplementedError

    def fire_deferred(self, write_plan: WritePlan) -> list[str]:
        """Statements that run now the triggers which would wait for the commit."""
        return []

    def is_spoilt_by_policies(self, mode: Mode) -> bool:
        """Whether it goes wrong under a row or masking policy that the catalog may not show. Needs `records_last`."""
        return False

    # Tables that foreign keys tie together

    def together(self, write_plans: Sequence[WritePlan]) -> Sequence[WritePlan]:
        """The plans, each with what it needs checked when they are published together. May raise `Refused`."""
        return write_plans

    def can_write_at_once(self, write_plans: Sequence[WritePlan]) -> bool:
        """Whether one statement can change all these tables, with their foreign keys checked only at its end."""
        return False

    def acts_on_delete(self, write_plan: WritePlan) -> bool:
        """Whether a foreign key onto the table cascades or fails even if the statement puts a deleted key back."""
        return True

    def at_once(self, statements: Sequence[str]) -> str:
        """One query that runs them in order, and gives their row counts as its one row."""
        raise NotImplementedError

    def pinned_columns(self, table: TargetTable) -> frozenset[str] | None:
        """If a row that others refer to cannot be deleted and reinserted: the columns whose update does that."""
        return None

    def advance_sequence(self, column: TargetColumn, rows: str) -> str:
        """Move the column's `sequence` past its values in the relation `rows`, and never backwards."""
        raise NotImplementedError

    # Merging

    def reinserts(self, write_plan: WritePlan) -> bool:
        """Whether to delete and insert a changed row, in place of updating it."""
        return self.merges_by_reinserting

    def can_update(self, table: TargetTable, column: TargetColumn) -> bool:
        """If not, `outcomes` must check that the matched rows have the staged values already."""
        return True

    def identity(self, value: str, column: TargetColumn) -> list[str]:
        """Expressions that are all equal exactly when two values are the same."""
        return [value]

    def same_key(self, left: str, right: str, column: TargetColumn) -> str:
        """NULL matches NULL, in a form that the database can still join by hashing."""
        sides = (self.identity(self.never_null(value, column.type), column) for value in (left, right))
        equal = [f"{ours} = {theirs}" for ours, theirs in zip(*sides, strict=True)]
        return " AND ".join(
            [*equal, f"CASE WHEN {left} IS NULL THEN 1 ELSE 0 END = CASE WHEN {right} IS NULL THEN 1 ELSE 0 END"]
        )

    def never_null(self, value: str, logical: Type) -> str:
        return f"COALESCE({value}, CAST('{_FILLERS.get(logical.kind, '0')}' AS {self.type_name(logical)}))"

    def has_match(self, relation: str, pairs: Sequence[KeyPair], condition: str) -> str:
        """Whether some row of `relation` meets the `condition`: `same_key` for each of the `pairs`. Never NULL."""
        return f"EXISTS (SELECT 1 FROM {relation} WHERE {condition})"

    def exact(self, value: str, column: TargetColumn) -> list[str]:
        """Like `identity`, for a stored value of any type, and telling apart all that a reader could."""
        if column.type.kind in FLOATS:  # -0 equals 0
            return [value, f"CASE WHEN {value} = 0 THEN CAST({value} AS VARCHAR(8)) END"]
        return self.identity(value, column)

    def same_value(self, left: str, right: str, column: TargetColumn) -> str:
        """A condition that is true if they are `exact` equals or both NULL, and otherwise false or NULL."""
        sides = zip(self.exact(left, column), self.exact(right, column), strict=True)
        return " AND ".join(f"({ours} = {theirs} OR {ours} IS NULL AND {theirs} IS NULL)" for ours, theirs in sides)

    def witness(self, table: TargetTable) -> str:
        """An aggregate over the table's rows that changes when one is updated, if there is a cheap one."""
        return "0"

    def glance(self, table: TargetTable) -> str | None:
        """Where counting rows takes a scan: a number that costs none, and changes when the table is emptied."""
        return None

    def now(self) -> str:
        return "CURRENT_TIMESTAMP"

    # Statements

    def list_tables(self) -> str:
        """A query for the `table_schema` and `table_name` of this database's tables on which the role has a right."""
        return "SELECT table_schema, table_name FROM information_schema.tables"

    def try_lock(self, name: str) -> str | None:
        """A condition that takes a lock of this name until the commit, and is false if another transaction has it."""
        return None

    def create_schema(self, schema: str) -> str:
        return f"CREATE SCHEMA IF NOT EXISTS {self.quote_schema(schema)}"

    def create_table(self, write_plan: WritePlan) -> str:
        if write_plan.target_options:
            raise UsageError(f"--sort-key and --dist-key are for Redshift, not {self.title}. Leave them out.")
        return f"CREATE TABLE {self.table(write_plan.name)} ({', '.join(self.table_elements(write_plan))})"

    def table_elements(self, write_plan: WritePlan) -> list[str]:
        """A new table's columns and constraints."""
        return [f"{self.quote(column.name)} {column.declared}" for column in write_plan.columns]

    def comment_on(self, write_plan: WritePlan) -> list[str]:
        """What follows the statements that create the table or add its columns."""
        table, comments = self.table(write_plan.name), write_plan.comments
        subjects = {f"TABLE {table}": comments.table} if comments.table else {}
        subjects |= {f"COLUMN {table}.{self.quote(name)}": text for name, text in comments.columns.items()}
        return [f"COMMENT ON {subject} IS {self.comment_literal(text)}" for subject, text in subjects.items()]

    def build_index(self, write_plan: WritePlan) -> list[str]:
        """For the plan's `KeyIndex`, once the table has its rows."""
        return []

    def drop_key(self, table: str, key: DeclaredKey) -> list[str]:
        return [f"ALTER TABLE {table} DROP CONSTRAINT {self.quote(self.fold_name(key.name))}"]

    def after_commit(self, write_plan: WritePlan) -> list[str]:
        """DDL that the table can do without, and must not have unless this load is published."""
        return []

    def create_temporary(self, table: str, columns: Sequence[TargetColumn]) -> list[str]:
        listed = ", ".join(f"{self.quote(column.name)} {self.staged_type(column)}" for column in columns)
        return [f"CREATE TEMPORARY TABLE {table} ({listed})"]

    def create_for_changed(self, table: str, columns: Sequence[TargetColumn]) -> list[str]:
        """A temporary table that is filled from the staged rows, and so must hold whatever those have."""
        return self.create_temporary(table, columns)

    def drop_temporary(self, table: str) -> list[str]:
        return [f"DROP TABLE IF EXISTS {table}"]

    @abstractmethod
    def describe_load(self, table: str, columns: Sequence[TargetColumn]) -> list[str]:
        """The statements that `Session.load` runs, for `plan`."""

    def describe_load_new(self, table: str, columns: Sequence[TargetColumn]) -> list[str]:
        """Likewise for `Session.load_new`."""
        return self.describe_load(table, columns)

    def add_column(self, table: str, column: TargetColumn) -> str:
        return f"ALTER TABLE {table} ADD COLUMN {self.quote(column.name)} {column.declared}"

    def widen_column(self, table: str, column: TargetColumn) -> str:
        return f"ALTER TABLE {table} ALTER COLUMN {self.quote(column.name)} TYPE {column.declared}"

    def widen_columns(self, write_plan: WritePlan) -> list[str]:
        return [self.widen_column(self.table(write_plan.name), column) for column in write_plan.widened]

    def rebuild_column(self, table: str, column: TargetColumn) -> str:
        """What a user has to run for a change of type that `can_widen` denies."""
        return self.widen_column(table, column)

    def rebuild(self, write_plan: WritePlan, staged_rows: str) -> Rebuild:
        """For a plan with `retyped` columns. `staged_rows` is a query of the new rows, in their stored types."""
        raise Refused(
            f"{self.title} cannot change the type of {write_plan.retyped[0].new.name!r}. Change it there first."
        )

    @abstractmethod
    def lock(self, write_plan: WritePlan) -> list[str]:
        """What keeps other writers off the table until the commit. With `transactional_ddl` it may not exist yet."""

    def insert(self, table: str, names: str, select: str) -> str:
        return f"INSERT INTO {table} ({names}) {select}"

    def overwrite(self, table: str, names: str, select: str) -> list[str]:
        """Replace all the rows inside the transaction. The last statement's count is of the new rows."""
        return [f"DELETE FROM {table}", self.insert(table, names, select)]


# Any valid value of each kind.
_FILLERS = {
    Kind.BINARY: "00",
    Kind.BOOLEAN: "false",
    Kind.DATE: "2000-01-01",
    Kind.DURATION: "00:00:00",
    Kind.TIME: "00:00:00",
    Kind.TIMESTAMP: "2000-01-01 00:00:00",
    Kind.TIMESTAMPTZ: "2000-01-01 00:00:00",
    Kind.UUID: "00000000-0000-0000-0000-000000000000",
}
