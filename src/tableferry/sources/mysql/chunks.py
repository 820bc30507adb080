"""Where to cut a table's key so that the parts hold about as many rows each, without scanning it."""

import operator
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile

from tableferry.sources.mysql import catalog
from tableferry.sources.mysql.session import Session, text_literal
from tableferry.sources.mysql.types import Declared

Range = tuple[int, int]  # without its end
Bound = int | str | bytes

_PIECES_PER_CHUNK = 8
_FAN_OUT = 16
_FEW_ROWS = 64  # cut any finer, and pieces with a row could not be told from empty ones
_MOST_ROUNDS = 17  # enough to close in on one key among 2**64
_PLACES = 8  # of a text or binary bound, after what all the keys start with
_LETTERS = string.digits + string.ascii_lowercase


def literal(bound: Bound) -> str:
    if isinstance(bound, bytes):
        return f"X'{bound.hex()}'"
    return text_literal(bound) if isinstance(bound, str) else str(bound)


@dataclass(frozen=True)
class Index:
    """A table's primary key. `relation` and `key`, its first column, are quoted."""

    session: Session
    relation: str
    key: str
    rows: int  # an estimate

    def bounds(self, declared: Declared, count: int) -> Sequence[Bound]:
        """Ascending, for up to `count` parts."""
        if declared.name.endswith("int"):
            least, most = self._ends("{}")
            return self._find((int(least), int(most) + 1), count, int) if least != most else []
        if declared.name in ("binary", "varbinary"):
            start = bytes.fromhex(self._shared_start("HEX({})", step=2))
            places = min(_PLACES, (declared.size or 0) - len(start))
            return self._find((0, 256**places - 1), count, lambda number: start + number.to_bytes(places))
        if declared.name in ("char", "varchar"):
            return self._text_bounds(declared.size or 0, count)
        return []

    def _text_bounds(self, size: int, count: int) -> Sequence[Bound]:
        start = "".join(takewhile(str.isascii, self._shared_start("{}")))
        places, base = min(_PLACES, size - len(start)), len(_LETTERS)

        def spell(number: int) -> str:
            return start + "".join(_LETTERS[number // base**place % base] for place in reversed(range(places)))

        bounds = self._find((0, base**places - 1), count, spell)
        # The column's collation has the last word: in Danish, aa comes after z. Bounds out of order would repeat rows.
        order = [f"CONCAT(LEFT({self.key}, 0), {literal(low)}) < {literal(high)}" for low, high in pairwise(bounds)]
        if order and self.session.texts([" AND ".join(order)], f"FROM {self.relation} LIMIT 1") != [["1"]]:
            return [bounds[len(bounds) // 2]]
        return bounds

    def _shared_start(self, shown: str, step: int = 1) -> str:
        least, most = (end or "" for end in self._ends(shown))
        length = sum(takewhile(bool, map(operator.eq, least, most)))
        return least[: length - length % step]

    def _ends(self, shown: str) -> Sequence[str]:
        """The least key and the greatest, each None if the table is empty."""
        ends = [shown.format(f"{end}({self.key})") for end in ("MIN", "MAX")]
        return self.session.texts(ends, f"FROM {self.relation}")[0]

    def _find(self, numbers: Range, count: int, spell: Callable[[int], Bound]) -> list[Bound]:
        """`spell` gives the key that each of the `numbers` stands for."""

        def estimate(ranges: Sequence[Range]) -> list[int]:
            probe = f"SELECT 1 FROM {self.relation} FORCE INDEX (PRIMARY) WHERE {self.key}"
            probes = (f"{probe} >= {literal(spell(a))} AND {self.key} < {literal(spell(b))}" for a, b in ranges)
            return catalog.estimate_rows(self.session, " UNION ALL ".join(probes))[: len(ranges)]

        if numbers[1] - numbers[0] < 2:
            return []
        return list(map(spell, find_bounds(numbers, self.rows, count, estimate)))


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
