"""From a column's declared type, which SQLite does not enforce, to the type that holds all of its values."""

import re
from collections.abc import Sequence
from functools import lru_cache

from tableferry.decode.sqlite.decoder import SqliteValue
from tableferry.errors import Misfit
from tableferry.model.schema import (
    BINARY,
    BOOLEAN,
    DATE,
    FLOAT64,
    INT64,
    MAX_PRECISION,
    TEXT,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    VALID_JSON,
    Column,
    Kind,
    Type,
    decimal,
    decimal_for,
)
from tableferry.sources.sqlite.values import digits_of, rule_for

_ANY_DECIMAL = decimal_for(0, 0)
_SIZED_DECIMAL = re.compile(r"(?:DEC|DECIMAL|NUMERIC|NUMBER)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\).*", re.ASCII)
_REAL = "REAL|FLOA|DOUB"

# The first pattern that is found in a declared type decides. The last three are those of SQLite's own affinities.
_DECLARED = {
    r"^BOOL(EAN)?$": BOOLEAN,
    r"^(TIMESTAMPTZ|DATETIMEOFFSET|TIMESTAMP.* WITH TIME ZONE)": TIMESTAMPTZ,
    r"^(SMALL)?DATETIME|^TIMESTAMP": TIMESTAMP,
    r"^DATE$": DATE,
    r"^TIME\b": TIME,
    r"^JSON": VALID_JSON,  # both readers parse each value
    r"^(DEC|DECIMAL|NUMERIC|NUMBER|MONEY)\b": _ANY_DECIMAL,
    r"(?<!PO)INT(?!ERVAL)": INT64,
    r"CHAR|CLOB|TEXT": TEXT,
    _REAL: FLOAT64,
}

# The types to try, in order, where a value does not fit the declared one. Then come text, and binary, which holds all.
_NUMBERS = (INT64, FLOAT64, _ANY_DECIMAL)
_WIDER: dict[Kind, Sequence[Type]] = {
    Kind.BOOLEAN: _NUMBERS,
    Kind.INT64: (FLOAT64, _ANY_DECIMAL),
    Kind.FLOAT64: (_ANY_DECIMAL,),
    Kind.DECIMAL: (FLOAT64,),
    Kind.DATE: (TIMESTAMP, TIMESTAMPTZ, *_NUMBERS),
    Kind.TIMESTAMP: (TIMESTAMPTZ, *_NUMBERS),
    Kind.TIMESTAMPTZ: (TIMESTAMP, *_NUMBERS),
    Kind.TIME: _NUMBERS,
}


@lru_cache
def hinted_type(declared: str) -> Type | None:
    """None where only the values can tell. That goes for BLOB too, which is SQLite's name for "no type"."""
    declared = declared.upper()
    if sized := _SIZED_DECIMAL.fullmatch(declared):
        precision, scale = int(sized[1]), int(sized[2] or 0)
        if 1 <= precision <= MAX_PRECISION and scale <= precision:
            return decimal(precision, scale)
    return next((found for pattern, found in _DECLARED.items() if re.search(pattern, declared)), None)


def type_without_values(declared: str) -> Type:
    return hinted_type(declared) or (BINARY if re.search("BLOB|BINARY|BYTEA", declared.upper()) else TEXT)


def has_real_affinity(declared: str) -> bool:
    return not re.search("INT|CHAR|CLOB|TEXT|BLOB", declared.upper()) and bool(re.search(_REAL, declared.upper()))


def note_on(column: Column) -> str | None:
    """What the report says of a column whose values, and not its declaration, gave it its type."""
    hint = hinted_type(column.declared)
    if column.type == type_without_values(column.declared) and (hint or column.type == BINARY):
        return None
    if hint:
        return f"Column {column.name!r} is declared {column.declared}, but its values need {column.type}."
    declaration = f"is declared {column.declared}" if column.declared else "has no declared type"
    return f"Column {column.name!r} {declaration}; by its values it is copied as {column.type}."


class Ladder:
    """The first of a column's possible types that holds the values shown to it.

    A wider type need not hold all that the one before it did, so show the values again until nothing changes.
    """

    def __init__(self, hint: Type | None) -> None:
        self.type = hint or INT64
        self.changes = 0
        self.has_values = False
        self._rungs = iter((*_WIDER.get(self.type.kind, ()), TEXT, BINARY))
        self._rule = rule_for(self.type)
        self._whole = self._fraction = 0

    def admit(self, value: SqliteValue) -> None:
        self.has_values = True
        while True:
            try:
                self._rule(value)
                return
            except Misfit:
                self.type = self._wider_decimal(value) or next(self._rungs)
                self._rule = rule_for(self.type)
                self.changes += 1

    def _wider_decimal(self, value: SqliteValue) -> Type | None:
        digits = digits_of(value)
        if self.type.kind is not Kind.DECIMAL or digits is None:
            return None
        self._whole, self._fraction = max(self._whole, digits[0]), max(self._fraction, digits[1])
        if self.type.sized_from_data:
            found = decimal_for(self._whole, self._fraction)
            return found if found.kind is Kind.DECIMAL else None
        if self._whole + self._fraction > MAX_PRECISION:
            return None
        # Keep the digits that were declared on either side, as far as there is room for them.
        scale = min(max(self.type.scale, self._fraction), MAX_PRECISION - self._whole)
        return decimal(min(max(self.type.precision - self.type.scale, self._whole) + scale, MAX_PRECISION), scale)
