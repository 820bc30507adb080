"""DuckDB, the embedded target."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from datetime import timedelta
from functools import lru_cache
from itertools import chain, groupby, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import duckdb
import pyarrow as pa

from tableferry.connect import duck
from tableferry.connect.endpoint import Endpoint
from tableferry.errors import Refused, TargetError
from tableferry.model.checkpoints import Checkpoint
from tableferry.model.schema import TEXTS, Column, Kind, arrow_schema
from tableferry.model.table_names import TableNames
from tableferry.rows import intervals
from tableferry.support.streams import merged
from tableferry.targets.base import TargetColumn, TargetOptions, TargetTable, Transaction, WritePlan
from tableferry.targets.checkpoints import Checkpoints
from tableferry.targets.duckdb import attachments, deletes, key_ranges
from tableferry.targets.duckdb.dialect import INCOMING, DuckDBDialect, stored_column
from tableferry.targets.duckdb.file import Tuner, has_long_texts, open_target, remove_if_unused
from tableferry.targets.sql import Session, SqlTarget
from tableferry.targets.sql.checkpoints import SqlCheckpoints
from tableferry.targets.sql.identity import identity_of_comments

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches
    from tableferry.targets.base import Streams

_LONG_ROW_BYTES = 4096
_FOREIGN_KEY_LIMITS = (
    "Nothing was published. Check that the job loads every row that is referred to. Also, DuckDB cannot delete a row "
    "that was referred to when the transaction began, change an indexed column of such a row, or insert rows of one "
    "table that refer to each other. For such loads, create the table without the foreign key."
)
_KEEP_ORDER = "RESET SESSION preserve_insertion_order"
_ANY_ORDER = "SET SESSION preserve_insertion_order = false"


class DuckDBSession(Session):
    def __init__(self, connection: duckdb.DuckDBPyConnection, dialect: DuckDBDialect, tuner: Tuner | None) -> None:
        self._connection = connection
        self._tuner = tuner
        self._dialect = dialect
        self._loaded_bytes = 0  # since the last commit
        self._bytes_in: dict[str, int] = {}  # by table, of its last load
        self._expected_rows: dict[str, int | None] = {}  # by table, of its next load
        self._until_the_end = ExitStack()  # of the transaction
        self._order = _KEEP_ORDER
        # Each table's record is inserted by the same statement, which is slow to parse.
        self._parse = lru_cache(maxsize=8)(connection.extract_statements)

    def run(self, statement: str, parameters: Sequence[object] = ()) -> int:
        try:
            result = self.rows(statement, parameters)
        except TargetError as error:
            # Another run's record was committed after our transaction began. A new one will see it.
            error.transient |= ", load_number: " in str(error)
            raise
        return int(result[0][0]) if result else 0

    def rows(self, statement: str, parameters: Sequence[object] = ()) -> list[Sequence[Any]]:
        with _errors(self._tuner):
            (query,) = self._parse(statement) if parameters else [statement]
            return list(self._connection.execute(query, parameters).fetchall())

    def key_ranges(self, write_plan: WritePlan, staged: str, rows: int) -> list[str]:
        size = self._bytes_in.get(staged, 0)
        return key_ranges.find(
            self, self._dialect, write_plan, staged, rows, size if size > _LONG_ROW_BYTES * rows else 0
        )

    def expect_rows(self, table: str, estimated_rows: int | None) -> None:
        self._expected_rows[table] = estimated_rows

    def make_room_to_write(self, write_plan: WritePlan, deleted: Sequence[str], keys: int | None) -> None:
        if self._tuner and (needed := deletes.needed_bytes(self, self._dialect, write_plan, deleted, keys)):
            with _errors():
                self._until_the_end.enter_context(self._tuner.deleting(needed))

    def commit(self) -> None:
        loaded, self._loaded_bytes = self._loaded_bytes, 0
        with (
            _errors(self._tuner),
            self._until_the_end,
            self._tuner.committing(loaded) if self._tuner else nullcontext(),
        ):
            super().commit()

    def rollback(self) -> None:
        # A failed commit has ended the transaction already.
        with _errors(), self._until_the_end, suppress(duckdb.TransactionException):
            self._connection.rollback()

    def tables(self, names: Sequence[str]) -> tuple[set[str], dict[str, TargetTable]]:
        table_names, database = self._dialect.names, self._dialect.database
        schemas = list(table_names.by_schema(names))
        rows = self.rows(
            "SELECT schema_name, table_name, column_name, data_type, is_nullable, column_default IS NOT NULL, "
            f"is_generated FROM duckdb_columns() WHERE {attachments.IN_SCHEMAS} "
            "ORDER BY schema_name, table_name, column_index",
            [database, schemas],
        )
        asked = {self._key(name): name for name in names}
        stored = {}
        for (schema, table), columns in groupby(rows, key=lambda row: row[:2]):
            if (name := asked.get(_ascii_lower(schema, table))) is not None:
                spelled = table_names.beside(name, table)
                stored[_ascii_lower(schema, table)] = TargetTable(
                    spelled, tuple(stored_column(*column[2:]) for column in columns)
                )
        found = {name: stored[self._key(name)] for name in names if self._key(name) in stored}
        listed = self.rows("SELECT schema_name FROM duckdb_schemas() WHERE database_name = ?", [database])
        existing = {_ascii_lower(schema) for (schema,) in listed}
        attached = attachments.attached(self.rows, database, table_names, found)
        return {schema for schema in schemas if _ascii_lower(schema) in existing}, attached

    def identities(self, names: Sequence[str]) -> dict[str, str]:
        """Our marks on them: an oid lasts only while the file is open."""
        rows = self.rows(
            "SELECT t.schema_name, t.table_name, coalesce(t.comment, ''), "
            "list((c.column_name, coalesce(c.comment, '')) ORDER BY c.column_index), coalesce(any_value(k.checks), []) "
            f"FROM (FROM duckdb_tables() WHERE {attachments.IN_SCHEMAS}) t "
            "LEFT JOIN (SELECT database_oid, table_oid, list(expression) AS checks FROM duckdb_constraints() "
            "WHERE constraint_type = 'CHECK' GROUP BY ALL) k USING (database_oid, table_oid) "
            "JOIN duckdb_columns() c USING (database_oid, table_oid) GROUP BY 1, 2, 3",
            [self._dialect.database, list(self._dialect.names.by_schema(names))],
        )
        found = {_ascii_lower(schema, table): identity_of_comments(*comments) for schema, table, *comments in rows}
        return {name: found[self._key(name)] for name in names if self._key(name) in found}

    def _key(self, name: str) -> tuple[bytes, ...]:
        return _ascii_lower(*self._dialect.names.split(name))

    def load(self, table: str, columns: Sequence[TargetColumn], streams: Streams) -> None:
        self._bytes_in[table] = 0
        with closing(merged(streams)) as batches, _errors(self._tuner):
            first = list(islice(batches, 1))
            if self._tuner and any(map(has_long_texts, first)):
                self._until_the_end.enter_context(self._tuner.storing_long_texts())
            order, insert = self._choose_insert(table, columns, len(streams), first)
            if order != self._order:
                self._connection.execute(order)
                self._order = order
            incoming = (_with_parts(batch, columns) for batch in self._watched(table, first, batches))
            layout = _with_parts(pa.RecordBatch.from_pylist([], arrow_schema(columns)), columns).schema
            with duck.reading(self._connection, INCOMING, layout, incoming):
                self._connection.execute(insert)
        if self._loaded_bytes > duck.SCAN_BYTES:
            pa.default_memory_pool().release_unused()  # what held the batches, of which DuckDB can make no use

    def _choose_insert(
        self, table: str, columns: Sequence[TargetColumn], streams: int, first: Sequence[pa.RecordBatch]
    ) -> tuple[str, str]:
        """The setting and the statement with which DuckDB copies the fewest rows a second time.

        A thread that fills no row group of its own copies its rows at the end, when wide ones are already on disk.
        Keeping an order on several threads costs a copy too, and several streams have none to keep.
        """
        row_bytes = max((batch.nbytes // max(batch.num_rows, 1) for batch in first), default=0)
        rows = self._expected_rows.pop(table, None) or 0
        if rows * row_bytes > duck.SCAN_BYTES:
            ((threads,),) = self.rows("SELECT current_setting('threads')")
            if rows < threads * duck.ROW_GROUP_ROWS:
                return _KEEP_ORDER, self._dialect.load_on_one_thread(table, columns)
        (insert,) = self._dialect.describe_load(table, columns)
        return _KEEP_ORDER if streams == 1 or row_bytes > _LONG_ROW_BYTES else _ANY_ORDER, insert

    def load_segments(self, table: str, columns: Sequence[TargetColumn], segments: Batches) -> None:
        """Without the tuning for long texts, which would hold for the user's rows too."""
        with _errors(self._tuner), duck.reading(self._connection, INCOMING, arrow_schema(columns), segments):
            self.run_all(self._dialect.describe_load(table, columns))

    def _watched(self, table: str, first: list[pa.RecordBatch], rest: Iterator[pa.RecordBatch]) -> Batches:
        batches = chain((first.pop() for _ in range(len(first))), rest)
        for batch in self._tuner.watching(table, batches) if self._tuner else batches:
            size = batch.nbytes
            self._loaded_bytes += size
            self._bytes_in[table] += size
            yield batch

    def read(self, statement: str, columns: Sequence[Column]) -> Batches:
        with _errors(self._tuner):
            yield from duck.batches(self._connection, statement, arrow_schema(columns))

    def cancel(self) -> None:
        with _errors():
            self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()


