"""The `Target` that every SQL database is."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from tableferry.connect.endpoint import Endpoint
from tableferry.connect.sites import Site
from tableferry.errors import Refused, TargetError, UsageError
from tableferry.model.schema import Column, Type
from tableferry.model.table_names import TableNames
from tableferry.support.pool import Pool
from tableferry.targets.base import PartTotals, Target, TargetColumn, TargetOptions, TargetTable, Transaction, WritePlan
from tableferry.targets.checkpoints import Checkpoints
from tableferry.targets.sql import fingerprints
from tableferry.targets.sql.checkpoints import SqlCheckpoints
from tableferry.targets.sql.dialect import Dialect
from tableferry.targets.sql.hashes import HashesTable
from tableferry.targets.sql.identity import Identities, mark, marking
from tableferry.targets.sql.live_rows import read_live
from tableferry.targets.sql.loads import LoadsTable, with_records
from tableferry.targets.sql.publication import Publication
from tableferry.targets.sql.recorded_names import with_present_names
from tableferry.targets.sql.runs import RunsTable, SqlRunLog
from tableferry.targets.sql.script import Script
from tableferry.targets.sql.scrub import forget_bounds, noting_pieces
from tableferry.targets.sql.session import Session
from tableferry.targets.sql.transaction import SqlTransaction

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches
    from tableferry.targets.base import Check

# Small tables spend their time waiting for replies, so more of them load at once than there are cores.
_TABLES_AT_ONCE = 8


class SqlTarget(Target):
    """A subclass calls this `__init__`, sets `dialect`, and says how to connect."""

    dialect: Dialect

    def __init__(self, endpoint: Endpoint, options: TargetOptions) -> None:
        if options.format is not None:
            raise UsageError(f"--format is for a folder or S3, and {endpoint} is a database. Leave it out.")
        self.endpoint = endpoint
        self.options = options
        self.concurrency = 1 if endpoint.borrowed is not None else _TABLES_AT_ONCE
        self.sessions = Pool(self.connect, lambda session: session.close(), self.concurrency)
        self._setup: dict[str, list[str]] = {}  # what has to be run before the first load into each schema
        self._has_runs_table: dict[str, bool] = {}  # by its name, for the schemas that `inspect` has seen
        self._setup_lock = threading.Lock()
        self._transactions: dict[str, SqlTransaction] = {}  # those that are open, by their tables' names

    @abstractmethod
    def connect(self) -> Session: ...

    @cached_property
    def identities(self) -> Identities:
        return Identities(self.dialect, self.existing_column)

    @property
    def names(self) -> TableNames:
        return self.dialect.names

    @property
    def run_log(self) -> SqlRunLog:
        return SqlRunLog(self.dialect, self.sessions, self._has_runs_table)

    @property
    def checkpoints(self) -> Checkpoints | None:
        return SqlCheckpoints(self.dialect, self.sessions, self.set_up)

    def schema_name(self, typed: str) -> str:
        """As the catalog has it."""
        return self.dialect.fold_name(typed)

    def table_name(self, name: str, schema: str | None = None) -> str:
        in_schema = self.schema_name(schema) if schema and self.names.spans_schemas else self.names.default_schema
        return self.names.join(in_schema, self.dialect.fold_name(name))

    def column_name(self, name: str) -> str:
        return self.dialect.fold_name(name)

    def new_column(self, name: str, source: Type) -> TargetColumn:
        return self.dialect.new_column(name, source)

    def existing_column(self, stored: TargetColumn, source: Type) -> TargetColumn:
        if source.verbatim:
            return replace(stored, type=source, needs_cast_check=True)
        # Where we would create just this type, the values can travel as they would to a new column.
        fresh = self.new_column(stored.name, source)
        return (
            replace(stored, type=fresh.type)
            if fresh.declared == stored.declared and not stored.needs_cast_check
            else stored
        )

    def widen(self, table: str, stored: TargetColumn, wider: TargetColumn) -> tuple[bool, str]:
        dialect = self.dialect
        can_alter = dialect.can_widen(stored, wider)
        statement = (dialect.widen_column if can_alter else dialect.rebuild_column)(dialect.table(table), wider)
        return (False, f"{statement} ({stored.obstacle})") if stored.obstacle else (can_alter, statement)

    def checks(self, column: TargetColumn) -> list[Check]:
        return self.dialect.checks(column)

    def inspect(self, names: Sequence[str]) -> list[TargetTable]:
        dialect = self.dialect
        loads = {schema: LoadsTable(dialect, schema).name for schema in self.names.by_schema(names)}
        hashes = {schema: HashesTable(dialect, schema).name for schema in loads}
        runs = [RunsTable(dialect, schema).name for schema in loads]
        with self.sessions.connection() as session:
            schemas, found = session.tables([*names, *loads.values(), *hashes.values(), *runs])
            self._has_runs_table.update((name, name in found) for name in runs)
            tables = [found.get(name, TargetTable(name)) for name in names]
            with_hashes = {schema for schema, name in hashes.items() if name in found}
            tables = [replace(each, has_hashes_table=self.names.schema_of(each.name) in with_hashes) for each in tables]
            existing_loads = {schema: name for schema, name in loads.items() if name in found}
            recorded = [table for table in tables if self.names.schema_of(table.name) in existing_loads]
            recorded = noting_pieces(dialect, session, with_records(dialect, session, recorded, self.options.run_id))
            by_name = {table.name: table for table in recorded}
            tables = [by_name.get(table.name, table) for table in tables]
            tables = self.identities.judge(session, tables, existing_loads.values())
        for schema in loads:
            self.note_missing(
                schema,
                has_schema=schema in schemas,
                has_loads=schema in existing_loads,
                has_hashes=schema in with_hashes,
            )
        return list(map(with_present_names, tables))

    def site(self, tables: Sequence[TargetTable]) -> Site:
        def run(statement: str) -> Sequence[Sequence[object]]:
            with self.sessions.connection() as session:
                return session.rows(statement)

        existing = [table.name for table in tables if table.columns is not None]
        return Site(self.endpoint, existing, getattr(self.dialect, "database", None), self.names, run)

    def note_missing(self, schema: str, *, has_schema: bool, has_loads: bool, has_hashes: bool) -> None:
        # Only what is missing: even IF NOT EXISTS needs the right to create.
        loads = LoadsTable(self.dialect, schema)
        statements = []
        if not has_schema:
            statements.append(self.dialect.create_schema(schema))
        if not has_loads:
            statements.append(loads.create())
        if self.options.keeps_hashes and not has_hashes:
            statements.append(HashesTable(self.dialect, schema).create())
        if self.dialect.marks_tables and not self.identities.homes.get(loads.name):
            statements += marking(self.dialect, loads.name, mark(self.options.run_id))
        self._setup[schema] = statements

    def require_loadable(self, write_plan: WritePlan) -> None:
        for column in write_plan.columns:
            if column.is_computed:
                where = f"Column {column.name!r} of {write_plan.name!r}"
                raise Refused(f"{where} is computed by the target. Leave it out with --exclude-columns.")
        Publication(self.dialect, [Script(self.dialect, write_plan, is_alone=True)]).listing()

    def statements(self, write_plans: Sequence[WritePlan]) -> list[list[str]]:
        is_alone = len(write_plans) == 1
        scripts = [Script(self.dialect, plan, is_alone=is_alone) for plan in self.dialect.together(write_plans)]
        first, *others = Publication(self.dialect, scripts).listing()
        schemas = self.names.by_schema(plan.name for plan in write_plans)
        setup = [statement for schema in schemas for statement in self._setup.get(schema, ())]
        return [setup + first, *others]

    @contextmanager
    def transaction(self, names: Sequence[str]) -> Iterator[Transaction]:
        transaction = SqlTransaction(self, names)
        self._transactions.update(dict.fromkeys(names, transaction))
        try:
            yield transaction
        finally:
            for name in names:
                self._transactions.pop(name, None)
            transaction.end()

    def make_room(self, write_plan: WritePlan) -> None:
        """Called before a table is staged."""

    def session_to_read(self, name: str) -> AbstractContextManager[Session]:
        transaction = self._transactions.get(name)
        return transaction.reading_session() if transaction else self.sessions.connection()

    def read(self, name: str, columns: Sequence[Column], since: tuple[Column, str] | None = None) -> Batches:
        dialect = self.dialect
        statement = f"SELECT {', '.join(map(dialect.readable, columns))} FROM {dialect.table(name)}"
        if since is not None:
            column, value = since
            # The value is our own rendering of a number or a time, so it holds no quote.
            statement += f" WHERE {dialect.quote(column.name)} >= CAST('{value}' AS {dialect.type_name(column.type)})"
        with self.session_to_read(name) as session:
            yield from session.read(statement, columns)

    def read_live(self, write_plan: WritePlan, keys: Batches, columns: Sequence[Column]) -> Batches:
        transaction = self._transactions.get(write_plan.name)
        is_held = transaction is not None and transaction.holds_session
        with self.session_to_read(write_plan.name) as session:
            yield from read_live(self.dialect, session, write_plan, keys, columns, is_held)

    def intact(self, tables: Sequence[TargetTable], at_a_glance: bool = False) -> set[str]:
        if not tables:
            return set()
        with self.sessions.connection() as session:
            return fingerprints.intact(self.dialect, session, tables, at_a_glance)

    def hash_totals(self, table: TargetTable) -> list[PartTotals]:
        if not table.has_hashes_table:
            return []
        with self.session_to_read(table.name) as session:
            return HashesTable.of(self.dialect, table.name).totals(session, table.name)

    def read_hashes(self, table: TargetTable, parts: Sequence[int]) -> Batches:
        with self.session_to_read(table.name) as session:
            yield from HashesTable.of(self.dialect, table.name).read(session, table.name, parts)

    def drop(self, names: Sequence[str]) -> None:
        with self.sessions.connection() as session:
            session.run_all([f"DROP TABLE IF EXISTS {self.dialect.table(name)}" for name in names])
            for schema, pieces in self.names.by_schema(names).items():
                with suppress(TargetError):  # loading takes no right to update the records
                    session.run(*forget_bounds(self.dialect, schema, pieces))

    def loaded_before(self, schema: str, prefix: str, moment: datetime) -> list[str]:
        with self.sessions.connection() as session:
            rows = session.rows(*LoadsTable(self.dialect, schema).select_before(prefix, moment))
            names = [self.names.join(schema, table) for (table,) in rows]
            return list(session.tables(names)[1]) if names else []

    def cancel(self) -> None:
        for session in self.sessions.busy:
            with suppress(TargetError):
                session.cancel()

    def close(self) -> None:
        self.sessions.close()

    def set_up(self, session: Session, names: Sequence[str]) -> None:
        """Create the schemas of these tables, and their tables of records, if `inspect` found them missing."""
        with self._setup_lock:
            for schema in self.names.by_schema(names):
                pending = self._setup.get(schema, [])
                while pending:
                    try:
                        session.run(pending[0])
                    except TargetError:
                        # Of runs that create the same thing at once, all but one may fail. By now the winner's exists.
                        session.run(pending[0])
                    del pending[0]
