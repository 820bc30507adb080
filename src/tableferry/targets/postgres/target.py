"""Connecting to a PostgreSQL target, and what it refuses before anything is written."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from tableferry.connect.endpoint import Endpoint
from tableferry.errors import Refused, TargetError
from tableferry.model.schema import Column, Kind, Type
from tableferry.support.pool import NoRoom
from tableferry.targets.base import Capabilities, TargetColumn, TargetOptions, TargetTable, WritePlan
from tableferry.targets.postgres import casts, effects, triggers
from tableferry.targets.postgres.attachments import Event
from tableferry.targets.postgres.session import PostgresSession
from tableferry.targets.sql import SqlTarget

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches

_SYSTEM_COLUMNS = ("cmax", "cmin", "ctid", "tableoid", "xmax", "xmin")


class PostgresTarget(SqlTarget):
    follow_interval = timedelta(seconds=1)
    capabilities = Capabilities(indexes_keys=True, one_core_a_table=True)

    def __init__(self, endpoint: Endpoint, options: TargetOptions) -> None:
        super().__init__(endpoint, options)
        self._first = PostgresSession(endpoint, options)  # only the server knows the default schema
        self.dialect = self._first.dialect
        self.sessions.add(self._first)
        self._inspected: dict[str, TargetTable] = {}

    def connect(self) -> PostgresSession:
        try:
            session = PostgresSession(self.endpoint, self.options, self._first)
        except TargetError as error:
            # A limit on connections has no code, and its words may be in any language.
            if error.transient and self.sessions.size > 1:
                raise NoRoom from None
            raise
        # In session mode, a pooler would keep it waiting until one of our other connections is closed.
        if self.sessions.size > 1 and not session.gets_a_server():
            raise NoRoom
        return session

    def existing_column(self, stored: TargetColumn, source: Type) -> TargetColumn:
        return casts.travelling(stored, source) or super().existing_column(stored, source)

    def reads_back(self, column: TargetColumn, stored: TargetColumn) -> bool:
        return column.travels_as(stored) and column.type.kind is not Kind.JSON  # jsonb is respelled

    def inspect(self, names: Sequence[str]) -> list[TargetTable]:
        tables = triggers.noting_job(super().inspect(names))
        self._inspected.update((table.name, table) for table in tables)
        return tables

    def read(self, name: str, columns: Sequence[Column], since: tuple[Column, str] | None = None) -> Batches:
        effects.require_visible(self._inspected.get(name, TargetTable(name)), Event.SELECT)
        return super().read(name, columns, since)

    def require_loadable(self, write_plan: WritePlan) -> None:
        for column in write_plan.columns:
            if column.name in _SYSTEM_COLUMNS:
                where = f"Column {column.name!r} of {write_plan.name!r}"
                raise Refused(f"{where} has a name that PostgreSQL reserves. Rename it with AS in a --query.")
        effects.require_loadable(write_plan)
        super().require_loadable(write_plan)
