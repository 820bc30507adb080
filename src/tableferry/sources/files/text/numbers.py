"""Numbers in plain digits, checked and converted on their bytes: a pattern and Arrow's cast take twice as long."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tableferry.model.schema import Type

# Leading zeros and a plus sign belong to codes and telephone numbers.
PLAIN = r"-?((0|[1-9]\d*)(\.\d+)?|\.\d+)"

Digits = tuple[int, int]  # the most before the point, and after it

_MINUS, _POINT, _ZERO = b"-.0"
_INT64_DIGITS = 18
_MOST_BYTES = 1000  # no type holds so many digits, and the checks would take three copies of a very long text


def plain_digits(texts: pa.Array) -> Digits:
    """Raises ValueError unless each text is `PLAIN`, and short. At least one is not NULL."""
    texts = texts.drop_null()
    text, bounds = _bytes_of(texts)
    starts, ends, sizes = bounds[:-1], bounds[1:], np.diff(bounds)
    if not sizes.all() or sizes.max() > _MOST_BYTES:
        raise ValueError
    signs = text.take(starts) == _MINUS
    others = np.count_nonzero(text - _ZERO > 9) - np.count_nonzero(signs)
    whole, fraction = sizes - signs, 0
    if others == len(texts) and (fraction := _common_scale(text, bounds)):
        whole -= fraction + 1
    elif others:
        points = pc.find_substring(texts, ".").to_numpy()
        has_point = points >= 0
        if others != np.count_nonzero(has_point):
            raise ValueError
        whole = np.where(has_point, points - signs, whole)
        fraction = int((sizes - signs - whole).max()) - 1
    ends_in_a_digit = text.take(ends - 1) - _ZERO <= 9
    if not ends_in_a_digit.all() or ((text.take(starts + signs) == _ZERO) & (whole > 1)).any():
        raise ValueError
    return int(whole.max()), fraction


def to_decimals(texts: pa.Array, wanted: Type) -> pa.Array:
    """For texts that `plain_digits` has shown to fit. Short ones with one scale, as money is, are read as integers."""
    text, bounds = _bytes_of(texts)
    scale = _common_scale(text, bounds)
    if not scale or texts.null_count or np.diff(bounds).max() - scale + wanted.scale > _INT64_DIGITS:
        return texts.cast(wanted.arrow)
    # 12.34 is read as 12034, from which the zero is then taken out.
    digits = text.copy()
    digits[bounds[1:] - scale - 1] = _ZERO
    spelled = pa.Array.from_buffers(pa.string(), len(texts), [None, pa.py_buffer(bounds), pa.py_buffer(digits)])
    numbers = spelled.cast(pa.int64()).to_numpy()
    whole = np.sign(numbers) * (np.abs(numbers) // 10 ** (scale + 1))
    unscaled = (numbers - whole * (9 * 10**scale)) * 10 ** (wanted.scale - scale)
    halves = np.stack([unscaled, unscaled >> 63], axis=1)
    return pa.Array.from_buffers(wanted.arrow, len(texts), [None, pa.py_buffer(halves)])


def _bytes_of(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """All of them in a row, and where each text starts and the last ends."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, texts.offset * 4)
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def _common_scale(text: NDArray[np.uint8], bounds: NDArray[np.int32]) -> int:
    """How many bytes follow a point, if that is the same in every text. Otherwise 0."""
    scale = len(text[: bounds[1]].tobytes().partition(b".")[2])
    is_common = scale and np.diff(bounds).min() > scale and (text.take(bounds[1:] - scale - 1) == _POINT).all()
    return scale if is_common else 0
