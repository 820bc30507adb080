"""What the engine asks of a target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, ClassVar

from tableferry.connect.endpoint import Endpoint
from tableferry.connect.sites import Site
from tableferry.model.checkpoints import Checkpoint
from tableferry.model.modes import Mode
from tableferry.model.partitions import Compression, PartitionField
from tableferry.model.records import Fill, Format, Load
from tableferry.model.schema import INTEGERS, Column, Kind, Type
from tableferry.model.table_names import TableNames
from tableferry.targets.checkpoints import Checkpoints
from tableferry.targets.new_tables import Comments, KeyPlan
from tableferry.targets.run_log import RunLog

if TYPE_CHECKING:
    import pyarrow as pa

    from tableferry.rows.batches import Batches
    from tableferry.rows.totals import Totals

    # Read them through `streams.merged` or `streams.each`, never one after the other.
    Streams = Sequence[Iterable[pa.RecordBatch]]
    # Raises `Misfit` for a value that the target cannot hold.
    Check = Callable[[pa.Array], None]
    Reader = Callable[[Sequence[Column]], Batches]


@dataclass(frozen=True)
class Capabilities:
    """What a kind of target can do. The defaults are those of a database."""

    # It can update and delete a table's rows, as a merge must.
    changes_rows: bool = True
    # It can change a table's columns. If not, every load writes all the columns that the table has, in their order,
    # and then any new ones. Only a replace drops one or gives it another type.
    alters_columns: bool = True
    # It can hold tables of our own beside the user's, such as the pieces of a large load.
    has_side_tables: bool = True
    # A table's manifest holds its last record, and there is no table of all the records.
    has_manifests: bool = False
    # A JSON value may be read back with another key order or spacing.
    respells_json: bool = True
    # A new table gets an index on its key.
    indexes_keys: bool = False
    # It takes a table's rows on one connection, which keeps one of its cores busy.
    one_core_a_table: bool = False
    # A new table's key is declared, though not enforced, if its columns are all of these kinds.
    unique_key_kinds: frozenset[Kind] = frozenset()
    # It follows a plan's `partition_by`, and its `compression`.
    partitions: bool = False
    compresses: bool = False

    def supports(self, mode: Mode) -> bool:
        can_be_rewritten = mode.follows_source and mode.deletes == "delete"
        return self.changes_rows or mode.overwrites or mode.only_inserts or can_be_rewritten


@dataclass(frozen=True)
class TargetOptions:
    run_id: str
    schema: str | None = None
    format: Format | None = None
    workers: int = 1
    read_only: bool = False  # for `plan` and `verify`
    spans_schemas: bool = False  # each table may have a schema of its own, and `schema` is for those that do not
    keeps_hashes: bool = False  # some table is a mirror or a history


@dataclass(frozen=True)
class TargetColumn(Column):
    """A column of the target. Its values travel as `type`; `declared` is its type in SQL."""

    # `declared` may not hold every value of `type` (TINYINT, TIMESTAMP(0), an enum as text), so the cast is tested.
    needs_cast_check: bool = False
    has_default: bool = False
    is_computed: bool = False  # by the target, from the row's other columns
    # If something such as a view keeps its type from changing in place: what the user has to do about that.
    obstacle: str | None = None
    sequence: str | None = None  # the quoted name of the sequence that gives its default
    note: str | None = None  # whole sentences for the user of a job that loads it

    def travels_as(self, stored: TargetColumn) -> bool:
        """Whether its values need no cast on their way into that column, or out of it."""
        return not (self.needs_cast_check or self.type.holds_numbers) and self.type.unsized == stored.type.unsized


@dataclass(frozen=True)
class TargetTable:
    """What the target has under a name."""

    name: str  # unique in the target, so it may include a schema. See `TableNames`
    columns: tuple[TargetColumn, ...] | None = None  # None: there is no such table
    last: Load | None = None
    has_run: bool = False  # this run's id is among its records
    unclaimed: bool = False  # we created it, and failed before its first publish
    identity: str | None = None  # tells it from any other table that has had or will have its name
    is_remade: bool = False  # a user has put it in the place of the table that `last` is of
    has_drifted: bool = False  # it is a mirror, and is not as its last load left it
    has_hashes_table: bool = False  # its schema has `_tableferry_hashes`
    has_newer_pieces: bool = False  # were staged after `last`. Looked for only if that hid a column
    history: tuple[Load, ...] = ()  # if `last.lacks_history`: each job's last record, oldest first
    # Someone else has changed it, so only an explicit replace may go on. Whole sentences, with the next step.
    objection: str | None = None
    notes: tuple[str, ...] = ()  # whole sentences on what needs the user's attention
    # The tables of the job that its foreign keys point to, and those whose foreign keys point to it.
    references: frozenset[str] = frozenset()
    referenced_by: frozenset[str] = frozenset()
    includes: frozenset[str] = frozenset()  # the tables of the job that inherit from it, or are its partitions
    detail: object = None  # the target's own

    @property
    def mirrored_rows(self) -> int | None:
        """How many live rows a mirror's last load left in this very table, if that is known."""
        is_recorded = self.columns is not None and not self.is_remade
        return self.last.mirror.rows if is_recorded and self.last and self.last.mirror else None

    @property
    def tied_to(self) -> frozenset[str]:
        return (self.references | self.referenced_by) - {self.name}


