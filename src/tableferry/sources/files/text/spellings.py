"""The ways in which text spells values of other types. Each gives the exact values, or raises ValueError."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tableferry.errors import Misfit
from tableferry.model import schema
from tableferry.model.schema import TEXT, Kind, Type
from tableferry.model.text_files import DecimalMark, TextOptions
from tableferry.rows.convert import convert
from tableferry.rows.ranges import check_range, digits_in
from tableferry.sources.files.text.json_lines import unquoted
from tableferry.sources.files.text.numbers import PLAIN, Digits, plain_digits, to_decimals

_SCIENTIFIC = rf"{PLAIN}([eE][+-]?\d{{1,3}})?"
_NOT_FINITE = r"NaN|nan|-?(inf|Inf|Infinity)"
_DAY = r"\d{4}-\d\d-\d\d"
_ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"
_LONG_TEXT_BYTES = 1 << 20
_BOOLEANS = pa.array(["true", "TRUE", "True", "false", "FALSE", "False"])


@dataclass(frozen=True)
class Spelling:
    name: str
    type: Type  # a decimal's size comes from `measure`
    parse: Callable[[pa.Array, Type], pa.Array]
    # For numbers. It comes first, and raises ValueError too.
    measure: Callable[[pa.Array], Digits] | None = None
    prepare: Callable[[pa.Array], pa.Array] = lambda texts: texts
    includes: tuple[str, ...] = ()  # the spellings whose values are all values of this one too
    # A column stays text if all its values match this, as they may mean something else.
    doubt: str | None = None


def csv_spellings(options: TextOptions, may_group_by_points: bool) -> list[Spelling]:
    """In the order in which to try them. Unless commas part the fields, 1.234 may be over a thousand."""
    numbers = _numbers()
    numbers[2:] = [replace(each, doubt=rf"\d+([eE]\d+)?|{_NOT_FINITE}") for each in numbers[2:]]  # 12E3 may be a code
    if options.decimal_mark:
        numbers = [replace(each, prepare=partial(_with_point, mark=options.decimal_mark)) for each in numbers]
    elif may_group_by_points:
        numbers[1] = replace(numbers[1], doubt=r"-?(\d{1,3}|[1-9]\d{0,2}\.\d{3})")
    return [*map(_formatted_date, options.date_format), _BOOLEAN, *numbers, *_times()]


def json_spellings(options: TextOptions) -> list[Spelling]:
    """Of values as JSON writes them, so "12" is no number."""
    times = [replace(each, prepare=_strings) for each in (*map(_formatted_date, options.date_format), *_times())]
    typed = [_BOOLEAN, *_numbers(), *times]
    names = (*(each.name for each in typed), "scalar")
    return [
        *typed,
        Spelling("scalar", TEXT, _scalars, includes=names),
        Spelling("json", schema.VALID_JSON, lambda texts, _: texts, includes=names),
    ]


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def _require(texts: pa.Array, pattern: str) -> None:
    _require_first(texts, pattern)
    if matches(texts, pattern).false_count:
        raise ValueError


def _require_first(texts: pa.Array, pattern: str) -> None:
    """This settles most columns, and Python keeps its patterns compiled."""
    if texts[:1].nbytes > _LONG_TEXT_BYTES:  # Python would hold two more copies of it
        if matches(texts[:1], pattern).false_count:
            raise ValueError
    elif (first := texts[0].as_py()) is not None and not re.fullmatch(pattern, first, re.ASCII):
        raise ValueError


def _cast(texts: pa.Array, wanted: Type) -> pa.Array:
    return texts.cast(wanted.arrow)


def _converted(pattern: str, texts: pa.Array, wanted: Type) -> pa.Array:
    _require(texts, pattern)
    try:
        return check_range(convert(texts, TEXT, wanted), wanted)
    except Misfit:
        raise ValueError from None


def _booleans(texts: pa.Array, _: Type) -> pa.Array:
    places = pc.index_in(texts, _BOOLEANS)
    if places.null_count != texts.null_count:
        raise ValueError
    return pc.less(places, len(_BOOLEANS) // 2)


_BOOLEAN = Spelling("boolean", schema.BOOLEAN, _booleans)


def _numbers() -> list[Spelling]:
    any_decimal = schema.decimal_for(0, 0)
    return [
        Spelling("integer", schema.INT64, _cast, plain_digits),
        Spelling("decimal", any_decimal, to_decimals, plain_digits, includes=("integer",)),
        Spelling("float", schema.FLOAT64, partial(_converted, f"{_SCIENTIFIC}|{_NOT_FINITE}")),
        Spelling("scientific", any_decimal, partial(_converted, _SCIENTIFIC), _scientific_digits),
    ]


def _scientific_digits(texts: pa.Array) -> Digits:
    _require(texts, _SCIENTIFIC)
    digits = digits_in(texts)
    assert digits is not None
    return digits


def _with_point(texts: pa.Array, mark: DecimalMark) -> pa.Array:
    """Without the other mark, or spaces, where they part the thousands."""
    other = "," if mark == "." else "."
    separator = f"[{other} '’\u00a0\u202f]"
    grouped = rf"-?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d+)?"
    if pc.match_substring_regex(texts, separator).true_count:
        _require(texts, f"{grouped}|[^{separator[1:]}*")
        texts = pc.replace_substring_regex(texts, separator, "")
    return texts if mark == "." else pc.replace_substring(texts, mark, ".")


def _times() -> list[Spelling]:
    def stamp(digits: int) -> str:
        return rf"{_DAY}[T ]\d\d:\d\d(:\d\d(\.\d{{1,{digits}}})?)?"

    return [
        Spelling("date", schema.DATE, partial(_iso, None)),
        Spelling("timestamp", schema.TIMESTAMP, partial(_iso, f"{_DAY}|{stamp(6)}"), includes=("date",)),
        Spelling("timestamp(9)", Type(Kind.TIMESTAMP, nanoseconds=True), partial(_iso, f"{_DAY}|{stamp(9)}")),
        Spelling("timestamptz", schema.TIMESTAMPTZ, partial(_iso, stamp(6) + _ZONE)),
        Spelling("timestamptz(9)", Type(Kind.TIMESTAMPTZ, nanoseconds=True), partial(_iso, stamp(9) + _ZONE)),
        Spelling("time", schema.TIME, _time_of_day),
    ]


def _iso(pattern: str | None, texts: pa.Array, wanted: Type) -> pa.Array:
    """Arrow takes only YYYY-MM-DD as a date, but more than we do as a timestamp."""
    if wanted.nanoseconds:  # which reach only from 1677 to 2262
        return _converted(str(pattern), texts, wanted)
    (_require if pattern else _require_first)(texts, pattern or _DAY)
    try:
        # An older pyarrow's own cast wraps a far date around in nanoseconds.
        return check_range(convert(texts, TEXT, wanted) if wanted.nanoseconds else texts.cast(wanted.arrow), wanted)
    except Misfit:
        raise ValueError from None


def _time_of_day(texts: pa.Array, wanted: Type) -> pa.Array:
    """With its seconds, since 12:30 may be minutes and seconds."""
    _require(texts, r"\d\d:\d\d:\d\d(\.\d{1,6})?")
    return pc.binary_join_element_wise("1970-01-01 ", texts, "").cast(pa.timestamp("us")).view(wanted.arrow)


def _formatted_date(pattern: str) -> Spelling:
    has_time = any(code in pattern for code in ("%H", "%I"))
    wanted = schema.TIMESTAMPTZ if "%z" in pattern else schema.TIMESTAMP if has_time else schema.DATE
    return Spelling(pattern, wanted, partial(_by_format, pattern))


def _by_format(pattern: str, texts: pa.Array, wanted: Type) -> pa.Array:
    """Through Python, since Arrow's strptime makes 2 March of 31 February."""

    def parse(text: str) -> object:
        moment = datetime.strptime(text, pattern)
        if text.isdecimal() and moment.strftime(pattern) != text:  # 2024111 may be in January or November
            raise ValueError
        return moment.date() if wanted.kind is Kind.DATE else moment.astimezone(UTC) if moment.tzinfo else moment

    encoded = pc.dictionary_encode(texts)
    try:
        return pa.array(map(parse, encoded.dictionary.to_pylist()), wanted.arrow).take(encoded.indices)
    except OverflowError:
        raise ValueError from None


def _strings(values: pa.Array) -> pa.Array:
    if pc.starts_with(values, '"').false_count:
        raise ValueError
    return unquoted(values)


def _scalars(values: pa.Array, _: Type) -> pa.Array:
    if pc.starts_with(values, "{").true_count or pc.starts_with(values, "[").true_count:
        raise ValueError
    return unquoted(values)
