"""The SQLite source: reads with the declared types, and profiles the values once one of them does not fit."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tableferry.connect.endpoint import Endpoint
from tableferry.decode.runtime.workload import Workload
from tableferry.decode.sqlite.decoder import LOOP, DamagedPage, PageScan, RowFormat
from tableferry.errors import Misfit, SourceError, UsageError
from tableferry.model.schema import BINARY, NUMBERS, TEXT, TIMESTAMPS, Column, Kind, Table
from tableferry.sources.base import Entry, Retype, Selection, SourceOptions
from tableferry.sources.cancellation import Cancellations
from tableferry.sources.sqlite import catalog, chunks, library, queries
from tableferry.sources.sqlite.catalog import TableDetail, detail_of, storage_of
from tableferry.sources.sqlite.definitions import Definition, definitions_in, revision_of
from tableferry.sources.sqlite.driver import execute, size_of, value_of
from tableferry.sources.sqlite.failures import explained
from tableferry.sources.sqlite.readers import Reader, check_order, plain_reader, tuned_reader
from tableferry.sources.sqlite.snapshot import Snapshot
from tableferry.sources.sqlite.statements import Statements
from tableferry.sources.sqlite.types import Ladder, note_on, type_without_values

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches

_SAMPLE_ROWS = 200
_VALUES_WORTH_A_WARNING = 1_000_000  # that the plain reader is slow
_LONG_ROW_BYTES = 1 << 20  # a query on such rows is not split, since each stream would hold several
_BYTES_PER_VALUE = 8  # to guess the size of a view or a query from that of its database


class SQLiteSource(Statements):
    def __init__(self, endpoint: Endpoint, options: SourceOptions) -> None:
        self._name = str(endpoint)
        with explained(self._name):
            self._snapshot = Snapshot(endpoint, options)
        place = self._snapshot.path or f":memory:?instance={self._snapshot.instance}"
        self.identity = f"sqlite:///{place}"
        self._cancellations = Cancellations()
        self._workload = Workload()
        self._profiling = threading.Lock()
        self._profiles: dict[Selection, Table] = {}

    def schemas(self) -> list[str]:
        with self._connection() as connection:
            names = [name for _, name, _ in execute(connection, "PRAGMA database_list") if name != "temp"]
        return names + self._snapshot.out_of_reach

    def catalog(self, schema: str | None = None) -> list[Entry]:
        if schema is not None and schema.lower() in map(str.lower, self._snapshot.out_of_reach):
            raise UsageError(
                f"The attached database {schema!r} can be read only through a connection that any thread may use. "
                "Open it with check_same_thread=False."
            )
        with self._connection() as connection:
            return catalog.entries(connection, schema)

    def describe(self, entries: Sequence[Entry]) -> list[Table]:
        with self._connection() as connection:
            schemas = {schema: definitions_in(connection, schema) for schema in {entry.schema for entry in entries}}
            # A last column that is dropped and added again leaves its table's definition as it was.
            versions = {
                schema: str(execute(connection, f"PRAGMA {self.quote(schema or 'main')}.schema_version").fetchone()[0])
                for schema in schemas
            }
        tables = [
            replace(self._describe(entry, schemas[entry.schema]), schema_revision=versions[entry.schema])
            for entry in entries
        ]
        self._workload.add(sum(table.estimated_values for table in tables))
        return tables

    def describe_query(self, query: str, name: str) -> Table:
        query = query.rstrip("; \t\r\n")
        with self._connection(name) as connection:
            table = catalog.describe_query(connection, query, name)
        if self.parallelism() > 1 and (scanned := self._scanned_by(query)):
            return replace(table, detail=TableDetail(scanned=scanned), estimated_bytes=scanned.estimated_bytes)
        return table

    def for_hashing(self, column: Column) -> Column:
        """As binary, the one type that no value can change."""
        return replace(column, type=BINARY, detail=replace(detail_of(column), hint=BINARY, is_hashed=True))

    def finalize_types(self, selection: Selection, as_text: Collection[str] = (), thorough: bool = False) -> Table:
        self._require_computable(selection.table)
        columns = tuple(
            replace(column, type=TEXT, detail=replace(detail_of(column), hint=TEXT))
            if column.name in as_text and not detail_of(column).is_hashed
            else column
            for column in selection.table.columns
        )
        selection = Selection(replace(selection.table, columns=columns), selection.where)
        if thorough:
            return self._profile(selection)
        # A few rows suggest a type where the declaration gives none. The read checks it like any other.
        undeclared = [column for column in columns if detail_of(column).hint is None]
        ladders = self._climb(selection, undeclared, _SAMPLE_ROWS)
        ladders |= self._climb(selection, [column for column in undeclared if not ladders[column.name].has_values])
        return _with_types(selection.table, ladders)

    def may_respell(self, column: Column) -> bool:
        """A time has many spellings, a column with no type keeps 1 apart from '1', and any keeps 'a' from x'61'."""
        declared = type_without_values(column.declared).kind
        is_loose = not column.declared or declared in (Kind.DATE, Kind.TIME, *TIMESTAMPS)
        return column.type.kind is Kind.BINARY or (is_loose and column.type.kind not in NUMBERS)

    def parallelism(self) -> int:
        return self._snapshot.size

    def split(self, selection: Selection, count: int) -> list[str]:
        table = storage_of(selection.table).scanned or selection.table
        rowid = storage_of(table).rowid
        if count < 2 or not table.estimated_rows:
            return []
        if rowid is None:
            return chunks.by_key(self, table, count)
        with self._connection(table.name) as connection:
            pages = self._snapshot.pages(connection)
            ends = chunks.ends_in_tree(pages, table, count) if pages else []
        return chunks.by_rowid(self, table, rowid, count, ends)

    def read(self, selection: Selection) -> Batches:
        try:
            with self._reader(selection) as reader:
                yield from reader.batches(selection.table.columns)
        except Misfit:
            table = self._profile(Selection(selection.table, selection.where))
            if table.columns == selection.table.columns:  # a query that gives other values each time
                raise
            raise Retype(table) from None

    def cancel(self) -> None:
        self._cancellations.cancel()
        self._snapshot.interrupt()

    def close(self) -> None:
        self._cancellations.cancel()
        self._snapshot.close()

    def rows(self, statement: str) -> list[Sequence[Any]]:
        with self._connection() as connection:
            return execute(connection, statement).fetchall()

    def _describe(self, entry: Entry, schema: Mapping[str, Definition]) -> Table:
        if (definition := schema.get(entry.name)) is None:
            raise SourceError(f"There is no table {entry.name!r} in {self._name}.")
        was_cancelled = self._cancellations.watch()
        try:
            with self._connection(entry.name) as connection:
                table = catalog.describe(connection, entry.schema, definition)
                rows = self._estimate_rows(connection, table)
                size = rows * self._row_bytes(connection, table) if rows else 0
        except SourceError as error:
            if error.transient or was_cancelled():
                raise
            return Table(entry.name, (), entry.schema, unreadable=str(error), detail=TableDetail())
        return replace(table, estimated_rows=rows, estimated_bytes=size, revision=revision_of(definition, schema))

    def _scanned_by(self, query: str) -> Table | None:
        """The table at whose rowids the query can be split."""
        with self._connection() as connection:
            schema = definitions_in(connection, None)
        tables = [self._describe(Entry(each.name), schema) for each in queries.candidates(query, schema)]
        if any(table.estimated_bytes > _LONG_ROW_BYTES * (table.estimated_rows or 0) for table in tables):
            return None
        with self._connection() as connection:
            for table in tables:
                if (rowid := storage_of(table).rowid) and queries.is_split_by(connection, query, table.name, rowid):
                    return table
        return None

    def _require_computable(self, table: Table) -> None:
        """Here and not in `describe`, since the table's other columns can be copied."""
        for column in (column for column in table.columns if not detail_of(column).is_stored):
            with self._connection(table.name) as connection:
                try:
                    execute(connection, f"EXPLAIN {self.select(Selection(table), [self.expression(column)])}").close()
                except sqlite3.OperationalError as error:
                    raise SourceError(
                        f"Cannot compute the generated column {column.name!r} of {table.name!r}: {error}. Leave it out "
                        "with --exclude-columns, or in Python pass a connection (check_same_thread=False) that can."
                    ) from None

    @contextlib.contextmanager
    def _connection(self, table: str | None = None) -> Iterator[sqlite3.Connection]:
        with explained(self._name, table), self._snapshot.connection() as connection:
            yield connection

    @contextlib.contextmanager
    def _reader(self, selection: Selection, limit: int | None = None) -> Iterator[Reader]:
        table, statement = selection.table, self.select(selection)
        was_cancelled = self._cancellations.watch()

        def check() -> None:
            if was_cancelled():
                raise SourceError(f"The read of {table.name!r} was stopped.")

        with self._connection(table.name) as connection, contextlib.ExitStack() as stack:
            handle = library.handle_of(connection)
            if limit is not None:
                yield stack.enter_context(plain_reader(connection, f"{statement} LIMIT {limit}"))
            elif handle is None or not self._workload.repays(LOOP, lambda: self._values_in(connection, table)):
                if handle is None and self._values_in(connection, table) >= _VALUES_WORTH_A_WARNING:
                    library.warn_of_slow_reads()
                yield stack.enter_context(plain_reader(connection, statement))
            else:
                # The driver refuses what the C interface lets pass: a second statement, or an unbound parameter.
                execute(connection, f"EXPLAIN {statement}").close()
                scan, row_format = self._page_scan(connection, selection), _row_format(selection)
                if scan and row_format:
                    scan = replace(scan, row_format=row_format)
                    statement = self.search(selection, f"{storage_of(table).rowid} = ?")
                elif scan and selection.chunk:
                    check_order(handle, scan, check)
                    statement = self.search(selection, selection.chunk)
                pages = scan if row_format else None
                yield stack.enter_context(tuned_reader(handle, statement, len(table.columns), pages, check))

    def _values_in(self, connection: sqlite3.Connection, table: Table) -> int:
        if table.estimated_rows is None:
            return size_of(connection) // _BYTES_PER_VALUE
        return table.estimated_rows * len(table.columns)

    def _page_scan(self, connection: sqlite3.Connection, selection: Selection) -> PageScan | None:
        """The leaves of the selection's chunk, with no column. None where only SQLite can find them."""
        storage = storage_of(storage_of(selection.table).scanned or selection.table)
        rowids = chunks.rowids_in(selection.chunk)
        if storage.rowid is None or rowids is None or (pages := self._snapshot.pages(connection)) is None:
            return None
        leaves = pages.leaves(storage.root_page, rowids)
        return PageScan(RowFormat((), (), 0), pages.page_size, pages.usable_size, rowids, leaves)

    def _estimate_rows(self, connection: sqlite3.Connection, table: Table) -> int | None:
        storage = storage_of(table)
        if not storage.root_page:
            return None
        if storage.rowid and (pages := self._snapshot.pages(connection)):
            with contextlib.suppress(DamagedPage):  # SQLite has the last word on that
                return pages.estimate_rows(storage.root_page)
        return int(value_of(connection, f"SELECT count(*) FROM {self.relation(table)}"))

    def _row_bytes(self, connection: sqlite3.Connection, table: Table) -> int:
        """Roughly, from the first rows. Not from a computed column, which may fail and may not be wanted."""
        names = [self.quote(column.name) for column in table.columns if detail_of(column).is_stored]
        lengths = ", ".join(f'length({name}) AS " "' for name in names)  # unnamed, as in `expression`
        sample = (
            execute(connection, f"SELECT {lengths} FROM {self.relation(table)} LIMIT 8").fetchall() if names else []
        )
        return sum(length or 0 for row in sample for length in row) // max(len(sample), 1)

    def _profile(self, selection: Selection) -> Table:
        with self._profiling:  # each chunk of a table may ask
            if selection not in self._profiles:
                self._profiles[selection] = _with_types(
                    selection.table, self._climb(selection, selection.table.columns)
                )
            return self._profiles[selection]

    def _climb(self, selection: Selection, columns: Sequence[Column], limit: int | None = None) -> dict[str, Ladder]:
        """For each of the columns, a ladder that has come to rest on the selection's values."""
        ladders = [Ladder(detail_of(column).hint) for column in columns]
        selection = replace(selection, table=replace(selection.table, columns=tuple(columns)))
        changes = -1
        while ladders and changes != (changes := sum(ladder.changes for ladder in ladders)):
            with self._reader(selection, limit) as reader:
                reader.show_values(columns, ladders)
        return {column.name: ladder for column, ladder in zip(columns, ladders, strict=True)}


def _row_format(selection: Selection) -> RowFormat | None:
    """None where the rows need SQLite to choose or compute them."""
    details = [detail_of(column) for column in selection.table.columns]
    if selection.table.query or selection.where or selection.since or not all(each.is_stored for each in details):
        return None
    return RowFormat(
        [detail.field for detail in details],
        [detail.has_real_affinity for detail in details],
        max((d.field + 1 for d in details if d.has_default and d.field is not None), default=0),
    )


def _with_types(table: Table, ladders: dict[str, Ladder]) -> Table:
    """The table with the ladders' types, and with notes on them in place of those on its former types."""
    columns, notes = [], list(table.notes)
    for column in table.columns:
        if ladder := ladders.get(column.name):
            hint = detail_of(column).hint
            notes = [note for note in notes if note != note_on(column)]
            column = replace(
                column, type=ladder.type if ladder.has_values else hint or type_without_values(column.declared)
            )
            # Neither an expression in a query nor text that the user asked for is news.
            is_expected = column.type == hint or (table.query is not None and hint is None)
            if not is_expected and (note := note_on(column)):
                notes.append(note)
        columns.append(column)
    return replace(table, columns=tuple(columns), notes=tuple(notes))
