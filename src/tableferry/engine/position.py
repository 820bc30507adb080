"""A cursor's position: the greatest value that has been copied."""

import threading
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from tableferry.convert import convert
from tableferry.errors import Misfit
from tableferry.render import render
from tableferry.schema import FLOATS, TEXT, Type


class Position:
    """Any thread may advance it."""

    def __init__(self, logical: Type, *stored: str | None) -> None:
        self._type = logical
        self._lock = threading.Lock()
        self._greatest = pa.nulls(1, logical.arrow)
        for text in stored:
            with suppress(Misfit):  # the column's type has changed under it
                self.advance(convert(pa.array([text], pa.string()), TEXT, logical))

    def advance(self, values: pa.Array) -> None:
        if self._type.kind in FLOATS:
            values = values.filter(pc.is_finite(values))
        greatest = _greatest(values)
        with self._lock:
            self._greatest = _greatest(pa.concat_arrays([self._greatest, greatest]))

    @property
    def value(self) -> pa.Array | None:
        """As an array of one."""
        return None if self._greatest.null_count else self._greatest

    @property
    def text(self) -> str | None:
        text: str | None = render(self._greatest, self._type)[0].as_py()
        return text


def _greatest(values: pa.Array) -> pa.Array:
    if pa.types.is_decimal64(values.type):  # Arrow has no maximum for these
        return _greatest(values.view(pa.int64())).view(values.type)
    return pa.repeat(pc.max(values), 1)