class _CheckpointsOfNoFile(SqlCheckpoints):
    def read(self) -> list[Checkpoint]:
        """Looking would make the file."""
        return []


class DuckDBTarget(SqlTarget):
    remote = False
    follow_interval = timedelta(seconds=1)
    dialect: DuckDBDialect

    def __init__(self, endpoint: Endpoint, options: TargetOptions) -> None:
        super().__init__(endpoint, options)
        self.concurrency = min(self.concurrency, options.workers)
        self._open_lock = threading.Lock()
        self._tuner: Tuner | None = None  # only where the settings are ours to change
        given = endpoint.opener() if endpoint.opener else endpoint.borrowed
        self._database = cast("duckdb.DuckDBPyConnection | None", given)
        self._has_made_file = False
        self._new_folders: list[Path] = []
        names = TableNames(options.schema or "main", options.spans_schemas)
        if endpoint.path is not None and not endpoint.path.exists():
            # The file is made by the first load, so that a refusal or a plan leaves none.
            self.dialect = DuckDBDialect(names, duck.database_name(endpoint.path))
            self._new_folders = [folder for folder in endpoint.path.parents if not folder.exists()]
        else:
            with _errors():
                self.dialect = DuckDBDialect(names, self._open().sql("SELECT current_database()").fetchall()[0][0])

    def connect(self) -> Session:
        # A cursor is a connection of its own, so a caller's transaction and settings are never touched.
        with _errors():
            return DuckDBSession(self._open().cursor(), self.dialect, self._tuner)

    @property
    def checkpoints(self) -> Checkpoints | None:
        if self._database is None:
            return _CheckpointsOfNoFile(self.dialect, self.sessions, self.set_up)
        return super().checkpoints

    def inspect(self, names: Sequence[str]) -> list[TargetTable]:
        if self._database is None:
            for schema in self.names.by_schema(names):
                self.note_missing(schema, has_schema=schema == "main", has_loads=False, has_hashes=False)
            return [TargetTable(name) for name in names]
        return super().inspect(names)

    def require_loadable(self, write_plan: WritePlan) -> None:
        attachments.require_replaceable(write_plan)
        super().require_loadable(write_plan)

    @contextmanager
    def transaction(self, names: Sequence[str]) -> Iterator[Transaction]:
        try:
            with super().transaction(names) as transaction:
                yield transaction
        finally:
            if self._tuner is not None:
                self._tuner.restore_compression()

    def reads_back(self, column: TargetColumn, stored: TargetColumn) -> bool:
        return column.travels_as(stored)

    def make_room(self, write_plan: WritePlan) -> None:
        groups = [] if write_plan.creates or self._tuner is None else self._long_groups(write_plan.name)
        # A load works on two sets of whole rows at once, unless it only fills a new table or is told what has changed.
        only_fills = write_plan.creates and write_plan.key_is_unique
        sets = 1 if only_fills or write_plan.is_logged else 2
        width = sets * max(len(write_plan.columns), len(write_plan.stored.columns or ()))
        table = self.dialect.table(write_plan.name)
        with _errors():
            self._open()
            if tuner := self._tuner:
                tuner.fit_columns(table, width, only_fills=only_fills)
                tuner.fit_rows(table, max((group.vector_bytes for group in groups), default=0), are_stored=True)
                if not (only_fills or key_ranges.can_cut(write_plan)):
                    tuner.fit_whole_vectors()

    def read(self, name: str, columns: Sequence[Column], since: tuple[Column, str] | None = None) -> Batches:
        has_strings = any(column.type.kind in (*TEXTS, Kind.BINARY) for column in columns)
        groups = self._long_groups(name) if has_strings else []
        self._fit_reading(name, len(columns), max((group.stretch_bytes for group in groups), default=0))
        if not groups:
            yield from super().read(name, columns, since)
            return
        select = f"SELECT {', '.join(map(self.dialect.readable, columns))} FROM {self.dialect.table(name)}"
        with self.session_to_read(name) as session:
            session.begin([])  # so that all the stretches are of one moment
            try:
                for start, end in pairwise([0, *duck.cuts(groups), sys.maxsize]):
                    yield from session.read(f"{select} WHERE rowid >= {start} AND rowid < {end}", columns)
            finally:
                session.rollback()

    def _fit_reading(self, name: str, columns: int, stretch_bytes: int) -> None:
        with _errors():
            self._open()
            if self._tuner is not None:
                self._tuner.fit_columns(self.dialect.table(name), columns, only_fills=False)
                self._tuner.fit_rows(self.dialect.table(name), stretch_bytes)
                if stretch_bytes > duck.SCAN_BYTES:
                    self._tuner.fit_whole_vectors()

    def _long_groups(self, name: str) -> list[duck.LongGroup]:
        with _errors(), self._open().cursor() as cursor:
            table = self.dialect.table(name)
            with suppress(duckdb.CatalogException):  # a view has no row ids, and a column can hide them
                if "rowid" not in map(str.lower, cursor.sql(f"FROM {table}").columns):
                    return duck.long_groups(cursor, table)
        return []

    def close(self) -> None:
        super().close()
        if self._database is None or self.endpoint.borrowed is not None:
            return
        # What is committed stays so, and an error here would hide the one that broke the database.
        with suppress(duckdb.Error), closing(self._database) as database:
            if self._has_made_file and self.endpoint.path is not None:
                remove_if_unused(self.endpoint.path, database)
        self._database = None
        with suppress(OSError):  # they go only if they are empty
            for folder in self._new_folders:
                folder.rmdir()

    def _open(self) -> duckdb.DuckDBPyConnection:
        with self._open_lock:
            if self._database is None:
                assert self.endpoint.path is not None
                self._database, self._has_made_file = open_target(
                    self.endpoint.path, self.endpoint.parameters, self.options.read_only, self.options.workers
                )
                self._tuner = Tuner(self._database, self.endpoint.path, self.options.workers, self.endpoint.parameters)
            database: duckdb.DuckDBPyConnection = self._database
            return database


def _with_parts(batch: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    for index, column in enumerate(columns):
        if column.type.kind is Kind.INTERVAL:
            parts = pa.StructArray.from_arrays(intervals.split(batch[index]), intervals.Parts._fields)
            batch = batch.set_column(index, column.name, parts)
    return batch


def _ascii_lower(*names: str) -> tuple[bytes, ...]:
    """DuckDB ignores the case of ASCII letters only."""
    return tuple(name.encode().lower() for name in names)


@contextmanager
def _errors(tuner: Tuner | None = None) -> Iterator[None]:
    try:
        with duck.errors(TargetError, allow_more=tuner.allow_more_next_time if tuner else None):
            yield
    except TargetError as error:
        if "Violates foreign key constraint" not in str(error):
            raise
        raise Refused(f"{str(error).partition('. If this')[0].rstrip('.')}. {_FOREIGN_KEY_LIMITS}") from None
