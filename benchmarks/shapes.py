"""The tables that are copied, each as a DuckDB query. Values come from hashes, so every build gives the same rows."""

from dataclasses import dataclass, field

FULL_SCALE = 0.5


@dataclass(frozen=True)
class Table:
    name: str
    select: str  # over i = 1…rows, or over TPC-H's lineitem when rows is None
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


def _random(salt, below):
    return f"(hash(i, '{salt}') % {below})::BIGINT"


def _one_of(salt, words):
    return f"{words.split()}[1 + {_random(salt, len(words.split()))}]"


def _phrase(salt, words, length):
    return "concat_ws(' ', " + ", ".join(_one_of(f"{salt}{n}", words) for n in range(length)) + ")"


def _double(salt):
    return f"{_random(salt, 10**15)} / 7e9"


def _timestamp(salt):
    return f"TIMESTAMP '2015-01-01' + to_microseconds({_random(salt, 3 * 10**14)})"


ENGLISH = "order parcel late early paid refund north south blue green large small box crate pallet dock"
WORLDWIDE = "größe żółć ação доставка заказ παραγγελία 注文 配送済み 订单 배송 طلب משלוח पार्सल พัสดุ 📦 🚚"


def _everyday_columns(count):
    """Integers, short texts, decimals, dates and doubles in turn."""
    kinds = [
        lambda n: f"{_random(n, 1_000_000)}::INTEGER",
        lambda n: _phrase(n, ENGLISH, 2),
        lambda n: f"({_random(n, 10_000_000)} * 0.01)::DECIMAL(12,2)",
        lambda n: f"DATE '2015-01-01' + {_random(n, 4000)}::INTEGER",
        _double,
    ]
    return [kinds[n % len(kinds)](n) for n in range(count)]


def _table(name, rows, columns, identity="i", **options):
    select = ", ".join([f"{identity} AS id", *(f"{column} AS c{n}" for n, column in enumerate(columns, 1))])
    return Table(name, select, rows, **options)


def _mostly_null(columns):
    # Row 1 is full, because ConnectorX takes SQLite's types from it.
    return [f"CASE WHEN i = 1 OR {_random(f'null{n}', 10)} = 0 THEN {c} END" for n, c in enumerate(columns)]


def _large_text(salt):
    """From 4 to 36 kB that do not repeat."""
    return f"array_to_string([md5(concat('{salt}', i, '.', n)) FOR n IN range(128 + {_random(salt, 1024)})], '')"


_TABLES = [
    Table("lineitem", LINEITEM_COLUMNS, not_null=True, declared=LINEITEM_TEXTS),
    Table(
        "changing",
        f"{LINEITEM_COLUMNS}, 0 AS revision, TIMESTAMP '2000-01-01' + to_seconds(row_number() OVER ()) AS updated_at",
        not_null=True,
        declared=LINEITEM_TEXTS,
        indexes=("updated_at",),
    ),
    _table("sparse", 2_500_000, _mostly_null(_everyday_columns(30))),
    _table("unicode", 3_500_000, [_phrase(n, WORLDWIDE, 2 + 2 * n) for n in range(4)]),
    _table("readings", 4_000_000, [*map(_timestamp, "ab"), *map(_double, "cdefgh")]),
    _table("wide", 200_000, _everyday_columns(199)),
    _table("documents", 40_000, [_large_text("text"), f"unhex({_large_text('blob')})"]),
    # Nine rows in ten crowd into a thousandth of the key's range.
    _table(
        "gaps",
        2_500_000,
        _everyday_columns(10),
        identity="CASE WHEN i % 10 = 0 THEN i * 1000 + 1_000_000_001 ELSE i END",
    ),
    _table("text_key", 2_500_000, _everyday_columns(10), identity="md5(i::VARCHAR)", declared={"id": "VARCHAR(32)"}),
    _table("no_key", 2_500_000, _everyday_columns(10), key=None),
    _table("links", 6_000_000, [_random("from", 5_000_000), _random("to", 5_000_000), _timestamp("at")]),
    _table(
        "requests",
        1_000_000,
        [
            _timestamp("at"),
            "md5(i::VARCHAR)",
            f"concat('/shop/', {_one_of('path', ENGLISH)}, '?item=', {_random('item', 10**6)})",
            f"(200 + 100 * {_random('status', 4)})::INTEGER",
            f"""concat('{{"note": "', {_phrase("note", ENGLISH, 30)}, '", "score": ', {_random("score", 100)}, '}}')""",
            f"CASE WHEN i % 7 = 1 THEN {_phrase('error', WORLDWIDE, 3)} END",
        ],
    ),
    # Narrow, with keys far apart, so that the cost of each row and of start-up shows.
    _table(
        "visits",
        3_000_000,
        [
            _timestamp("came"),
            f"CASE WHEN i % 3 = 1 THEN {_timestamp('left')} END",
            f"CASE WHEN i % 4 <> 0 THEN {_phrase('place', WORLDWIDE, 3)} END",
        ],
        identity=f"i * 1000 + {_random('gap', 1000)}",
    ),
    # Nothing was tuned on these two.
    _table(
        "ledger",
        3_000_000,
        [
            "TIMESTAMP '2020-01-01' + to_seconds(i * 40)",
            f"{_random('account', 20_000)}::INTEGER",
            *(
                f"(({_random(n, 10**11)} - 50_000_000_000) * 0.0001)::DECIMAL(15,4)"
                for n in ("debit", "credit", "left")
            ),
            _one_of("currency", "EUR USD GBP JPY CHF"),
            f"CASE WHEN i % 3 = 1 THEN DATE '2020-01-01' + {_random('cleared', 1500)}::INTEGER END",
            f"concat('INV-', lpad({_random('invoice', 10**8)}::VARCHAR, 8, '0'))",
        ],
    ),
    _table(
        "products",
        400_000,
        [
            *(_phrase(f"label{n}", ENGLISH, 1 + n % 4) for n in range(20)),
            *_mostly_null([_phrase(f"local{n}", WORLDWIDE, 3) for n in range(8)]),
            f"repeat({_phrase('story', ENGLISH, 12)}, 1 + {_random('length', 20)})",
            "unhex(md5(i::VARCHAR))",
            _double("weight"),
        ],
    ),
]

SHAPES = {table.name: [table] for table in _TABLES} | {
    "small_tables": [_table(f"t{n:03}", 100 + 10 * n, _everyday_columns(4 + n % 8)) for n in range(200)],
}
