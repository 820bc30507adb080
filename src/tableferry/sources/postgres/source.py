"""The PostgreSQL source: several connections on one exported snapshot, each reading a range of a table's pages."""

from __future__ import annotations

import re
import threading
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from tableferry.connect.endpoint import Endpoint
from tableferry.connect.postgres import connection as postgres
from tableferry.connect.postgres import pooler
from tableferry.connect.postgres.driver import Connection
from tableferry.connect.sites import Site
from tableferry.decode.postgres.decoder import LOOP
from tableferry.decode.runtime.workload import Workload
from tableferry.errors import Misfit, SourceError
from tableferry.model.schema import Column, Kind, Table
from tableferry.sources.base import Entry, Selection, SourceOptions
from tableferry.sources.postgres import access, catalog, encoding, lineage, overlap, types
from tableferry.sources.postgres.catalog import Storage, storage
from tableferry.sources.postgres.session import Session
from tableferry.sources.sql import SqlSource, row_security
from tableferry.support.pool import Pool

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches
    from tableferry.sources.change_log import ChangeLog

_FIRST_VERSION_WITH_CTID_RANGES = 140_000  # before it, each chunk would scan the whole table
_SECONDS_TO_JOIN = 2.0  # after which a pooler is taken to have no more servers for us
_TOAST_BYTES_A_VALUE = 100  # as many take the plain reader about as long as one small value
_PLANNED_ROWS = re.compile(r" rows=(\d+) width=")
_NO_SNAPSHOT = (
    "The connection has a READ COMMITTED transaction open, so each table is read at its own moment. "
    "For one snapshot, commit before the copy."
)


