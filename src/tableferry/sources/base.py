"""What the engine asks of a source."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tableferry.connect.endpoint import Endpoint
from tableferry.connect.sites import Site
from tableferry.errors import SourceError, UsageError
from tableferry.model.schema import Column, Table
from tableferry.model.text_files import TextOptions

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches
    from tableferry.sources.change_log import ChangeLog


@dataclass(frozen=True)
class SourceOptions:
    workers: int = 1  # the most connections to open
    slow_target: bool = False  # the rows cross a network, so a read may be kept waiting
    snapshot: str | None = None  # another process's `Source.snapshot`, to read the same moment
    reads_log: bool = False  # so the snapshot's place in the change log will be asked for
    tables_only: bool = False  # the job has no query and no condition, so it reads just the tables that it describes
    text: TextOptions = field(default_factory=TextOptions, kw_only=True)  # for CSV and JSON Lines


@dataclass(frozen=True)
class Entry:
    """A name in the catalog."""

    name: str
    schema: str | None = None
    # A view, or one partition of a table: copied when it is asked for, but not as part of a whole database.
    derived: bool = False
    # Why a whole database is copied without it, as in "a search index". The run lists it.
    left_out_as: str | None = None


@dataclass(frozen=True)
class Since:
    """The rows whose `column` is at least `value`, and with `nulls` those where it is NULL.

    `value` is an int, Decimal, float, date or datetime (in UTC if it has a zone); None selects by `nulls` alone.
    A source may return more rows than these, never fewer: the engine filters them again.
    """

    column: str
    value: object
    nulls: bool = False


@dataclass(frozen=True)
class Selection:
    table: Table  # as described or settled, but with only the columns to read; its key may name others
    where: str | None = None  # the user's condition, in the source's SQL
    since: Since | None = None
    chunk: str | None = None  # one of those that `Source.split` gave


class Retype(Exception):
    """A read met a value that its column's type cannot hold. The engine starts again with `table`.

    For sources whose declared types are only hints. `table` is the selection's, with the types that hold every value
    and notes that say so.
    """

    def __init__(self, table: Table) -> None:
        super().__init__(table.name)
        self.table = table


class NotADatabase(SourceError):
    """A path that was taken for a database's holds something else."""


class Source(ABC):
    """One snapshot of a database. Creating it connects; every read until `close` sees the same moment.

    That moment may be as late as the last description before the first read, so describe everything first.

    Any thread may call any method, and waits if no connection is free. Methods raise `SourceError`, never a driver's
    exception. A read that fails or is closed early must leave the snapshot usable for other tables, or else make later
    reads fail: they may never see another moment.
    """

    # Which database this is, without secrets: the same on every run, and through a URL or a connection.
    identity: str
    # From `name=`, which the engine sets. Records call the source by it.
    given_name: str | None = None
    # What another process passes in `SourceOptions` to read this very moment, if the source can share it.
    snapshot: str | None = None
    # Whether that works after `close` too.
    snapshot_outlives_us: bool = False
    # Whether its chunks are ranges of the primary key, and so hold values of it.
    splits_by_key: bool = True
    # Whether `SourceOptions.text` means anything to it.
    reads_text_files: bool = False

    @abstractmethod
    def __init__(self, endpoint: Endpoint, options: SourceOptions) -> None: ...

    def schemas(self) -> list[str]:
        """The names of those that are not the system's, in one quick round trip. Empty ones may be left out."""
        return []

    @abstractmethod
    def catalog(self, schema: str | None = None) -> list[Entry]:
        """The tables and views of a schema (named in any case), by default the connection's. None if it is unknown."""

    @abstractmethod
    def describe(self, entries: Sequence[Entry]) -> list[Table]:
        """A table for each entry, in order, in a number of round trips that does not grow with them."""

    @abstractmethod
    def describe_query(self, query: str, name: str) -> Table: ...

    def overlap(self, tables: Sequence[Table], site: Site) -> tuple[Table, str] | None:
        """One of the described tables whose rows would be changed by writing one of the site's, and that one's name.

        Ask the two ends whether they are one: the same database has many addresses.
        """
        return None

    def for_json(self, column: Column) -> Column:
        """The column as it is to be read beside earlier rows that were JSON, where its values give it its type."""
        return column

    def for_bytes(self, column: Column) -> Column:
        """A described column that the user wants as binary. Make it BINARY if its text may not be valid."""
        return column

    def for_discarding(self, column: Column) -> Column:
        """A described column whose values will be thrown away. It keeps its type, and may be read as all NULL."""
        return column

    def for_hashing(self, column: Column) -> Column:
        """A described column, to be read so that a value's text does not depend on the column's other values."""
        return column

    def verbatim(self, column: Column, target: Column) -> Column | None:
        """The column, to be read as its database's own text, if the target's column can take that."""
        return None

    def finalize_types(self, selection: Selection, as_text: Collection[str] = (), thorough: bool = False) -> Table:
        """The selection's table with its final types. Called once before reading; scans only if it must.

        This is where a decimal with no declared size gets one. The user wants the columns `as_text` as text: make one
        TEXT here if it can hold values that its own type cannot (2024-00-10); the engine converts the others. With
        `thorough`, find now what a read would otherwise raise `Retype` for.
        """
        return selection.table

    def may_respell(self, column: Column) -> bool:
        """Whether two values of a settled column that the database tells apart may be read as one."""
        return False

    def parallelism(self) -> int:
        """How many reads can run at once on this snapshot."""
        return 1

    def why_one_connection(self) -> str | None:
        """If more were wanted and might be had: what follows "because", and then what would allow more."""
        return None

    def split(self, selection: Selection, count: int) -> list[str]:
        """Up to `count` chunks of about equal size that hold each row once, in table order; none if it cannot split.

        A chunk means the same to any process that reads the same snapshot.
        """
        return []

    @abstractmethod
    def read(self, selection: Selection) -> Batches:
        """The rows, in batches of about BATCH_BYTES whose schema is `arrow_schema(selection.table.columns)`.

        Raises `Misfit`, with its column, for a value that the column's type cannot hold. It ends without an error only
        if the database has said that the result is complete.
        """

    def change_log(self, name: str) -> ChangeLog:
        """For the reader of this name, which is at most 40 lower-case letters, digits and underscores."""
        raise UsageError("--log reads the change log of PostgreSQL, MySQL or MariaDB. For this source, leave it out.")

    def remarks(self, table: Table) -> list[str]:
        """Sentences for the report on the reads of this table since the last call, such as how many zero dates."""
        return []

    def cancel(self) -> None:
        """Make the reads now running fail soon. Called from another thread."""
        return

    @abstractmethod
    def close(self) -> None:
        """Release the snapshot and our connections. May be called twice."""
