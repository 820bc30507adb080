"""SQLite's SELECT statements.

With no filter, each walks the whole of a table's own tree, as `SELECT * FROM table` does: an index, or a search of the
tree, would silently give other rows where the file is damaged. A filter may use an index, as it does in the driver.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from decimal import Decimal

from tableferry.model.schema import NUMBERS, Column, Table
from tableferry.sources.base import Selection, Since
from tableferry.sources.sql import SqlSource
from tableferry.sources.sqlite import queries
from tableferry.sources.sqlite.catalog import storage_of


class Statements(SqlSource):
    def select(self, selection: Selection, expressions: Sequence[str] | None = None) -> str:
        table = selection.table
        if selection.chunk and storage_of(table).scanned:
            return super().select(_on_part(selection, self.chunk_condition(table, selection.chunk)), expressions)
        if selection.where or selection.since:
            table = replace(table, detail=replace(storage_of(table), may_use_indexes=True))
        return super().select(replace(selection, table=table), expressions)

    def search(self, selection: Selection, rowids: str) -> str:
        """Rows by a condition on their rowids, for a part of the tree that is shown to be sound."""
        if storage_of(selection.table).scanned:
            return self.select(_on_part(selection, rowids))
        joint = "AND" if selection.where or selection.since else "WHERE"
        return f"{self.select(replace(selection, chunk=None))} {joint} {rowids}"

    def expression(self, column: Column) -> str:
        # With no declared type and no name of its own, it is left alone by the converters of a caller's connection.
        return f'+{self.quote(column.name)} AS " "'

    def relation(self, table: Table) -> str:
        storage = storage_of(table)
        if storage.content is not None:
            return f"({storage.content}) AS {self.quote(table.name)}"
        name = super().relation(replace(table, schema=table.schema or "main"))
        if storage.may_use_indexes:
            return name
        if storage.key_index is not None:
            return f"{name} INDEXED BY {self.quote(storage.key_index)}"
        return f"{name} NOT INDEXED" if storage.root_page else name

    def chunk_condition(self, table: Table, chunk: str) -> str:
        """Hidden from the planner, which would search the tree for it."""
        return f"CASE WHEN ({chunk}) THEN 1 END"

    def since_condition(self, table: Table, since: Since) -> str:
        """Errs toward more rows, since times are text in more than one spelling and decimals are reals."""
        name, value = self.quote(since.column), since.value
        if isinstance(value, date):
            # An offset moves a time by less than a day. Numbers sort before text; read, they get noticed.
            day = max(date(value.year, value.month, value.day), date.min + timedelta(1)) - timedelta(1)
            condition = f"{name} >= '{day}' OR {name} < ''"
            return f"{condition} OR {name} IS NULL" if since.nulls else condition
        if value is not None and not any(c.name == since.column and c.type.kind in NUMBERS for c in table.columns):
            return "1 = 1"
        if isinstance(value, float | Decimal):
            below = float(value) - abs(float(value)) * 1e-12
            if not math.isfinite(below):
                return "1 = 1"
            since = replace(since, value=below)
        return super().since_condition(table, since)


def _on_part(selection: Selection, condition: str) -> Selection:
    """For a query, with a condition on the table that it scans in place of a chunk."""
    table, scanned = selection.table, storage_of(selection.table).scanned
    assert table.query is not None and scanned is not None
    return replace(
        selection, table=replace(table, query=queries.on_part(table.query, scanned.name, condition)), chunk=None
    )
