"""The tables that the target has, and their columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from tableferry.model.table_names import TableNames
from tableferry.targets.base import TargetColumn, TargetTable
from tableferry.targets.postgres import types

# The tables that are asked for and whose schemas exist. It takes the three parameters that `wanted` gives.
WANTED = (
    "unnest(%s::text[], %s::name[], %s::name[]) AS w (name, nspname, relname) "
    "JOIN pg_namespace n ON n.nspname = w.nspname"
)
# One row for each column. A missing table gives one row with only its name, and a missing schema gives none.
COLUMNS = f"""
SELECT w.name, c.relkind IN ('r', 'p') AND NOT c.relrowsecurity,
    a.attname::text, format_type(a.atttypid, a.atttypmod),
    CASE WHEN t.typtype = 'd' THEN (
        WITH RECURSIVE beneath (type, modifier, depth) AS (
            SELECT t.typbasetype, t.typtypmod, 1
            UNION ALL SELECT d.typbasetype, d.typtypmod, depth + 1 FROM beneath JOIN pg_type d ON d.oid = type
            WHERE d.typtype = 'd')
        SELECT format_type(type, modifier) FROM beneath ORDER BY depth DESC LIMIT 1) END,
    NOT (a.attnotnull OR t.typnotnull), a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL,
    a.attgenerated <> '', EXISTS (SELECT FROM pg_collation l WHERE l.oid = a.attcollation AND NOT l.collisdeterministic)
FROM {WANTED}
LEFT JOIN pg_class c ON (c.relnamespace, c.relname) = (n.oid, w.relname) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_type t ON t.oid = a.atttypid
ORDER BY w.name COLLATE "C", a.attnum
"""


@dataclass(frozen=True)
class Traits:
    """A stored column's `detail`."""

    base: str = ""  # its type, or what that is a domain over
    takes_copy: bool = True  # of its table: a view does not, nor a table with row security
    is_loosely_collated: bool = False  # its collation calls different texts equal, as by ignoring case


def traits(column: TargetColumn) -> Traits:
    return column.detail if isinstance(column.detail, Traits) else Traits(column.declared)


def wanted(table_names: TableNames, names: Sequence[str]) -> list[list[str]]:
    distinct = list(dict.fromkeys(names))
    return [distinct, list(map(table_names.schema_of, distinct)), list(map(table_names.unqualified, distinct))]


def tables(rows: Sequence[Sequence[Any]]) -> dict[str, TargetTable]:
    existing = (row for row in rows if row[1] is not None)
    return {
        name: TargetTable(name, tuple(_column(*row[1:]) for row in columns if row[2] is not None))
        for name, columns in groupby(existing, key=lambda row: row[0])
    }


def _column(
    takes_copy: bool,
    name: str,
    declared: str,
    domain_over: str | None,
    nullable: bool,
    has_default: bool,
    generated: bool,
    is_loosely_collated: bool,
) -> TargetColumn:
    logical, holds_all = types.logical(domain_over or declared)
    detail = Traits(domain_over or declared, takes_copy, is_loosely_collated)
    needs_cast_check = not holds_all or domain_over is not None
    return TargetColumn(
        name,
        logical,
        declared,
        nullable,
        detail,
        needs_cast_check=needs_cast_check,
        has_default=has_default,
        is_computed=generated,
        dialect=types.TITLE,
    )
