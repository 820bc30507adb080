"""Values that copy tools tend to damage: for each case, a logical type and what to put in a column of it."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from math import inf, nan

_INDIA = timezone(timedelta(hours=5, minutes=30))

CASES = {
    "booleans": ("boolean", [True, False]),
    "int16": ("int16", [-32768, 32767, 0, 1, 7, -3]),
    "int32": ("int32", [-(2**31), 2**31 - 1]),
    "int64": ("integer", [9007199254740993, -(2**63), 2**63 - 1, 2**63 - 1, 2**63 - 1]),
    "unsigned int64": ("decimal(20,0)", [Decimal(18446744073709551615), Decimal(0)]),
    "money": ("decimal(10,2)", [Decimal("0.99"), Decimal("-99999999.99"), Decimal("10000.00"), Decimal("-0.01")]),
    "thirty digits": ("decimal(30,12)", [Decimal("123456789012345678.000000000001"), Decimal("-0.000000000001")]),
    "widest decimals": ("decimal(38,0)", [Decimal("9" * 38), Decimal("9" * 38), Decimal("-" + "9" * 38)]),
    "finest decimals": ("decimal(38,37)", [Decimal("9." + "9" * 37), Decimal("-1e-37")]),
    "float32": ("float32", [1.2345678, -3.4028235e38, 0.1]),
    "float64": ("float", [0.1, 1.7976931348623157e308, -1e23, 0.30000000000000004]),
    "smallest floats": ("float", [5e-324, -2.2250738585072014e-308]),
    "negative zero": ("float", [-0.0]),
    "nan and infinities": ("float", [nan, inf, -inf, 1.5]),
    "float32 nan and infinities": ("float32", [nan, inf, -inf]),
    "words for null": ("text", ["", "NULL", "None", "\\N", "null", "\\."]),
    "awkward text": ("text", ["a\nb", "a\r\nb\r", "a\tb", '"it\'s", she said', "🚢 größe", "end\\", " pad  ", "%s ?"]),
    "five emoji": ("text(5)", ["🚢🚢🚢🚢🚢", "abcde"]),
    "text with nul": ("text", ["a\0b"]),
    "text of 65,536 bytes": ("text", ["é" * 32768]),
    "bytes": ("binary", [b"\x00\xff\x80", b"", b"\\x00", b"\n"]),
    "json": ("json", ['{"a": [1, "é🚢", null], "b": {"c": 1.5}}', "[]", '"text"', '"null"', "true", "-7"]),
    "json null": ("json", ["null"]),
    "json with 20 digits": ("json", ['{"n": 12345678901234567891}']),
    "json with 60 digits": ("json", ['{"n": 1' + "0" * 58 + "1}"]),
    "json with nul": ("json", ['{"a": "\\u0000"}']),
    "json with a key twice": ("json", ['{"a": 1, "a": 2}']),
    "uuids": ("uuid", ["00000000-0000-0000-0000-000000000000", "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"]),
    "dates": ("date", [date(1, 1, 1), date(9999, 12, 31), date(1582, 10, 10), date(1969, 12, 31)]),
    "times": ("time", [time(0), time(23, 59, 59, 999999), time(13, 14, 15)]),
    "timestamps": ("timestamp", [datetime.min, datetime.max, datetime(1969, 12, 31, 23, 59, 59, 1)]),
    "a wall time that some zones skip": ("timestamp", [datetime(2024, 3, 31, 2, 30), datetime(2024, 3, 10, 2, 30)]),
    "instants": ("timestamptz", [datetime(2024, 6, 1, 12, tzinfo=_INDIA), datetime(1900, 1, 1, 0, 0, 0, 1, UTC)]),
    "nanoseconds": ("timestamp(9)", ["2024-01-02 03:04:05.123456789", "1969-12-31 23:59:59.999999999"]),
    "nanoseconds that are zero": ("timestamp(9)", ["2024-01-02 03:04:05.123456000"]),
    "durations": (
        "duration",
        [timedelta(hours=838, minutes=59, seconds=59), timedelta(minutes=-15), timedelta(microseconds=-1), timedelta()],
    ),
}
