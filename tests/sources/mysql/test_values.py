"""Every MySQL type, with the values that copy tools get wrong, through both readers."""

import datetime as dt
import random
import struct
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pytest

from tableferry.errors import Misfit, SourceError
from tableferry.schema import parse_type
from tableferry.sources.base import Selection, Since
from tableferry.sources.mysql.types import Declared, make_column
from tests.sources.mysql.support import OtherDriver, read, select, values


def duration(hours, minutes, seconds, microseconds=0):
    return dt.timedelta(hours=hours, minutes=minutes, seconds=seconds, microseconds=microseconds)


def float32(number):
    return struct.unpack("f", struct.pack("f", number))[0]


def same(*numbers):
    return {str(number): number for number in numbers}


TEXTS = ["", "NULL", "None", "\\N", "a\nb\r\t\"'😀\\", "nul\0", "spaces  "]
HUGE = "12345678901234567890123456789012345.123456789012345678901234567890"
POINT = struct.pack("<BIdd", 1, 1, 13.5, 52.5)

# The declared type, the logical one, and each SQL literal with the value that must arrive.
CASES = [
    ("TINYINT(1)", "int16", same(0, 1, 7, -3, -128)),
    ("TINYINT UNSIGNED", "int16", same(255)),
    ("SMALLINT", "int16", same(-32768, 32767)),
    ("SMALLINT UNSIGNED", "int32", same(65535)),
    ("MEDIUMINT", "int32", same(-8388608, 8388607)),
    ("MEDIUMINT UNSIGNED", "int32", same(16777215)),
    ("INT", "int32", same(-(2**31), 2**31 - 1)),
    ("INT(8) ZEROFILL", "integer", same(7, 2**32 - 1)),
    ("BIGINT", "integer", same(9007199254740993, -(2**63), 2**63 - 1)),
    ("BIGINT UNSIGNED", "decimal(20,0)", same(0, 2**63, 2**64 - 1)),
    ("YEAR", "int16", same(0, 1901, 2155)),
    ("BIT(1)", "boolean", {"0": False, "1": True}),
    ("BIT(9)", "integer", same(0, 49, 511)),
    ("BIT(64)", "decimal(20,0)", same(1, 2**64 - 1)),
    ("DECIMAL(30,12)", "decimal(30,12)", same(Decimal("123456789012345678.000000000001"))),
    ("DECIMAL(3,3)", "decimal(3,3)", same(Decimal("-0.001"), Decimal("0.999"))),
    ("DECIMAL(8,2) ZEROFILL", "decimal(8,2)", same(Decimal("1.50"), Decimal(0))),
    ("DECIMAL(65,30)", "decimal(38,10)", same(Decimal("-100.25"), Decimal(0))),
    ("DECIMAL(65,0)", "decimal(38,0)", same(10**37)),
    ("DECIMAL(65,30) ZEROFILL", "text", {HUGE: HUGE, "1.5": "1.5" + "0" * 29}),
    ("FLOAT", "float32", {"1.2345678": float32(1.2345678), "3.4e38": float32(3.4e38), "1e-45": float32(1e-45)}),
    ("FLOAT(7,2)", "float32", {"1.1": float32(1.1)}),
    ("DOUBLE", "float", same(5e-324, -1.7976931348623157e308, 0.1 + 0.2, -1.2345678901234567e-5)),
    ("DOUBLE(20,3) ZEROFILL", "float", same(0.125)),
    ("DATE", "date", {"'0001-01-01'": dt.date.min, "'9999-12-31'": dt.date.max}),
    ("DATETIME(6)", "timestamp", {f"'{v}'": v for v in (dt.datetime.min, dt.datetime.max, dt.datetime(2024, 6, 1, 9))}),
    ("TIMESTAMP(3)", "timestamptz", {"'2024-06-01 12:00:00.5'": dt.datetime(2024, 6, 1, 10, 0, 0, 500_000, dt.UTC)}),
    (
        "TIME",
        "duration",
        {"'838:59:59'": duration(838, 59, 59), "'-00:15:00'": -duration(0, 15, 0), "0": dt.timedelta()},
    ),
    ("TIME(6)", "duration", {"'-100:00:00.000001'": -duration(100, 0, 0, 1)}),
    ("VARCHAR(20)", "text(20)", {f"_utf8mb4 X'{text.encode().hex()}'": text for text in TEXTS}),
    ("CHAR(5)", "text(5)", {"'ab'": "ab", "'😀😀😀😀😀'": "😀" * 5}),
    ("VARCHAR(5) COLLATE utf8mb4_bin", "text(5)", {"'ß'": "ß"}),
    ("TEXT CHARACTER SET latin1", "text", {"_latin1 X'80818D8F909DE9'": "€\x81\x8d\x8f\x90\x9dé"}),
    ("TINYTEXT CHARACTER SET utf16", "text", {"'😀a'": "😀a"}),
    ("TEXT CHARACTER SET sjis", "text", {"'日本?'": "日本?"}),
    ("CHAR(3) CHARACTER SET ascii", "text(3)", {"'a?'": "a?"}),
    ("ENUM('b', 'a unsigned')", "text", {"'a unsigned'": "a unsigned", "'unlisted'": ""}),
    ("SET('x', 'y')", "text", {"'y,x'": "x,y", "''": ""}),
    ("BINARY(3)", "binary(3)", {"X'FF'": b"\xff\0\0"}),
    ("VARBINARY(3)", "binary(3)", {"X'00FF80'": b"\0\xff\x80", "''": b""}),
    ("BLOB", "binary", {"REPEAT(X'FE', 300)": b"\xfe" * 300}),
    ("JSON", "json", {"'null'": "null", "'[12345678901234567890]'": "[12345678901234567890]", "'\"é\"'": '"é"'}),
    ("POINT", "binary", {"ST_GeomFromText('POINT(13.5 52.5)', 3857)": POINT}),
    ("UUID", "uuid", {"'123E4567-E89B-12D3-A456-426614174000'": "123e4567-e89b-12d3-a456-426614174000"}),
    ("INET6", "text", {"'2001:db8::1'": "2001:db8::1"}),
]


