"""A cursor's position, and how far before it a row may still change without changing its cursor value."""

import re
import threading
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from tableferry.errors import Misfit
from tableferry.model.schema import FLOATS, NUMBERS, TEXT, TIMESTAMPS, Kind, Type
from tableferry.rows.as_text import render
from tableferry.rows.convert import convert

# The longest transaction whose update is found although it stamped a row with the value that the row already had.
LOOKBACK = timedelta(hours=1)
# A time with no zone may be from a clock that is this far behind UTC.
_WESTMOST_ZONE = timedelta(hours=12)
# Of a number, this share is over an hour if it is a Unix time, whatever its unit.
_LOOKBACK_SHARE = Decimal("0.00001")
_UNIX_UNITS = (1, 10**3, 10**6, 10**9)
# A Unix time with this many digits is more likely a recent one in the next smaller unit.
_UNIX_SECONDS_END = 10**12
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
# The start of a text sorts no later than the whole, so it serves as a position, and fits in a record.
_LONGEST_TEXT = 256


class Position:
    """The greatest cursor value of the rows that it is shown. Any thread may advance it.

    It also keeps the greatest value that is `settled`, which is to say not in the future. One row dated 2099 says
    nothing of how far the source's clock has come.
    """

    def __init__(self, logical: Type, now: datetime, *, is_counter: bool = False) -> None:
        """`now` is no later than the snapshot. A counter, such as an id, is never taken for a Unix time."""
        self._type = logical
        self._now = now.astimezone(UTC)
        self._is_counter = is_counter
        self._lock = threading.Lock()
        self._greatest = self._settled = pa.nulls(1, logical.arrow)
        self.reused_at: datetime | None = None  # as in a `Bookmark`

    def note_reuse(self, is_found: bool, last_found_at: datetime | None) -> None:
        """Of ids that are given out again. It is kept for as long as a transaction of that time may stay open."""
        if is_found:
            self.reused_at = self._now
        elif last_found_at is not None and self._now - last_found_at <= LOOKBACK:
            self.reused_at = last_found_at

    def advance(self, values: pa.Array) -> None:
        if self._type.kind in FLOATS:
            values = values.filter(pc.is_finite(values))
        greatest = settled = self._greatest_of(values)
        if self._is_future(greatest).true_count:
            settled = self._greatest_of(values.filter(pc.invert(self._is_future(values))))
        self._include(greatest, settled)

    def include(self, position: str | None, settled: str | None) -> None:
        """Advance to where another stands."""
        values = (self.parse(text) for text in (position, settled))
        self._include(*(pa.nulls(1, self._type.arrow) if value is None else value for value in values))

    def _include(self, greatest: pa.Array, settled: pa.Array) -> None:
        with self._lock:
            self._greatest = self._greatest_of(pa.concat_arrays([self._greatest, greatest]))
            self._settled = self._greatest_of(pa.concat_arrays([self._settled, settled]))

    def parse(self, text: str | None) -> pa.Array | None:
        """A stored value as an array of one. None also if the column's type has changed and cannot hold it."""
        with suppress(Misfit):
            return None if text is None else convert(pa.array([text], pa.string()), TEXT, self._type)
        return None

    @property
    def text(self) -> str | None:
        return self.text_of(self._greatest)

    @property
    def settled_text(self) -> str | None:
        # Numbers that are all too large for a Unix time are no Unix times.
        is_plain_number = self._type.kind in NUMBERS and self._settled.null_count
        return self.text_of(self._greatest if is_plain_number else self._settled)

    def text_of(self, value: pa.Array) -> str | None:
        text: str | None = render(value, self._type)[0].as_py()
        return text

    def is_before(self, position: str | None, settled: str | None) -> bool:
        """Of where another stood. A row that is dated in the future does not hide that the others have gone back."""
        pairs = [(self._greatest, self.parse(position))]
        if (stored := self.parse(settled)) is not None and not self._is_future(stored).true_count:
            pairs.append((self._settled, stored))
        return any(theirs is not None and not pc.greater_equal(ours, theirs).true_count for ours, theirs in pairs)

    def lookback_from(self, settled: str | None) -> pa.Array | None:
        """The least value that an open transaction may have stamped, when `settled` was. None if any may be."""
        if settled is None or (value := self.parse(settled)) is None:
            return None
        kind = self._type.kind
        if kind in NUMBERS:
            number = Decimal(settled)
            distance = max(int(LOOKBACK.total_seconds()), int(abs(number) * _LOOKBACK_SHARE))
            if kind in FLOATS:
                return pa.array([float(number - distance)], self._type.arrow)
            return self.parse(format(Context(prec=80).subtract(number, distance), "f"))
        if not re.match(_ISO_DATE, settled):
            return value if kind is Kind.TEXT else None
        try:
            if kind in TIMESTAMPS:
                moment = min(datetime.fromisoformat(settled).replace(tzinfo=UTC), self._horizon()) - LOOKBACK
                return self.parse((moment if kind is Kind.TIMESTAMPTZ else moment.replace(tzinfo=None)).isoformat())
            day = min(date.fromisoformat(settled[:10]), self._horizon().date())
            return self.parse((day - timedelta(days=1)).isoformat())
        except (ValueError, OverflowError):  # no real date, or the first one
            return None

    def _horizon(self) -> datetime:
        return self._now if self._type.kind is Kind.TIMESTAMPTZ else self._now - _WESTMOST_ZONE

    def _is_future(self, values: pa.Array) -> pa.Array:
        kind, horizon = self._type.kind, self._horizon()
        if kind in TIMESTAMPS:
            return pc.greater(values, pa.scalar(horizon, values.type))
        if kind is Kind.DATE:
            return pc.greater(values, horizon.date())
        if kind is Kind.TEXT:
            return pc.and_(pc.greater(values, horizon.date().isoformat()), pc.match_substring_regex(values, _ISO_DATE))
        if self._is_counter:
            return pa.repeat(False, len(values))
        numbers, now = values.cast(pa.float64(), safe=False), self._now.timestamp()
        in_each_unit = (
            pc.and_(pc.greater(numbers, now * unit), pc.less(numbers, float(_UNIX_SECONDS_END * unit)))
            for unit in _UNIX_UNITS
        )
        return reduce(pc.or_, in_each_unit)

    def _greatest_of(self, values: pa.Array) -> pa.Array:
        greatest = extreme(values, "max")
        return pc.utf8_slice_codeunits(greatest, 0, _LONGEST_TEXT) if self._type.kind is Kind.TEXT else greatest


def extreme(values: pa.Array, which: str) -> pa.Array:
    """The "min" or "max", as an array of one."""
    if pa.types.is_decimal64(values.type):  # Arrow has neither for these
        return extreme(values.view(pa.int64()), which).view(values.type)
    return pa.repeat(pc.min_max(values)[which], 1)