class PostgresSource(SqlSource):
    splits_by_key = False

    def __init__(self, endpoint: Endpoint, options: SourceOptions) -> None:
        setting, self._endpoint = row_security(endpoint)
        self._settings = {"row_security": setting}
        self._guard = overlap.Guard()
        self._lock = threading.Lock()
        self._closed = False
        self._workload = Workload()
        self._described_values = 0
        self._connections: list[Connection] = []
        first = self._open_session(options.snapshot)
        self.identity = postgres.identity(first.connection)
        self.encoding = first.connection.info.parameter_status("server_encoding") or ""
        self.snapshot = first.snapshot
        self._notes = () if first.sees_one_moment else (_NO_SNAPSHOT,)
        self._version = first.connection.info.server_version
        self._can_split = self._version >= _FIRST_VERSION_WITH_CTID_RANGES
        self._pool = Pool(self._open_another, Session.close, options.workers if endpoint.borrowed is None else 1)
        self._pool.add(first)
        self._make_room = lambda: self._pool.shrink_to(first)
        pooler.SNAPSHOTS.add(first.connection, self._make_room)

    def schemas(self) -> list[str]:
        with self.session() as session:
            return catalog.schemas(session)

    def catalog(self, schema: str | None = None) -> list[Entry]:
        with self.session() as session:
            return catalog.entries(session, schema)

    def describe(self, entries: Sequence[Entry]) -> list[Table]:
        with self.session() as session:
            tables = [replace(table, notes=table.notes + self._notes) for table in catalog.describe(session, entries)]
        self._described_values += sum(table.estimated_values for table in tables)
        faults = self._faults([table for table in tables if storage(table).is_computed and not table.unreadable])
        return [replace(table, unreadable=faults[table]) if table in faults else table for table in tables]

    def describe_query(self, query: str, name: str) -> Table:
        table = Table(name, (), query=query, notes=self._notes, detail=Storage())
        try:
            with self.session() as session:
                return catalog.describe_query(session, table, f"SELECT * FROM {self.relation(table)} LIMIT 0")
        except SourceError as error:
            return access.hidden_by_policy(table, error)

    def overlap(self, tables: Sequence[Table], site: Site) -> tuple[Table, str] | None:
        return self._guard.overlap(self.rows, tables, site)

    def for_bytes(self, column: Column) -> Column:
        return encoding.as_bytes(column)

    def for_discarding(self, column: Column) -> Column:
        return types.as_nulls(column)

    def verbatim(self, column: Column, target: Column) -> Column | None:
        return types.verbatim(column) if target.dialect == "PostgreSQL" else None

    def finalize_types(self, selection: Selection, as_text: Collection[str] = (), thorough: bool = False) -> Table:
        table = selection.table
        catalog.require_granted(table)
        columns = {c.name: types.kept_as_text(c) if c.name in as_text else c for c in table.columns}
        probes = {name: probe for name, column in columns.items() if (probe := types.reading(column).probe)}
        notes = list(table.notes)
        if probes:
            scan = self.select(selection, [probe.format(self.quote(name)) for name, probe in probes.items()])
            with self._explained(table):
                (results,) = self.rows(scan, f"read {table.name}")
            for name, result in zip(probes, results, strict=True):
                columns[name], reason = types.settled(columns[name], result)
                if reason:
                    notes.append(f"Column {name!r} is copied as exact text: {reason}.")
        return replace(table, columns=tuple(columns.values()), notes=tuple(notes))

    def parallelism(self) -> int:
        return self._pool.limit

    def split(self, selection: Selection, count: int) -> list[str]:
        """Ranges of pages. On a partitioned table, a range takes those pages of every partition."""
        sizes = storage(selection.table).pages
        if not sizes or not self._can_split:
            return []

        def pages_before(page: int) -> int:
            return sum(min(size, page) for size in sizes)

        pages = range(max(sizes))
        cuts = (bisect_left(pages, sum(sizes) * part // count, key=pages_before) for part in range(1, count))
        return self.ranges("ctid", [_Page(cut) for cut in cuts if 0 < cut < len(pages)])

    def read(self, selection: Selection) -> Batches:
        with self._explained(selection.table):
            try:
                yield from self._batches(selection)
            except SourceError as error:
                if encoding.is_about_text(error):
                    encoding.raise_misfit(self._batches, selection, self.encoding)
                raise

    def change_log(self, name: str) -> ChangeLog:
        from tableferry.sources.postgres.replication.log import PostgresChangeLog  # other runs do without

        return PostgresChangeLog(self, self._endpoint, self._version, name)

    def cancel(self) -> None:
        for session in self._pool.busy:
            session.cancel()

    def close(self) -> None:
        self._closed = True
        pooler.SNAPSHOTS.remove(self._make_room)
        self.cancel()
        self._pool.close()

    def rows(self, statement: str, doing: str = "read the source") -> list[Sequence[Any]]:
        with self.session() as session:
            return session.rows(doing, statement)

    def expression(self, column: Column) -> str:
        return types.reading(column).value.format(self.quote(column.name))

    def compared(self, table: Table, name: str) -> str:
        # Money does not compare with a number until it is cast.
        column = table.column(name)
        return self.expression(column) if column.type.kind is Kind.DECIMAL else self.quote(name)

    def literal(self, value: object) -> str:
        return f"'({value},0)'::tid" if isinstance(value, _Page) else super().literal(value)

    def _batches(self, selection: Selection) -> Batches:
        table, select = selection.table, self.select(selection)
        values = self._expect(selection, select)
        with self.session() as session:
            yield from session.read(table.name, select, table.columns, values, partial(self._guard.check, selection))

    def _faults(self, views: list[Table]) -> dict[Table, str]:
        """Why some cannot be read. Only the server can tell, as grants, policies and other servers lie behind them."""
        if not views:
            return {}
        probe = " UNION ALL ".join(f"(SELECT FROM {self.relation(view)} LIMIT 0)" for view in views)
        try:
            self.rows(probe, f"read {views[0].name!r}")
        except SourceError as error:
            if self._closed or not any(not connection.closed for connection in self._connections):
                raise
            if half := len(views) // 2:
                return self._faults(views[:half]) | self._faults(views[half:])
            self._require_unchanged(views[0])
            return {} if error.transient else {views[0]: access.advised(str(error))}  # its read will try again
        return {}

    @contextmanager
    def _explained(self, table: Table) -> Iterator[None]:
        """A failure may come of a migration, and then a new snapshot mends it."""
        try:
            yield
        except (SourceError, Misfit) as error:
            if not self._closed:
                access.explain(error, partial(self._require_unchanged, table))
            raise

    def _require_unchanged(self, table: Table) -> None:
        lineage.require_unchanged(self.rows, table.name, relations=storage(table).relations)

    def _expect(self, selection: Selection, select: str) -> int:
        """About how many values this run asks for, with these."""
        table = selection.table
        if table.estimated_rows is not None and not (selection.where or selection.since):
            self._workload.add(table.estimated_values + storage(table).toast_bytes // _TOAST_BYTES_A_VALUE)
            # Where one table is read whole, so probably are the others.
            return max(self._workload.values, self._described_values)
        if not self._workload.repays(LOOP):
            # The planner's guess at a join may be far too low, so the largest step of its plan counts.
            plan = self.rows(f"EXPLAIN {select}", f"read {table.name}")
            most_rows = max(int(rows) for (line,) in plan for rows in _PLANNED_ROWS.findall(line))
            self._workload.add(most_rows * len(table.columns))
        return self._workload.values

    @contextmanager
    def session(self) -> Iterator[Session]:
        """One of the connections on the snapshot."""
        with ExitStack() as lent:
            session = self._borrow(lent)
            try:
                yield session
            finally:
                if not session.usable:
                    self._pool.discard(session)

    def _borrow(self, lent: ExitStack) -> Session:
        """Make do with the connections that we have if the server gives no more, or the next reaches another one."""
        while True:
            try:
                return lent.enter_context(self._pool.connection())
            except SourceError:
                with self._lock:
                    alive = sum(not connection.closed for connection in self._connections)
                    if self._closed or self._endpoint.borrowed is not None or not alive:
                        raise
                    self._pool.limit = min(alive, self._pool.limit)

    def _open_another(self) -> Session:
        if self._closed:
            raise SourceError("Cannot read the source: it has been closed.")
        if self._endpoint.borrowed is not None:
            raise SourceError("Cannot read the source: the connection was lost, and its snapshot too.", transient=True)
        try:
            return self._open_session(self.snapshot)
        except (SourceError, pooler.NoServer) as error:
            raise SourceError(
                f"The snapshot was lost with its connection; run again. {error}", transient=True
            ) from None

    def _open_session(self, snapshot: str | None) -> Session:
        borrowed = cast("Connection | None", self._endpoint.borrowed)
        connection = postgres.connect(self._endpoint, "source") if borrowed is None else borrowed
        if any(connection is other for other in self._connections):
            raise SourceError("The function that opens the source gave the same connection twice.")
        session = Session(connection, borrowed=borrowed is not None)
        try:
            # The servers that we have may be all that a pooler has, so no later session waits in its queue.
            with pooler.waiting(connection, _SECONDS_TO_JOIN) if self._connections else nullcontext():
                session.begin(snapshot, self._settings, pooler.own_sources(self._endpoint))
        except BaseException:
            session.close()
            raise
        self._connections.append(connection)
        return session


class _Page(int):
    """The number of a table's page, as a bound of a chunk."""
