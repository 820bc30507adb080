"""One read-only transaction on a DuckDB database, read through Arrow."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, cast

import duckdb
import pyarrow as pa

from tableferry.connect import duck
from tableferry.connect.endpoint import Endpoint
from tableferry.connect.sites import Site
from tableferry.errors import Misfit, SourceError
from tableferry.model.schema import TEXT, TIMESTAMPS, Column, Kind, Table, Type, arrow_schema
from tableferry.rows.batches import Batches, evened
from tableferry.rows.ranges import retyped
from tableferry.sources.base import Entry, Selection, SourceOptions
from tableferry.sources.cancellation import Cancellations
from tableferry.sources.duckdb import catalog, columns, lineage
from tableferry.sources.sql import SqlSource
from tableferry.support.work_folders import temporary_folder

_THREADS = 2
# DuckDB fills all that it is given with blocks that it has read, and a plain scan of a table needs little.
_SCAN_LIMIT_BYTES = 140_000_000
_HERE = "database_name = current_database()"
_PLACE = f"SELECT database_name, path, current_schema(), readonly FROM duckdb_databases() WHERE {_HERE}"
_ENTRIES = f"""
SELECT schema_name, table_name, false FROM duckdb_tables() WHERE {_HERE}
UNION ALL SELECT schema_name, view_name, true FROM duckdb_views() WHERE {_HERE} AND NOT internal ORDER BY 2"""


class DuckDBSource(SqlSource):
    def __init__(self, endpoint: Endpoint, options: SourceOptions) -> None:
        self._name = str(endpoint)
        self._lock = threading.Lock()  # a second statement would end the result that is being read
        self._cancellations = Cancellations()
        self._is_spoiled = False
        is_ours = endpoint.borrowed is None and endpoint.opener is None
        self._may_raise_limit = is_ours and not duck.sets_limit(endpoint.parameters)
        self._limit = _SCAN_LIMIT_BYTES if options.tables_only else duck.memory_bytes(_THREADS)
        if endpoint.kind == "duckdb" and endpoint.path is not None and not endpoint.path.is_file():
            raise SourceError(f"There is no file {endpoint}. Check the path.")
        with failing_as(f"open {endpoint}"), ExitStack() as resources:
            self._connection = self._connect(endpoint, resources)
            in_memory = not is_ours and self._connection.execute(lineage.IN_MEMORY).fetchall()
            self._instance = lineage.mark(self._connection) if in_memory else None
            self._begin()
            ((self._database, path, self._schema, is_read_only),) = self._connection.execute(_PLACE).fetchall()
            self._resources = resources.pop_all()
        self._has_no_writers = is_read_only or (is_ours and path is None)
        place = path or f"{self._database}?instance={self._instance}"
        self.identity = f"duckdb:///{Path(place).resolve() if Path(place).is_file() else place}"

    def schemas(self) -> list[str]:
        return sorted({owner for owner, _, _ in self.rows(_ENTRIES)})

    def catalog(self, schema: str | None = None) -> list[Entry]:
        wanted = (schema or self._schema).casefold()
        return [Entry(name, owner, view) for owner, name, view in self.rows(_ENTRIES) if owner.casefold() == wanted]

    def describe(self, entries: Sequence[Entry]) -> list[Table]:
        found = catalog.tables(self.rows)
        places = [(entry.schema or self._schema, entry.name) for entry in entries]
        tables = [
            found.get((owner, name))
            or Table(name, (), owner, unreadable=f"{self._name} has no table {owner}.{name}. Check the name.")
            for owner, name in places
        ]
        return [self._examined(table) for table in tables]

    def describe_query(self, query: str, name: str) -> Table:
        table = Table(name, (), query=query)
        return replace(table, columns=self._results(table), revision=self._definitions.revision(None, name, query))

    def overlap(self, tables: Sequence[Table], site: Site) -> tuple[Table, str] | None:
        databases = lineage.databases_at(site, self.rows, self._instance)
        written: dict[tuple[str, ...], str] = {
            (db, *map(str.lower, site.names.split(name))): name for db in databases for name in site.tables
        }
        for table in tables:
            if table.estimated_rows is not None:
                read = [[self._database, table.schema or "", table.name]]
            elif name := site.holder(
                lineage.files_named(self._definitions.beneath(table.schema, table.name, table.query))
            ):
                return table, name
            else:
                read = lineage.scanned(self.rows, self.relation(table)) if written else []
            for database, *names in read:
                if name := written.get((database, *map(str.lower, names))):
                    return table, name
        return None

    def for_hashing(self, column: Column) -> Column:
        return replace(column, type=TEXT) if column.type.kind is Kind.INTERVAL else column

    def verbatim(self, column: Column, target: Column) -> Column | None:
        # Except for timestamps, the text's form depends on the declared type.
        is_alike = target.declared == column.declared or column.type.kind in TIMESTAMPS
        as_text = replace(column, type=Type(Kind.TEXT, verbatim=column.type))
        return as_text if target.dialect == "DuckDB" and is_alike else None

    def finalize_types(self, selection: Selection, as_text: Collection[str] = (), thorough: bool = False) -> Table:
        table = selection.table
        if self._may_raise_limit:
            with self._using(f"query {self._name}"):
                duck.fit_columns(self._connection, len(table.columns), _THREADS, self._limit)
        table = retyped(
            table, {c.name: TEXT for c in table.columns if c.name in as_text and columns.can_outgrow_its_type(c)}
        )
        tests = {c.name: test for c in table.columns if (test := columns.needs_text(c, self.quote(c.name)))}
        if not tests:
            return table
        (found,) = self.rows(self.select(selection, [f"bool_or({condition})" for condition, _ in tests.values()]))
        reasons = {name: reason for (name, (_, reason)), holds in zip(tests.items(), found, strict=True) if holds}
        notes = [f"Column {name!r} is copied as exact text: {reason}." for name, reason in reasons.items()]
        return retyped(table, dict.fromkeys(reasons, TEXT), notes)

    def read(self, selection: Selection) -> Batches:
        table = selection.table
        check_cancelled = self._cancellations.checker(table.name)
        parts = [replace(selection, chunk=chunk) for chunk in self._stretches(table)] or [selection]
        with self._using(f"read {table.name}"):
            results = (self._connection.sql(self.select(part)).to_arrow_reader(duck.VECTOR_ROWS) for part in parts)
            for batch in evened(chain.from_iterable(results)):
                check_cancelled()
                arrays = [_mend(column, array) for column, array in zip(table.columns, batch.columns, strict=True)]
                yield pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(table.columns))

    def cancel(self) -> None:
        self._cancellations.cancel()
        with suppress(duckdb.Error):
            self._connection.interrupt()

    def close(self) -> None:
        self._resources.close()

    def rows(self, statement: str) -> list[Sequence[Any]]:
        with self._using(f"query {self._name}"):
            return list(self._connection.execute(statement).fetchall())

    def expression(self, column: Column) -> str:
        return columns.expression(column, self.quote(column.name))

    def literal(self, value: object) -> str:
        if isinstance(value, float):  # a bare literal is a DECIMAL
            return f"DOUBLE '{value!r}'"
        text = super().literal(value)
        return text.replace("TIMESTAMP", "TIMESTAMPTZ") if getattr(value, "tzinfo", None) else text

    def _connect(self, endpoint: Endpoint, resources: ExitStack) -> duckdb.DuckDBPyConnection:
        if endpoint.borrowed is not None:
            # A connection of our own to the caller's database leaves their transaction and settings alone.
            borrowed = cast(duckdb.DuckDBPyConnection, endpoint.borrowed)
            ((database, schema),) = borrowed.execute("SELECT current_database(), current_schema()").fetchall()
            connection = resources.enter_context(borrowed.cursor())
            connection.execute(f"USE {self.quote(database)}.{self.quote(schema)}")
        elif endpoint.opener is not None:
            connection = resources.enter_context(cast(duckdb.DuckDBPyConnection, endpoint.opener()))
        else:
            assert endpoint.path is not None
            limit = {"memory_limit": f"{self._limit}B"} if self._may_raise_limit else {}
            settings = {**limit, **private_settings(resources), **endpoint.parameters}
            connection = resources.enter_context(duck.open_file(endpoint.path, settings, True, _THREADS))
        connection.execute("SET SESSION TimeZone = 'UTC'; SET SESSION Calendar = 'gregorian'")
        return connection

    def _begin(self) -> None:
        self._connection.execute("BEGIN TRANSACTION READ ONLY")
        self._connection.execute("SET current_transaction_invalidation_policy = 'SYNTACTIC_ERRORS_DO_NOT_INVALIDATE'")
        # The snapshot starts at the first read. A result that is left unfetched would block the next.
        self._connection.execute("SELECT count(*) FROM duckdb_tables()").fetchall()

    def _recover(self) -> None:
        """An error in a value ends the transaction. A new one is of the same moment only if nobody can write."""
        try:
            self._connection.execute("SELECT 1").fetchall()
        except duckdb.Error:
            self._is_spoiled = True
            with suppress(duckdb.Error):
                if self._has_no_writers:
                    self._connection.execute("ROLLBACK")
                    self._begin()
                    self._is_spoiled = False

    @cached_property
    def _definitions(self) -> lineage.Definitions:
        return lineage.Definitions(self.rows(lineage.DEFINITIONS))

    def _examined(self, table: Table) -> Table:
        table = replace(table, revision=self._definitions.revision(table.schema, table.name))
        if table.estimated_rows is not None or table.unreadable:
            return table
        if self._may_raise_limit:  # a view may join and sort
            with self._using(f"query {self._name}"):
                duck.raise_limit(self._connection, duck.memory_bytes(_THREADS))
        try:  # the catalog has a view's columns as they were when it was made
            results = self._results(table)
        except SourceError as error:
            if error.transient:
                raise
            return replace(table, unreadable=f"The view {table.name!r} is broken. {error}")
        comments = {column.name: column.comment for column in table.columns}
        return replace(table, columns=tuple(replace(column, comment=comments.get(column.name)) for column in results))

    def _results(self, table: Table) -> tuple[Column, ...]:
        described = self.rows(f"DESCRIBE SELECT * FROM {self.relation(table)}")
        return tuple(Column(name, columns.logical_type(declared), declared) for name, declared, *_ in described)

    def _stretches(self, table: Table) -> list[str]:
        """Conditions that cut up row groups of long values, as DuckDB scans 2,048 rows at once whatever their size."""
        if table.estimated_rows is None or any(column.lower() == "rowid" for column in self._all_columns(table)):
            return []  # a view or a query has no row numbers
        with self._using(f"query {self._name}"):
            groups = duck.long_groups(self._connection, self.relation(table))
            held = max((group.stretch_bytes for group in groups), default=0)
            if self._may_raise_limit and held:
                beside = max(self._limit // 2, duck.width_bytes(len(table.columns), _THREADS))
                duck.raise_limit(self._connection, beside + held + duck.SCAN_BYTES)
            return self.ranges("rowid", duck.cuts(groups))

    def _all_columns(self, table: Table) -> list[str]:
        return [name for name, *_ in self.rows(f"DESCRIBE {self.relation(table)}")]

    @contextmanager
    def _using(self, action: str) -> Iterator[None]:
        with self._lock, failing_as(action):
            if self._is_spoiled:
                raise SourceError("DuckDB ended the snapshot when another read failed. Run again.", transient=True)
            try:
                yield
            except (duckdb.Error, OSError, pa.ArrowException):
                self._recover()
                raise


def private_settings(resources: ExitStack) -> dict[str, str]:
    """For a database that we open: it spills to a folder of ours, and sees none of our Python variables."""
    return {
        "temp_directory": str(resources.enter_context(temporary_folder())),
        "python_enable_replacements": "false",
        "arrow_large_buffer_size": "true",
    }


@contextmanager
def failing_as(action: str) -> Iterator[None]:
    try:
        with duck.errors(SourceError):
            try:
                yield
            except (OSError, pa.ArrowException) as error:  # how Arrow passes on DuckDB's errors
                raise duckdb.Error(str(error)) from None
    except SourceError as error:
        raise SourceError(f"Cannot {action}. {error}", transient=error.transient) from None


def _mend(column: Column, array: pa.Array) -> pa.Array:
    try:
        return columns.mend(column, array)
    except Misfit as misfit:
        misfit.column = column.name
        raise