@dataclass(frozen=True)
class Leftover:
    """A column in which rows that stay may hold values that are now to be hidden."""

    column: TargetColumn
    # Why those values are not ours to set to NULL, so that finding one refuses the load. It follows "because".
    objection: str | None
    spares_hashes: bool = False  # some of its values may be masked as they should be
    is_orphan: bool = False  # the source no longer has it, so it may be a hidden column under its old name


@dataclass(frozen=True)
class Hiding:
    leftovers: tuple[Leftover, ...] = ()
    scrubbed: tuple[str, ...] = ()  # the columns whose values have to leave the table's old records and pieces
    hides_key: bool = False  # the bounds of the table's pieces may then give hidden values away
    # For the load's record, as in `Load`.
    earlier: tuple[Fill, ...] = ()
    shared: bool = False
    hidden: str | None = None

    @property
    def is_pending(self) -> bool:
        """The load has to be published, even with no rows."""
        return bool(self.leftovers or self.scrubbed)


@dataclass(frozen=True)
class TypeChange:
    """A column's change of type that takes more than a plain ALTER."""

    old: TargetColumn
    new: TargetColumn
    # Makes text of the old values, if the source does not spell them as we do.
    spell: Callable[[pa.Array], pa.Array] | None = field(default=None, compare=False)

    @property
    def keeps_default(self) -> bool:
        """Whether a default for the old type, such as the next number of a sequence, suits the new one."""
        return {self.old.type.kind, self.new.type.kind} <= INTEGERS | {Kind.DECIMAL}


@dataclass(frozen=True)
class WritePlan:
    """What one table's load is to do in the target. All names are the target's."""

    stored: TargetTable
    mode: Mode
    columns: tuple[TargetColumn, ...]  # of the batches, in order, as the table will have them
    added: tuple[TargetColumn, ...] = ()  # those that an existing table lacks
    widened: tuple[TargetColumn, ...] = ()  # those whose stored type has to change first
    # Those that are rebuilt in another type. Their old values are converted, unless the mode overwrites.
    retyped: tuple[TypeChange, ...] = ()
    key: tuple[str, ...] = ()  # to merge on
    key_is_unique: bool = True  # if not, the greatest `cursor` wins among the rows of a key
    cursor: str | None = None
    # The options that only one kind of target knows, if they were given, each with the columns that it names.
    target_options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    partition_by: tuple[PartitionField, ...] = ()  # empty if the job does not say
    compression: Compression | None = None
    # Tables of ours with the same columns that between them already hold the checked rows.
    staged_in: tuple[str, ...] = ()
    hiding: Hiding = field(default_factory=Hiding)
    comments: Comments = field(default_factory=Comments)
    key_plan: KeyPlan = field(default_factory=KeyPlan)
    key_is_filled: bool = False  # no staged key holds a NULL
    marker: str | None = None  # the column that is NULL in a live row
    stamps: tuple[str, ...] = ()  # the columns in which the staged rows have the `moment`
    moment: datetime | None = None  # the run's one time, if there are stamps
    spares_unchanged: bool = False  # a staged row that the table has already is not written
    # Afterwards the table's live rows are the source's, and its record has a `MirrorState`.
    is_mirrored: bool = False
    is_whole: bool = False  # such a load stages all the source's rows, so that any other row counts as deleted
    is_logged: bool = False  # such a load's rows come from a change log, and it scans no table
    existing_keys: int | None = None  # if it is known: how many of the staged and deleted keys the table must have
    has_hashes: bool = False  # such a load stages segments of the table's hash index
    # The columns that such a load begins to fill, empties or masks anew. They do not show whether a row is gone.
    migrated: tuple[str, ...] = ()
    estimated_rows: int | None = None  # of the source's table, by which a target may tune the load

    @property
    def name(self) -> str:
        return self.stored.name

    @property
    def creates(self) -> bool:
        return self.stored.columns is None

    @property
    def is_first_load(self) -> bool:
        return self.creates or self.stored.unclaimed

    @property
    def key_columns(self) -> tuple[TargetColumn, ...]:
        return tuple(column for column in self.columns if column.name in self.key)

    @property
    def deleted_columns(self) -> tuple[TargetColumn, ...]:
        """Those of the staged keys of deleted rows."""
        times = [column for column in self.columns if column.name == self.marker and self.mode.times_deletes]
        return *self.key_columns, *times

    @property
    def compared_columns(self) -> tuple[TargetColumn, ...]:
        """Those in which a difference makes a row a changed one."""
        return tuple(column for column in self.columns if column.name not in self.stamps)

    @property
    def stages_deleted_keys(self) -> bool:
        return self.mode.applies_deletes and not self.is_whole


