"""Where to cut a table's integer key so that the parts hold about as many rows each, without scanning it."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

Range = tuple[int, int]  # without its end

_PIECES_PER_CHUNK = 8
_FAN_OUT = 16
_FEW_ROWS = 64  # cut any finer, and pieces with a row could not be told from empty ones
_MOST_ROUNDS = 17  # enough to close in on one key among 2**64


def find_bounds(keys: Range, rows: int, count: int, estimate: Callable[[Sequence[Range]], list[int]]) -> list[int]:
    """`rows` is the table's estimate, and `estimate` asks the index how many rows lie in each of some ranges."""
    if keys[1] - keys[0] <= rows * 1.2:  # too few gaps to matter
        return [low for low, _ in _divide(keys, count)[1:]]
    weights: dict[Range, int] = {}
    heavy = [keys]
    for _ in range(_MOST_ROUNDS):
        pieces = [piece for whole in heavy for piece in _divide(whole, _FAN_OUT)]
        weights = {piece: weight for piece, weight in weights.items() if piece not in heavy}
        # The optimiser says 1 for an empty range.
        weights |= {piece: weight for piece, weight in zip(pieces, estimate(pieces), strict=True) if weight > 1}
        limit = max(sum(weights.values()) / (count * _PIECES_PER_CHUNK), _FEW_ROWS)
        heavy = [(low, high) for (low, high), weight in weights.items() if weight > limit and high - low > 1]
        if not heavy:
            break
    pieces = sorted(weights)
    before = [0, *accumulate(weights[piece] for piece in pieces)]
    shares = [weight * count // max(before[-1], 1) for weight in before[:-1]]
    return [low for (low, _), (previous, share) in zip(pieces[1:], pairwise(shares), strict=True) if share > previous]


def _divide(whole: Range, count: int) -> list[Range]:
    low, high = whole
    return list(pairwise(dict.fromkeys(low + (high - low) * part // count for part in range(count + 1))))
