"""The one text form of each logical type: plain digits, ISO dates, and no fraction of a second that is all zeros."""

from collections.abc import Collection
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from tableferry.model.schema import TIMESTAMPS, Kind, Type

_SECOND = 1_000_000


def render(array: pa.Array, source: Type) -> pa.Array:
    if source.kind is Kind.DECIMAL:
        return _decimal(array, source)
    if source.kind is Kind.DURATION:
        return _duration(array.view(pa.int64()))
    if source.kind in TIMESTAMPS:
        texts = _without_zero_fraction(array.view(pa.timestamp(array.type.unit)).cast(pa.string()))
        return pc.binary_join_element_wise(texts, "+00:00", "") if source.kind is Kind.TIMESTAMPTZ else texts
    texts = array.cast(pa.string())
    return _without_zero_fraction(texts) if source.kind is Kind.TIME else texts


def literals(array: pa.Array, source: Type, *, whole_floats: bool, floats: Collection[str]) -> pa.Array:
    """As a loosely typed database holds these values: a boolean is 1 or 0, and a decimal an integer or a float.

    With `whole_floats`, a number with no fraction is a float too, and ends in .0. A number that is among `floats`,
    such as 3.0 or 1e-07, is spelled as it is there.
    """
    if source.kind is Kind.BOOLEAN:
        return array.cast(pa.int8()).cast(pa.string())
    if source.kind is Kind.DECIMAL:
        texts = render(array, replace(source, sized_from_data=True))
    elif source.kind is Kind.FLOAT64:
        texts = pa.array([None if value is None else repr(value) for value in array.to_pylist()], pa.string())
        texts = texts if whole_floats else _without_zero_fraction(texts)
    else:
        return render(array, source)
    by_digits = {plain_digits(each).removesuffix(".0"): each for each in floats}
    return pa.array([by_digits.get(text, text) for text in texts.to_pylist()], pa.string())


def plain_digits(number: str | Decimal) -> str:
    """The same digits with no exponent: 1.50E-7 as 0.000000150."""
    return format(Decimal(number), "f")


def without_exponents(texts: pa.Array, exponent_mark: str) -> pa.Array:
    """Numbers in `plain_digits`. Only those that have an exponent pass through Python."""
    has_exponent = pc.match_substring(texts, exponent_mark)
    if not has_exponent.true_count:
        return texts
    plain = [plain_digits(text) for text in texts.filter(has_exponent).to_pylist()]
    return pc.replace_with_mask(texts, has_exponent, pa.array(plain, pa.string()))


def _without_zero_fraction(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r"\.0+$", "")


def _decimal(array: pa.Array, source: Type) -> pa.Array:
    texts = array.cast(pa.string())
    if source.scale > 6:  # Arrow writes 1E-7
        texts = without_exponents(texts, "E")
    if source.sized_from_data and source.scale:
        texts = pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".")
    return texts


def _duration(microseconds: pa.Array) -> pa.Array:
    def digits(size: pa.Array, width: int) -> pa.Array:
        return pc.ascii_lpad(size.cast(pa.string()), width, "0")

    def split(size: pa.Array, unit: int) -> tuple[pa.Array, pa.Array]:
        whole = pc.divide(size, unit)
        return whole, pc.subtract(size, pc.multiply(whole, unit))

    seconds, fraction = split(pc.abs_checked(microseconds), _SECOND)
    minutes, seconds = split(seconds, 60)
    hours, minutes = split(minutes, 60)
    sign = pc.if_else(pc.less(microseconds, 0), "-", "")
    parts = (sign, digits(hours, 2), ":", digits(minutes, 2), ":", digits(seconds, 2), ".", digits(fraction, 6))
    return _without_zero_fraction(pc.binary_join_element_wise(*parts, ""))
