"""The tables that are copied, each as a DuckDB query. Values come from hashes, so every build gives the same rows."""

from dataclasses import dataclass, field

FULL_SCALE = 0.5


@dataclass(frozen=True)
class Table:
    name: str
    select: str  # over `numbers` (i = 1…rows), or over `tpch` when rows is None
    rows: int | None = None  # at FULL_SCALE
    key: str | None = "id"
    not_null: bool = False
    declared: dict[str, str] = field(default_factory=dict)  # column types other than the query's own
    indexes: tuple[str, ...] = ()


LINEITEM_COLUMNS = """row_number() OVER () AS id, l_orderkey, l_partkey, l_suppkey, l_linenumber, l_quantity,
    l_extendedprice, l_discount, l_tax, l_returnflag, l_linestatus, l_shipdate, l_commitdate, l_receiptdate,
    l_shipinstruct, l_shipmode, l_comment"""
LINEITEM_TEXTS = {
    "l_returnflag": "VARCHAR(1)",
    "l_linestatus": "VARCHAR(1)",
    "l_shipinstruct": "VARCHAR(25)",
    "l_shipmode": "VARCHAR(10)",
    "l_comment": "VARCHAR(44)",
}

SHAPES = {
    "lineitem": [Table("lineitem", LINEITEM_COLUMNS, not_null=True, declared=LINEITEM_TEXTS)],
}