def test_each_type_from_a_table_a_view_and_a_query(db, reader):
    height = 1 + max(len(expected) for _, _, expected in CASES)
    rows = zip(*([*expected, *["NULL"] * (height - len(expected))] for _, _, expected in CASES), strict=True)
    db.run(
        f"CREATE TABLE t ({', '.join(f'c{n} {declared} NULL' for n, (declared, _, _) in enumerate(CASES))})",
        f"INSERT INTO t VALUES {', '.join('(' + ', '.join(row) + ')' for row in rows)}",
        "CREATE VIEW v AS SELECT * FROM t",
    )
    wanted = {d: [*expected.values(), *[None] * (height - len(expected))] for d, _, expected in CASES}

    def found(source, selection):
        return {case[0]: column.to_pylist() for case, column in zip(CASES, read(source, selection), strict=True)}

    with db.source() as source:
        selection = select(source)
        assert [column.type for column in selection.table.columns] == [parse_type(case[1]) for case in CASES]
        for each in (selection, select(source, "v"), select(source, query="SELECT * FROM t -- all of it")):
            assert found(source, each) == wanted
        assert ["WKB" in note for note in selection.table.notes] == [True, False]


def test_another_driver_with_its_own_character_set(db):
    db.run(
        "CREATE TABLE t (`名` TEXT, b BLOB, n BIGINT UNSIGNED, d DECIMAL(6,2), f FLOAT)",
        "INSERT INTO t VALUES ('😀', X'FF', 18446744073709551615, 1.25, 1.2345678)",
    )
    expected = [("😀", b"\xff", 2**64 - 1, Decimal("1.25"), float32(1.2345678))]
    with db.connect(charset="latin1") as connection, db.borrow(OtherDriver(connection)) as source:
        assert source.identity == f"mysql://{db.endpoint.host}:{db.endpoint.port}/{db.name}"
        for selection in (select(source), select(source, query="SELECT CONCAT(`名`) AS s, b, n, d, f FROM t")):
            assert [tuple(row.values()) for row in read(source, selection).to_pylist()] == expected


def test_computed_columns_of_a_query(db, reader):
    db.run("CREATE TABLE t (n INT, d DECIMAL(20,2))", "INSERT INTO t VALUES (2147483647, 1), (2147483647, 2.5)")
    query = "SELECT COUNT(*), SUM(n) s, SUM(d) d, NULL nothing, 1/4 q, '50%?' p, MAX(n) * 4 m FROM t"
    with db.source() as source:
        (row,) = read(source, select(source, query=query)).to_pylist()
    assert row == {"COUNT(*)": 2, "s": 2**32 - 2, "d": 3.5, "nothing": None, "q": 0.25, "p": "50%?", "m": 2**33 - 4}