@dataclass(frozen=True)
class PartTotals:
    """Of the segments of one part of a hash index."""

    part: int
    rows: int = 0
    digest: int = 0
    loads: int = 0  # how many have written to it


@dataclass(frozen=True)
class Changes:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0  # or marked as deleted


class RepeatedKey(Exception):
    """A merge has different rows for one key, and nothing says which is the newest."""

    def __init__(self, key: dict[str, object]) -> None:
        super().__init__()
        self.key = key


class Stage(ABC):
    """Rows on their way into one table. Nobody sees them before their transaction commits."""

    changes: Changes | None = None  # set when the table is published

    @abstractmethod
    def load(self, streams: Streams) -> Totals:
        """Take in the batches, and return the totals of what the target now holds, by its own account."""

    def load_deleted_keys(self, keys: Streams) -> Totals:
        """Likewise for the `deleted_columns` of the rows to delete or mark. Only if it `stages_deleted_keys`."""
        raise NotImplementedError

    def load_hashes(self, segments: Batches, replaced_parts: Sequence[int] | None) -> None:
        """Rows of `SEGMENT_COLUMNS`, to add to the table's index in place of these parts, or of all if that is None.

        Only if the plan `has_hashes`.
        """
        raise NotImplementedError

    @abstractmethod
    def prepare(self, record: Load, approve: Callable[[Reader], None] | None = None) -> None:
        """Make the last checks of the staged rows, and have the commit publish them with this record.

        The commit lets `approve` read the table as it is about to be, and stops if that raises.
        """


class Transaction(ABC):
    """Tables that are staged one by one and published together. Leaving without `commit` undoes everything."""

    # How many of its tables may be staged at once.
    concurrency: int = 1

    @abstractmethod
    def stage(self, write_plan: WritePlan) -> AbstractContextManager[Stage]:
        """If the block raises, or ends without `prepare`, its table is left out and may be staged again."""

    @abstractmethod
    def commit(self) -> None:
        """Make the prepared tables and their records visible, or raise `Conflict` if a record's number is taken.

        A database does this in one step. Tables of files are all approved first, and then published one by one.
        """

    def advance(self, checkpoint: Checkpoint) -> None:
        """Have `commit` store this too, even if no table is prepared. Only on a target that has `checkpoints`."""
        raise NotImplementedError

    def withdraw(self, names: Collection[str]) -> None:
        """Leave these tables out of the commit, if they are prepared."""
        raise NotImplementedError

    def can_commit_again(self) -> bool:
        """After `commit` has raised: whether the tables that it did not publish are still prepared."""
        return False

    def rehearse(self, names: Collection[str]) -> None:
        """After that: raise what a commit of only these tables would, and publish nothing."""
        raise NotImplementedError


