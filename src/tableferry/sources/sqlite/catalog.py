"""What a SQLite database says of its tables and columns."""

import sqlite3
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tableferry.model.schema import Column, Table, Type, quoted
from tableferry.sources.base import Entry
from tableferry.sources.keys import unique_keys
from tableferry.sources.sqlite import virtual
from tableferry.sources.sqlite.definitions import Definition, definitions_in, revision_of
from tableferry.sources.sqlite.driver import execute
from tableferry.sources.sqlite.types import has_real_affinity, hinted_type, type_without_values

# The values of `hidden` in `PRAGMA table_xinfo`.
_HIDDEN_IN_VIRTUAL_TABLE, _COMPUTED_WHEN_READ = 1, 2


@dataclass(frozen=True)
class ColumnDetail:
    hint: Type | None
    is_stored: bool = False
    field: int | None = None  # its place in a stored row; None if it is the rowid
    has_default: bool = False
    has_real_affinity: bool = False
    is_hashed: bool = False


@dataclass(frozen=True)
class TableDetail:
    root_page: int = 0  # none for a view, a virtual table or a query
    rowid: str | None = None  # a name for the rowid that no column hides
    key_index: str | None = None  # of a table without rowids: the index that is the table
    key_collation: str | None = None  # of that index's first column
    content: str | None = None  # the SELECT to read in place of a virtual table
    scanned: Table | None = None  # of a query: the table at whose rowids it can be split
    may_use_indexes: bool = False  # while a statement with a filter is built


def entries(connection: sqlite3.Connection, schema: str | None) -> list[Entry]:
    if schema is not None:
        known = {name.lower(): name for _, name, _ in execute(connection, "PRAGMA database_list")}
        if (schema := known.get(schema.lower())) is None:
            return []
        schema = None if schema == "main" else schema  # so that users and main.users are one entry
    definitions = definitions_in(connection, schema)
    virtual_tables = {name: found for name, each in definitions.items() if (found := virtual.parse(each))}
    inner = {name for table in virtual_tables.values() for name in table.inner_tables}
    if virtual_tables:  # a module of the caller's knows its own
        described = execute(connection, f"PRAGMA {quoted(schema or 'main')}.table_list")
        inner |= {row[1].lower() for row in described if row[2] == "shadow"}
    # SQLite goes by names alone, and so would take the user's `notes_content` for a part of the index `notes`.
    inner -= {f"{name}_content".lower() for name, table in virtual_tables.items() if table.index_kind}
    left_out = {
        name: table.index_kind or _as_missing(connection, schema, table, definitions)
        for name, table in virtual_tables.items()
    }
    return [
        Entry(name, schema, each.is_view or name.lower() in inner, left_out.get(name))
        for name, each in definitions.items()
        if not name.startswith("sqlite_")
    ]


def _as_missing(
    connection: sqlite3.Connection, schema: str | None, table: virtual.VirtualTable, names: Iterable[str]
) -> str | None:
    """A virtual table stores nothing but in tables that are named after it. With none, the file has no data of it."""
    if any(name.lower().startswith(f"{table.name.lower()}_") for name in names):
        return None
    try:
        _pragma(connection, schema, "table_xinfo", table.name)
    except (sqlite3.Error, UnicodeError) as error:
        if str(error).startswith("no such module"):
            return f"a virtual table of the missing module {table.module}"
    return None


