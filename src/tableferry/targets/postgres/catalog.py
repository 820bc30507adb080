"""The tables that a schema has, and the logical type in which values travel to each of their columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from tableferry import schema
from tableferry.schema import INTEGERS, MAX_PRECISION, Kind, Type
from tableferry.targets.base import Stored, StoredColumn

# One row for each column. A schema with none of the tables gives one row of NULLs, and a missing schema gives none.
COLUMNS = """
SELECT c.relname::text, c.relkind IN ('r', 'p') AND NOT c.relrowsecurity,
    (SELECT min(k.conrelid::regclass::text) FROM pg_constraint k
     WHERE k.confrelid = c.oid AND k.conrelid <> c.oid AND k.confdeltype IN ('c', 'n', 'd')),
    a.attname::text, format_type(a.atttypid, a.atttypmod), format_type(nullif(t.typbasetype, 0), t.typtypmod),
    NOT (a.attnotnull OR t.typnotnull), a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL,
    a.attgenerated <> ''
FROM pg_namespace n
LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = ANY (%s::name[])
    AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_type t ON t.oid = a.atttypid
WHERE n.nspname = %s ORDER BY c.relname, a.attnum
"""

# As `format_type` spells them.
TYPES = {
    Kind.BOOLEAN: "boolean",
    Kind.INT16: "smallint",
    Kind.INT32: "integer",
    Kind.INT64: "bigint",
    Kind.DECIMAL: "numeric({precision},{scale})",
    Kind.FLOAT32: "real",
    Kind.FLOAT64: "double precision",
    Kind.TEXT: "text",
    Kind.BINARY: "bytea",
    Kind.JSON: "jsonb",
    Kind.UUID: "uuid",
    Kind.DATE: "date",
    Kind.TIME: "time without time zone",
    Kind.TIMESTAMP: "timestamp without time zone",
    Kind.TIMESTAMPTZ: "timestamp with time zone",
    Kind.DURATION: "interval",
}
_KINDS = {name: kind for kind, name in TYPES.items()} | {"json": Kind.JSON, "character varying": Kind.TEXT}


@dataclass(frozen=True)
class Traits:
    """A stored column's `detail`."""

    base: str = ""  # its type, or what that is a domain over
    generated: bool = False
    # These two are of its table.
    takes_copy: bool = True  # a view does not, nor a table with row security
    cascades_to: str | None = None  # a table whose rows go, or change, when these are deleted


def traits(column: StoredColumn) -> Traits:
    return column.detail if isinstance(column.detail, Traits) else Traits(column.declared)


def tables(rows: Sequence[Sequence[Any]]) -> dict[str, Stored]:
    return {
        name: Stored(name, tuple(_column(*row[1:]) for row in columns if row[3] is not None))
        for name, columns in groupby(rows, key=lambda row: row[0])
        if name is not None
    }


def is_long_numeric(column: StoredColumn) -> bool:
    """Whether it takes numbers, but no logical decimal stands for them all."""
    base = traits(column).base
    return re.fullmatch(r"numeric(\(.*\))?", base) is not None and _logical(base)[0].kind is Kind.TEXT


def for_numbers(column: StoredColumn, source: Type) -> StoredColumn:
    """A long numeric, for exact numbers that need not travel as text."""
    if source.kind is not Kind.DECIMAL and source.kind not in INTEGERS:
        return column
    travels = source if source.kind is Kind.DECIMAL else schema.decimal(19, 0)
    return replace(column, type=travels, guarded=column.declared != "numeric")


def _column(
    takes_copy: bool,
    cascades_to: str | None,
    name: str,
    declared: str,
    domain_over: str | None,
    nullable: bool,
    has_default: bool,
    generated: bool,
) -> StoredColumn:
    logical, holds_all = _logical(domain_over or declared)
    detail = Traits(domain_over or declared, generated, takes_copy, cascades_to)
    guarded = not holds_all or domain_over is not None
    return StoredColumn(name, logical, declared, nullable, detail, guarded=guarded, has_default=has_default)


def _logical(declared: str) -> tuple[Type, bool]:
    """The nearest logical type, and whether the declared one holds all its values. What has none travels as text."""
    if sized := re.fullmatch(r"numeric\((\d+),(\d+)\)", declared):
        precision, scale = int(sized[1]), int(sized[2])
        if scale <= precision <= MAX_PRECISION:
            return schema.decimal(precision, scale), True
    if sized := re.fullmatch(r"character( varying)?\((\d+)\)", declared):
        return schema.text(int(sized[2])), sized[1] is not None  # char(n) forgets trailing spaces
    if kind := _KINDS.get(declared.replace("(6)", "")):
        return Type(kind), True
    if re.fullmatch(r"interval[ (][^\[]*", declared):
        return schema.DURATION, False
    return Type(_KINDS.get(re.sub(r"\(\d\)", "", declared), Kind.TEXT)), False
