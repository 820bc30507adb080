"""One connection to a SQL target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tableferry.model.schema import Column
from tableferry.targets.base import TargetColumn, TargetTable, WritePlan

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches
    from tableferry.targets.base import Streams


class Session(ABC):
    """Commits each statement unless `begin` was called, and works in UTC.

    A driver's error becomes a `TargetError`, transient if a retry may help. An error that a stream raises during
    `load` passes through as it is. A statement with no parameters is sent as it stands, with any % or ? in it.
    """

    @abstractmethod
    def run(self, statement: str, parameters: Sequence[object] = ()) -> int:
        """Returns how many rows an INSERT, UPDATE or DELETE changed."""

    @abstractmethod
    def rows(self, statement: str, parameters: Sequence[object] = ()) -> list[Sequence[Any]]:
        """For a small result. Numbers come back exactly: as int or Decimal, and as float only if they are floats."""

    def key_ranges(self, write_plan: WritePlan, staged: str, rows: int) -> list[str]:
        """Conditions by which to join so many staged rows to their table in parts, or none to do it at once.

        Each staged row meets exactly one, and so do the table's rows with its key.
        """
        return []

    def expect_rows(self, table: str, estimated_rows: int | None) -> None:
        """Called before a load into the quoted `table`, which is unlikely to bring many more rows than that."""
        return

    def make_room_to_write(self, write_plan: WritePlan, deleted: Sequence[str], keys: int | None) -> None:
        """Called before a table's steps, which change the rows of so many keys, if that is known.

        The rows that they replace or remove meet one of the conditions in `deleted`.
        """
        return

    def changed_values(self, statement: str, table: str, column: TargetColumn) -> list[Sequence[Any]]:
        """Run the query for a staged value that the column would change. Override it where such a cast can fail."""
        return self.rows(statement)

    def run_all(self, statements: Sequence[str]) -> None:
        """In one round trip, where the driver can."""
        for statement in statements:
            self.run(statement)

    def begin(self, first: Sequence[str]) -> None:
        self.run_all(["BEGIN", *first])

    def commit(self) -> None:
        self.run("COMMIT")

    def rollback(self) -> None:
        """Also called when no transaction is open. Raises if the connection is lost."""
        self.run("ROLLBACK")

    @abstractmethod
    def tables(self, names: Sequence[str]) -> tuple[set[str], dict[str, TargetTable]]:
        """Those of their schemas that exist, and those of the tables, with their columns, by the name asked for."""

    @abstractmethod
    def identities(self, names: Sequence[str]) -> dict[str, str]:
        """For those of the tables that exist, as `identity.py` needs them. In one round trip."""

    @abstractmethod
    def load(self, table: str, columns: Sequence[TargetColumn], streams: Streams) -> None:
        """Put all the batches into the quoted `table`: a temporary one, or the real one if `Dialect.loads_directly`."""

    def load_new(self, table: str, columns: Sequence[TargetColumn], streams: Streams) -> None:
        """Likewise into the real one, where the statements that began this transaction have created it."""
        self.load(table, columns, streams)

    def load_segments(self, table: str, columns: Sequence[TargetColumn], segments: Batches) -> None:
        """Likewise for those of a hash index."""
        self.load(table, columns, [segments])

    @abstractmethod
    def read(self, statement: str, columns: Sequence[Column]) -> Batches:
        """A result of any size, in bounded batches of `arrow_schema(columns)`. Also called inside a transaction."""

    @abstractmethod
    def cancel(self) -> None:
        """Interrupt the running statement. Called from another thread."""

    @abstractmethod
    def close(self) -> None:
        """Close our own connection, or put a borrowed one's settings back."""
