"""For each case, a logical type and values that must come back unchanged beside a NULL."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

CASES = {
    "boolean": ("boolean", [True, False]),
    "int16": ("int16", [0, -(2**15), 2**15 - 1]),
    "int32": ("int32", [0, -(2**31), 2**31 - 1]),
    "integer": ("integer", [0, 1, -1, 9007199254740993, -(2**63), 2**63 - 1]),
    "decimal": ("decimal(10,2)", list(map(Decimal, ["0.00", "0.99", "-0.01", "5.00", "99999999.99", "-99999999.99"]))),
    "wide decimal": (
        "decimal(30,12)",
        list(map(Decimal, ["123456789012345678.000000000001", "-999999999999999999.999999999999", "1e-12", "0"])),
    ),
    "float32": ("float32", [0.0, 1.2345677614212036, -3.4028234663852886e38, 1.1754943508222875e-38]),
    "float": ("float", [0.0, 0.1, -2.5, 1.0, 0.1 + 0.2, 5e-324, 1.7976931348623157e308]),
    "infinity": ("float", [float("inf"), float("-inf")]),
    "nan": ("float", [float("nan")]),
    "text": ("text", ["NULL", "None", "\\N", "a\nb\r\nc\td", "'\"", "größe 😀", "last\\", "trailing  ", "007", "%s ?"]),
    "empty text": ("text", ["", " "]),
    "text with nul": ("text", ["a\0b", "\0"]),
    "binary": ("binary", [b"\x00\xff\x80", b"\0", bytes(range(256))]),
    "empty binary": ("binary", [b""]),
    "json": ("json", ['{"a": [1, 2.5, "größe"], "b": null}', '{"big": 12345678901234567890}', "null", '"text"']),
    "uuid": ("uuid", ["00000000-0000-0000-0000-000000000000", "123e4567-e89b-12d3-a456-426614174000"]),
    "date": ("date", [date(1970, 1, 1), date(1969, 12, 31), date(2024, 2, 29), date.min, date.max]),
    "time": ("time", [time.min, time(13, 14, 15), time(0, 0, 0, 1), time.max]),
    "timestamp": (
        "timestamp",
        [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2024, 3, 31, 2, 30), datetime.min, datetime.max],
    ),
    "timestamptz": (
        "timestamptz",
        [
            datetime(2024, 6, 1, 12, tzinfo=timezone(timedelta(hours=5, minutes=30))),
            datetime(2001, 1, 1, 0, 0, 0, 1, tzinfo=UTC),
        ],
    ),
    "duration": (
        "duration",
        [timedelta(0), timedelta(minutes=-15), timedelta(hours=838, minutes=59, seconds=59), timedelta(microseconds=1)],
    ),
}