class Target(ABC):
    """Creating one writes nothing. Any thread may call it. Methods raise `TargetError`, never a driver's exception."""

    remote: ClassVar[bool] = True
    capabilities: ClassVar[Capabilities] = Capabilities()
    # Between a follower's commits, unless the user says. A warehouse that is paid by the second can sleep meanwhile.
    follow_interval: ClassVar[timedelta] = timedelta(minutes=15)
    # How many tables may load at once.
    concurrency: int = 1
    endpoint: Endpoint

    @abstractmethod
    def __init__(self, endpoint: Endpoint, options: TargetOptions) -> None: ...

    @property
    def address(self) -> str:
        """Where the tables go, for reports. It holds no secret."""
        return str(self.endpoint)

    @property
    def names(self) -> TableNames:
        return TableNames()

    @property
    def run_log(self) -> RunLog | None:
        """Where it keeps the outcomes of runs, if anywhere."""
        return None

    @property
    def checkpoints(self) -> Checkpoints | None:
        """Where it keeps positions in change logs, if anywhere."""
        return None

    @abstractmethod
    def table_name(self, name: str, schema: str | None = None) -> str:
        """The name under which a table lands, and by which all the other methods know it.

        Raises `Refused` if the target would cut or could not hold it.
        """

    @abstractmethod
    def column_name(self, name: str) -> str: ...

    @abstractmethod
    def new_column(self, name: str, source: Type) -> TargetColumn:
        """The column to create for values of this type."""

    def existing_column(self, stored: TargetColumn, source: Type) -> TargetColumn:
        """An existing column, with the type in which values of `source` should travel to it."""
        return stored

    def widen(self, table: str, stored: TargetColumn, wider: TargetColumn) -> tuple[bool, str]:
        """Whether the target can make this change in place, and the SQL that makes it either way."""
        return False, ""

    def reads_back(self, column: TargetColumn, stored: TargetColumn) -> bool:
        """Whether `read` gives a value just as it was sent, tells it from any other, and costs no more than a load."""
        return False

    def checks(self, column: TargetColumn) -> list[Check]:
        """The target's limits on this column's values, beyond those of its `type`."""
        return []

    @abstractmethod
    def inspect(self, names: Sequence[str]) -> list[TargetTable]:
        """For each name, in order, in a number of round trips that does not grow with them."""

    @abstractmethod
    def site(self, tables: Sequence[TargetTable]) -> Site:
        """Where these tables are written, for the source to check that it reads none of them."""

    @abstractmethod
    def require_loadable(self, write_plan: WritePlan) -> None:
        """Raises `Refused` or `UsageError` if it cannot be done, whichever tables are loaded with it. Pure."""

    @abstractmethod
    def statements(self, write_plans: Sequence[WritePlan]) -> list[list[str]]:
        """For each table, what their transaction will run, or do in words. Pure.

        Raises `Refused` if they cannot be loaded together.
        """

    @abstractmethod
    def transaction(self, names: Sequence[str]) -> AbstractContextManager[Transaction]:
        """For these tables. It takes at most one connection, on which it also answers a `read` of them."""

    @abstractmethod
    def read(self, name: str, columns: Sequence[Column], since: tuple[Column, str] | None = None) -> Batches:
        """A stored table's columns, each as its `type`, in bounded batches. Not while this thread holds a stage.

        `since` is a column and a value's text: the target may leave out rows where the column is less or NULL.
        """

    def read_live(self, write_plan: WritePlan, keys: Batches, columns: Sequence[Column]) -> Batches:
        """Likewise the live rows that have these values in the plan's `key_columns`. Only if it `changes_rows`."""
        raise NotImplementedError

    def intact(self, tables: Sequence[TargetTable], at_a_glance: bool = False) -> set[str]:
        """The names of those mirrored tables that nobody is seen to have changed since their last load.

        A glance scans no table, and sees less.
        """
        return set()

    def hash_totals(self, table: TargetTable) -> list[PartTotals]:
        """Of its hash index. Called only on a target that `changes_rows`."""
        raise NotImplementedError

    def read_hashes(self, table: TargetTable, parts: Sequence[int]) -> Batches:
        """The segments of these parts of its index, as rows of `SEGMENT_COLUMNS`. Likewise."""
        raise NotImplementedError

    def drop(self, names: Sequence[str]) -> None:
        """Drop tables of our own, if they exist. Called only on a target that `has_side_tables`."""
        raise NotImplementedError

    def loaded_before(self, schema: str, prefix: str, moment: datetime) -> list[str]:
        """The schema's tables whose names start with `prefix`, and that have had no load since. Likewise."""
        raise NotImplementedError

    def cancel(self) -> None:
        """Make the statements now running fail soon. Called from another thread."""
        return

    def close(self) -> None:
        return