def test_a_computed_bit_is_refused_unless_it_is_made_a_number(db, reader):
    db.run("CREATE TABLE t (b BIT(8))", "INSERT INTO t VALUES (3)")
    with db.source() as source:
        with pytest.raises(SourceError, match=r"'c'\. Add \+ 0"):
            select(source, query="SELECT COALESCE(b, b) c, COUNT(*) FROM t")
        for query in (
            "SELECT COALESCE(b, b) + 0 c, COUNT(*) FROM t",
            "SELECT b, COUNT(*) FROM t GROUP BY b ORDER BY 2 LIMIT 5",
            "WITH w AS (SELECT b FROM t) SELECT b FROM w",
        ):
            assert values(source, select(source, query=query)) == [3]


@pytest.mark.parametrize("declared", ["DATE", "DATETIME(3)", "TIMESTAMP"])
def test_a_zero_date_is_null_and_counted_once(db, reader, declared):
    db.run(f"CREATE TABLE t (d {declared} NOT NULL)", "INSERT INTO t VALUES (0), ('2024-01-05'), (0)")
    with db.source() as source:
        selection = select(source)
        assert selection.table.columns[0].nullable
        assert [value is None for value in values(source, selection)] == [True, False, True]
        assert source.remarks(selection.table) == ["Column 'd' has 2 zero dates (0000-00-00), copied as NULL."]
        assert source.remarks(selection.table) == []
        assert values(source, select(source, since=Since("d", dt.date(2030, 1, 1), nulls=True))) == [None, None]


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("DATE", "2024-00-10"),
        ("DATE", "2019-02-31"),
        ("DATE", "0000-01-01"),
        ("DATETIME", "2024-01-00 01:02:03"),
        ("DATETIME(6)", "0000-00-00 00:00:00.500000"),
    ],
)
def test_a_false_date_is_refused_or_kept_as_text(db, reader, declared, value):
    db.run(f"CREATE TABLE t (d {declared})", f"INSERT INTO t VALUES ('{value}'), (NULL)")
    with db.source() as source:
        with pytest.raises(Misfit) as caught:
            read(source)
        assert (caught.value.column, caught.value.value, caught.value.remedy) == ("d", value, "text")
        assert values(source, select(source, as_text=["d"])) == [value, None]


@pytest.mark.parametrize(
    ("charset", "value"), [("utf8mb4", b"\xed\xa0\x80"), ("ascii", b"a\xe9"), ("cp1250", b"?\x81")]
)
def test_text_with_no_place_in_unicode_is_refused(db, reader, charset, value):
    db.run(f"CREATE TABLE t (s TEXT CHARACTER SET {charset})", f"INSERT INTO t VALUES ('?'), (X'{value.hex()}')")
    with db.source() as source:
        with pytest.raises(Misfit) as caught:
            read(source)
        assert (caught.value.column, caught.value.value) == ("s", value)
        assert values(source, select(source, query="SELECT CONVERT(s USING binary) b FROM t")) == [b"?", value]


def test_values_larger_than_a_packet(db, reader):
    sizes = [20 << 20, 0xFFFFFF - 6, 0, 0xFFFFFF - 4]  # the second fills a binary packet, the last a text one
    db.run("CREATE TABLE t (n INT)", f"INSERT INTO t VALUES {', '.join(f'({size})' for size in sizes)}")
    with db.source() as source:
        found = values(source, select(source, query="SELECT REPEAT(X'FE', n) AS b FROM t"))
    assert [(len(value), value.count(b"\xfe")) for value in found] == [(size, size) for size in sizes]


def test_a_cursor_is_an_instant_whatever_the_servers_zone(db, reader):
    db.run("CREATE TABLE t (at TIMESTAMP)", "INSERT INTO t VALUES ('2024-06-01 11:59:59'), ('2024-06-01 12:00:00')")
    ten = dt.datetime(2024, 6, 1, 10, tzinfo=dt.UTC)
    with db.source() as source:
        assert values(source, select(source, since=Since("at", ten))) == [ten]
        assert len(values(source, select(source, since=Since("at", ten.replace(year=1900))))) == 2


