"""One snapshot of a MySQL or MariaDB database."""

from __future__ import annotations

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, cast

from tableferry.connect.endpoint import Endpoint
from tableferry.decode.runtime.workload import Workload
from tableferry.errors import SourceError, TableferryError
from tableferry.model.records import digest
from tableferry.model.schema import TEXT, TIMESTAMPS, Column, Kind, Table
from tableferry.sources.base import Entry, Selection, Since, SourceOptions
from tableferry.sources.mysql import catalog, chunks, prepared, revision, types
from tableferry.sources.mysql.access import find_limit
from tableferry.sources.mysql.connect import address, connect
from tableferry.sources.mysql.driver import Connection
from tableferry.sources.mysql.failures import source_error
from tableferry.sources.mysql.session import Session
from tableferry.sources.mysql.snapshot import Snapshot
from tableferry.sources.sql import SqlSource

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches
    from tableferry.sources.change_log import ChangeLog


class MySQLSource(SqlSource):
    name_quote = "`"

    def __init__(self, endpoint: Endpoint, options: SourceOptions) -> None:
        self._endpoint = endpoint
        workers = options.workers if endpoint.borrowed is None else 1
        self._snapshot = Snapshot(self._open_session, workers, options.reads_log)
        first = self._snapshot.first
        self.identity = f"mysql://{address(first.connection)}/{first.database or ''}"
        self._workload = Workload()
        self._zero_dates: defaultdict[tuple[str | None, str], Counter[str]] = defaultdict(Counter)
        self._lock = threading.Lock()

    def schemas(self) -> list[str]:
        with self._snapshot.session() as session:
            return catalog.list_schemas(session)

    def catalog(self, schema: str | None = None) -> list[Entry]:
        with self._snapshot.session() as session:
            return catalog.list_entries(session, schema)

    def describe(self, entries: Sequence[Entry]) -> list[Table]:
        database = self._snapshot.first.database
        relations = [self.relation(Table(entry.name, (), entry.schema or database)) for entry in entries]
        doubtful = set(self._snapshot.watch(relations))
        with self._snapshot.session() as session:
            limits = {
                entry: find_limit(session, entry.name, relation)
                for entry, relation in zip(entries, relations, strict=True)
                if relation in doubtful
            }
            tables = catalog.describe_tables(session, entries, limits)
        self._snapshot.expect(dict(zip(relations, tables, strict=True)))
        self._workload.add(sum(map(_values_in, tables)))
        return tables

    def describe_query(self, query: str, name: str) -> Table:
        table = Table(name, (), query=query)
        self._snapshot.watch([self.relation(table)])
        with self._snapshot.session() as session:
            columns = catalog.describe_result(session, self.relation(table), self.quote)
            catalog.refuse_computed_bits(session, query, columns)
            names = revision.names_in(query) if session.database else set()
            behind = revision.Lineage(session, session.database, names).behind(names)
        return replace(table, columns=columns, revision=digest(behind))

    def finalize_types(self, selection: Selection, as_text: Collection[str] = (), thorough: bool = False) -> Table:
        columns, digits = [], {}
        for column in selection.table.columns:
            declared = types.declared_type(column)
            if column.name in as_text and declared.can_hold_false_dates:
                column = replace(column, type=TEXT)
            elif column.name not in as_text and declared.is_unsized:
                digits[column.name] = types.digits_expressions(self.quote(column.name))
            columns.append(column)
        table = replace(selection.table, columns=tuple(columns))
        try:
            return self.size_decimals(replace(selection, table=table), digits)
        except SourceError:
            with self._turn(table):  # which puts the failure down to a migration, if there was one
                raise

    def parallelism(self) -> int:
        return self._snapshot.size

    def why_one_connection(self) -> str | None:
        return self._snapshot.why_alone

    def split(self, selection: Selection, count: int) -> list[str]:
        table = selection.table
        if count < 2 or not isinstance(table.detail, catalog.Storage) or (key := table.detail.ordered_by) is None:
            return []
        name = self.quote(key.name)
        with self._turn(table) as session:
            index = chunks.Index(session, self.relation(table), name, table.estimated_rows or 0)
            return self.ranges(name, index.bounds(types.declared_type(key), count))

    def read(self, selection: Selection) -> Batches:
        from tableferry.sources.mysql import geometry

        table = selection.table
        zero_dates: Counter[str] = Counter()
        with self._turn(table) as session, closing(self._batches(session, selection, zero_dates)) as batches:
            for batch in batches:
                yield geometry.as_ewkb(batch, table.columns)
        with self._lock:
            self._zero_dates[table.schema, table.name].update(zero_dates)

    def change_log(self, name: str) -> ChangeLog:
        from tableferry.sources.mysql.binlog.log import BinaryLog

        return BinaryLog(name, self, self._snapshot, self._open_session if self._endpoint.borrowed is None else None)

    def remarks(self, table: Table) -> list[str]:
        with self._lock:
            counts = self._zero_dates.pop((table.schema, table.name), Counter())
        return [
            f"Column {name!r} has {count:,} zero {'date' if count == 1 else 'dates'} (0000-00-00), copied as NULL."
            for name, count in sorted(counts.items())
        ]

    def cancel(self) -> None:
        self._snapshot.cancel()

    def close(self) -> None:
        self._snapshot.close()

    def rows(self, statement: str) -> list[Sequence[Any]]:
        with self._snapshot.session() as session:
            return session.rows(statement)

    def literal(self, value: object) -> str:
        if isinstance(value, str | bytes):
            return chunks.literal(value)
        if isinstance(value, datetime) and value.tzinfo is not None:
            value = value.astimezone(UTC).replace(tzinfo=None)  # the session's zone
        return super().literal(value)

    def expression(self, column: Column) -> str:
        return types.value_expression(column, self.quote(column.name))

    def since_condition(self, table: Table, since: Since) -> str:
        condition = super().since_condition(table, since)
        is_date = any(c.name == since.column and c.type.kind in {Kind.DATE, *TIMESTAMPS} for c in table.columns)
        # A zero date arrives as NULL, so it is selected as one.
        return f"{condition} OR {self.quote(since.column)} = 0" if since.nulls and is_date else condition

    def _open_session(self) -> Session:
        if self._endpoint.borrowed is not None:
            return Session(cast(Connection, self._endpoint.borrowed), borrowed=True)
        try:
            opener = self._endpoint.opener
            connection = cast(Connection, opener()) if opener else connect(self._endpoint)
        except TableferryError:
            raise
        except Exception as error:
            raise source_error("Cannot connect to the source", error) from None
        return Session(connection, borrowed=False)

    def _turn(self, table: Table) -> AbstractContextManager[Session]:
        return self._snapshot.turn(self.relation(table), table.name)

    def _batches(self, session: Session, selection: Selection, zero_dates: Counter[str]) -> Batches:
        from tableferry.sources.mysql import plain, tuned

        columns, what = selection.table.columns, f"Cannot read {selection.table.name!r}"
        self._refuse_lost_characters(session, selection, what)
        is_read = self._loop_pays_off(session, selection) and (
            yield from tuned.read(session, self.select(selection), what, columns, zero_dates)
        )
        if not is_read:
            texts = [f"{plain.printed(session, c, self.expression(c))} AS c{n}" for n, c in enumerate(columns)]
            yield from plain.read(session, self.select(selection, texts), what, columns, zero_dates)

    def _loop_pays_off(self, session: Session, selection: Selection) -> bool:
        from tableferry.decode.mysql.decoder import LOOP

        if not prepared.is_possible(session.connection):
            return False
        if selection.table.estimated_rows is not None:  # `describe` has counted it
            return self._workload.repays(LOOP)
        return self._workload.repays(LOOP, lambda: self._planned_values(session, selection))

    def _planned_values(self, session: Session, selection: Selection) -> int | None:
        try:
            rows = math.prod(filter(None, catalog.estimate_rows(session, self.select(selection))))
        except SourceError:  # a view's plan is shown only to those who may read its tables
            return None
        return rows * len(selection.table.columns)

    def _refuse_lost_characters(self, session: Session, selection: Selection, what: str) -> None:
        columns = [column for column in selection.table.columns if types.declared_type(column).may_lose_characters]
        if columns:
            examples = [types.unconvertible_example(self.quote(column.name)) for column in columns]
            (values,) = session.rows(self.select(selection, examples), what)
            for column, value in zip(columns, values, strict=True):
                if value is not None:
                    raise types.misfit(column, bytes(value))


def _values_in(table: Table) -> int:
    """The plain reader's work. To it, a kilobyte of text is like one more value."""
    size = table.detail.size if isinstance(table.detail, catalog.Storage) else 0
    return table.estimated_values + size // 1024