def describe(connection: sqlite3.Connection, schema: str | None, definition: Definition) -> Table:
    root_page = definition.root_page
    try:
        rows = _pragma(connection, schema, "table_xinfo", definition.name)
    except sqlite3.Error:
        table = virtual.parse(definition)
        if table is None or table.content_table is None:
            raise
        return _describe_content(connection, schema, table, table.content_table)
    key = tuple(row[1] for row in sorted(rows, key=lambda row: int(row[5])) if row[5])
    indexes = _pragma(connection, schema, "index_list", definition.name)
    key_index = next((index for _, index, _, origin, _ in indexes if origin == "pk"), None)
    indexed = _pragma(connection, schema, "index_xinfo", key_index) if root_page and key_index else []
    # An index of a table with rowids ends in the rowid, which it calls column -1.
    has_rowid = bool(root_page) and (not indexed or indexed[-1][1] == -1)
    rowid_alias = key[0] if has_rowid and key and key_index is None else None

    columns = []
    field = 0
    for _, name, declared, not_null, default, _, hidden in rows:
        if hidden == _HIDDEN_IN_VIRTUAL_TABLE:
            continue
        is_stored = hidden != _COMPUTED_WHEN_READ
        detail = ColumnDetail(
            hinted_type(declared),
            is_stored,
            None if name == rowid_alias else field,
            default is not None,
            has_real_affinity(declared),
        )
        field += is_stored
        nullable = not (root_page and (not_null or name == rowid_alias))
        columns.append(Column(name, type_without_values(declared), declared, nullable, detail))
    taken = {row[1].lower() for row in rows}
    rowid = next((name for name in ("rowid", "_rowid_", "oid") if has_rowid and name not in taken), None)
    storage = TableDetail(root_page, rowid)
    if indexed and not has_rowid:
        storage = TableDetail(root_page, key_index=key_index, key_collation=indexed[0][4].upper())
    reuses_keys = rowid_alias is not None and "AUTOINCREMENT" not in definition.sql.upper()
    unique_indexes = [
        [column for _, _, column in _pragma(connection, schema, "index_info", index)]
        for _, index, is_unique, origin, is_partial in indexes
        if is_unique and origin != "pk" and not is_partial
    ]
    return Table(
        definition.name,
        tuple(columns),
        schema,
        key,
        detail=storage,
        reuses_keys=reuses_keys,
        is_loosely_typed=True,
        unique_keys=unique_keys(unique_indexes, columns),
    )


def _describe_content(
    connection: sqlite3.Connection, schema: str | None, table: virtual.VirtualTable, content_table: str
) -> Table:
    """A full-text table that SQLite cannot open, as for want of its tokenizer. Its text lies in an ordinary table."""
    # FTS5 calls the columns there c0, c1 and so on. Its forerunners add the column's own name.
    stored = [row[1] for row in _pragma(connection, schema, "table_xinfo", content_table) if row[1].startswith("c")]
    names = table.columns if table.module == "fts5" else [name.removeprefix(f"c{n}") for n, name in enumerate(stored)]
    if not stored or len(stored) != len(names):
        raise sqlite3.DatabaseError(f"its text is not in {content_table!r}")
    listed = ", ".join(f"{quoted(column)} AS {quoted(name)}" for column, name in zip(stored, names, strict=True))
    content = f"SELECT {listed} FROM {quoted(schema or 'main')}.{quoted(content_table)}"
    columns = tuple(Column(name, type_without_values(""), detail=ColumnDetail(None, is_stored=True)) for name in names)
    return Table(table.name, columns, schema, detail=TableDetail(content=content), is_loosely_typed=True)


def describe_query(connection: sqlite3.Connection, query: str, name: str) -> Table:
    """Python's driver does not pass on the declared types of a result, but SQLite tells those of a view."""
    view = f"tableferry_{uuid.uuid4().hex}"
    execute(connection, f"CREATE TEMP VIEW {view} AS SELECT * FROM ({query}\n)")
    try:
        columns = describe(connection, "temp", Definition(view, True, 0, query, 0)).columns
    finally:
        execute(connection, f"DROP VIEW temp.{view}")
    revision = revision_of(Definition(name, True, 0, query, 0), definitions_in(connection, None))
    return Table(name, columns, query=query, detail=TableDetail(), revision=revision, is_loosely_typed=True)


def detail_of(column: Column) -> ColumnDetail:
    assert isinstance(column.detail, ColumnDetail)
    return column.detail


def storage_of(table: Table) -> TableDetail:
    assert isinstance(table.detail, TableDetail)
    return table.detail


def _pragma(connection: sqlite3.Connection, schema: str | None, pragma: str, name: str) -> Sequence[Any]:
    return execute(connection, f"PRAGMA {quoted(schema or 'main')}.{pragma}({quoted(name)})").fetchall()