def random_column(rng):
    """A declared type, and a function that makes a literal for it. The server clamps what is out of range."""

    def digits(most):
        return "".join(rng.choices("00123456789", k=rng.randint(0, most))) or "0"

    def day():
        return rng.choice(["0000-00-00", *[dt.date.fromordinal(rng.randint(1, 3_652_059))] * 5])

    def clock(hours):
        return f"{rng.randint(0, hours)}:{rng.randint(0, 59)}:{rng.randint(0, 59)}.{digits(6)}"

    def moment():
        return "0" if (date := day()) == "0000-00-00" else f"'{date} {clock(22)}'"

    def text():
        return f"_utf8mb4 X'{''.join(rng.choices('aZ é€😀,?' + chr(0), k=rng.choice([0, 3, 251]))).encode().hex()}'"

    precision, fraction = rng.randint(1, 65), rng.randint(0, 6)
    scale = rng.randint(0, min(precision, 30))
    sign = rng.choice(["", "", " UNSIGNED", " ZEROFILL"])
    integer = rng.choice(["TINYINT", "SMALLINT", "MEDIUMINT", "INT", "BIGINT"])
    return rng.choice(
        [
            (integer + sign, lambda: rng.choice([1, -1]) * rng.getrandbits(rng.randint(1, 65))),
            (f"BIT({rng.randint(1, 64)})", lambda: rng.getrandbits(rng.randint(1, 64))),
            (f"DECIMAL({precision},{scale}){sign}", lambda: f"{rng.choice('+-')}{digits(precision)}.{digits(scale)}"),
            ("FLOAT" + rng.choice(["", "(12,4)"]) + sign, lambda: f"{rng.uniform(-9, 9):.9f}e{rng.randint(-46, 37)}"),
            ("DOUBLE" + rng.choice(["", "(30,9)"]), lambda: f"{rng.uniform(-9, 9):.17f}e{rng.randint(-325, 307)}"),
            ("DOUBLE", lambda: f"{rng.uniform(-9, 9):.17f}e{rng.randint(-22, 22)}"),
            ("YEAR", lambda: rng.randint(1890, 2155)),
            ("DATE", lambda: f"'{day()}'"),
            (f"DATETIME({fraction})", moment),
            (f"TIMESTAMP({fraction})", lambda: f"FROM_UNIXTIME({rng.getrandbits(31)}.{digits(6)})"),
            (f"TIME({fraction})", lambda: f"'{rng.choice(['', '-'])}{clock(838)}'"),
            (rng.choice(["CHAR(9)", "VARCHAR(255)", "TEXT", "TEXT CHARSET latin1", "TEXT CHARSET utf32"]), text),
            (
                rng.choice(["BINARY(4)", "VARBINARY(9)", "BLOB"]),
                lambda: f"X'{rng.randbytes(rng.randrange(300)).hex()}'",
            ),
            ("SET('a', 'é', 'c')", lambda: rng.randrange(8)),
            ("JSON", lambda: f"JSON_ARRAY({digits(25).lstrip('0') or 0}, 'é')"),
        ]
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_readers_agree_on_random_tables(db, use_reader, seed):
    rng = random.Random(seed)
    columns = [random_column(rng) for _ in range(rng.choice([6, 7, 30, 40]))]
    nulls = rng.choice([0, 0.1, 0.9])
    rows = [", ".join("NULL" if rng.random() < nulls else str(make()) for _, make in columns) for _ in range(300)]
    db.run(
        f"CREATE TABLE t ({', '.join(f'c{n} {declared} NULL' for n, (declared, _) in enumerate(columns))})",
        f"INSERT INTO t VALUES ({'), ('.join(rows)})",
    )
    results = []
    with db.source() as source:
        selection = select(source)
        for name in ("plain", "tuned"):
            use_reader(name)
            results.append((read(source, selection).combine_chunks(), source.remarks(selection.table)))
    (plain, plain_remarks), (tuned, tuned_remarks) = results
    assert plain.num_rows == 300
    assert tuned_remarks == plain_remarks
    for (declared, _), one, other in zip(columns, plain, tuned, strict=True):
        bits = {pa.float32(): pa.int32(), pa.float64(): pa.int64()}.get(one.type, one.type)
        assert one.chunk(0).view(bits).equals(other.chunk(0).view(bits)), declared


def test_a_vector_is_asked_for_as_plain_bytes(db, reader):
    """The server here has no VECTOR, so a binary column is described as one."""
    packed = struct.pack("<2f", 1.5, -2.0)
    db.run("CREATE TABLE t (v VARBINARY(8))", f"INSERT INTO t VALUES (X'{packed.hex()}')")
    with db.source() as source:
        table = select(source).table
        selection = Selection(replace(table, columns=(make_column("v", Declared("vector"), "vector(2)", True),)))
        assert "CAST(`v` AS BINARY)" in source.select(selection)
        assert values(source, selection) == [packed]
