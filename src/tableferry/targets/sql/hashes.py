"""`_tableferry_hashes`, one in each schema with a mirror: the segments of its tables' hash indexes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tableferry.model.records import SEGMENT_COLUMNS, digest
from tableferry.model.schema import INT64, OWN_PREFIX, TEXT
from tableferry.targets.base import PartTotals, TargetColumn
from tableferry.targets.sql.dialect import BOUND, Dialect
from tableferry.targets.sql.session import Session

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches

_FORMAT_VERSION = 1
# `table_id` is there because `Session.read` binds no values, and a number needs no quoting.
_OWNER = {"format_version": INT64, "table_name": TEXT, "table_id": INT64, "load_number": INT64}


class HashesTable:
    """Its `table_name` column holds unqualified names."""

    def __init__(self, dialect: Dialect, schema: str) -> None:
        self._dialect = dialect
        self.name = dialect.names.join(schema, dialect.fold_name(OWN_PREFIX + "hashes"))
        self._table = dialect.table(self.name)

    @property
    def segment_columns(self) -> list[TargetColumn]:
        return [self._dialect.new_column(column.name, column.type) for column in SEGMENT_COLUMNS]

    @classmethod
    def of(cls, dialect: Dialect, name: str) -> HashesTable:
        """The one that holds this table's index."""
        return cls(dialect, dialect.names.schema_of(name))

    def create(self) -> str:
        columns = [self._dialect.own_column(name, kind) for name, kind in _OWNER.items()]
        columns += [f"{column.name} {column.declared}" for column in self.segment_columns]
        return f"{self._dialect.create_own_table} {self._table} ({', '.join(columns)}{self._dialect.uncompressed})"

    def totals(self, session: Session, name: str) -> list[PartTotals]:
        sums = ", ".join(map(self._dialect.integer_sum, ("row_count", "digest")))
        rows = session.rows(
            f"SELECT part, {sums}, COUNT(DISTINCT load_number) FROM {self._table} WHERE {self._of(name)} GROUP BY part"
        )
        return [PartTotals(int(part), int(count), int(total) % 2**64, int(loads)) for part, count, total, loads in rows]

    def read(self, session: Session, name: str, parts: Sequence[int]) -> Batches:
        names = ", ".join(column.name for column in self.segment_columns)
        statement = f"SELECT {names} FROM {self._table} WHERE {self._of(name, parts)}"
        return session.read(statement, self.segment_columns)

    def delete(self, name: str, parts: Sequence[int] | None = None) -> str:
        """These parts of the table's index, or all."""
        return f"DELETE FROM {self._table} WHERE {self._of(name, parts)}"

    def insert(self, name: str, load_number: int, staged: str) -> tuple[str, list[object]]:
        dialect = self._dialect
        names = ", ".join([*_OWNER, *(column.name for column in self.segment_columns)])
        values = [str(_FORMAT_VERSION), f"CAST({BOUND} AS {dialect.type_name(TEXT)})", str(self._id(name))]
        values += [str(load_number), *(dialect.quote(column.name) for column in self.segment_columns)]
        statement = f"INSERT INTO {self._table} ({names}) SELECT {', '.join(values)} FROM {staged}"
        return dialect.bindable(statement), [dialect.names.unqualified(name)]

    def _of(self, name: str, parts: Sequence[int] | None = None) -> str:
        condition = f"table_id = {self._id(name)}"
        return condition if parts is None else f"{condition} AND part IN ({', '.join(map(str, parts))})"

    def _id(self, name: str) -> int:
        return int(digest(self._dialect.names.unqualified(name)), 16) >> 1
