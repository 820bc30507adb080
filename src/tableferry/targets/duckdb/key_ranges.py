"""Cutting a join of the staged rows and their table into ranges of the key, each small enough to stay in memory.

That pays only where rows lie roughly in the key's order. Otherwise each range would read all of both tables. Long
rows are cut in any order, since their keys are few and a scan fetches only the long values that it needs.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from math import ceil

from tableferry.connect import duck
from tableferry.model.schema import INTEGERS
from tableferry.targets.base import TargetColumn, WritePlan
from tableferry.targets.sql import Dialect, Session

VALUES_IN_A_RANGE = 2_000_000
LONG_BYTES_IN_A_RANGE = 16 << 20
_MOST_RANGES = 64  # each may have to scan the whole key column
_MOST_READS_OF_A_VECTOR = 2  # on average

_Span = Sequence[int]  # the least and the greatest key in a vector, which is what a scan can skip


def find(
    session: Session, dialect: Dialect, write_plan: WritePlan, staged: str, rows: int, long_bytes: int
) -> list[str]:
    """See `Session.key_ranges`. `long_bytes` is the size of the staged rows if they are long, and otherwise 0."""
    wanted = long_bytes / LONG_BYTES_IN_A_RANGE or rows * len(write_plan.columns) / VALUES_IN_A_RANGE
    count = min(ceil(wanted), _MOST_RANGES)
    if count < 2 or (column := _ordering_column(write_plan)) is None:
        return []
    name = dialect.quote(column.name)
    if long_bytes:
        shares = [step / count for step in range(1, count)]
        ((quantiles,),) = session.rows(f"SELECT quantile_disc({name}, {shares}) FROM {staged}")
        return _between(name, sorted(set(quantiles or ())))

    def spans_in(table: str) -> list[_Span]:
        vectors = f"{table} WHERE {name} IS NOT NULL GROUP BY rowid // {duck.VECTOR_ROWS}"
        return session.rows(f"SELECT MIN({name}), MAX({name}) FROM {vectors}")

    spans = spans_in(staged)
    step = len(spans) // count + 1
    cuts = sorted(set(sorted(least for least, _ in spans)[step::step]))
    if not (cuts and _is_ordered(spans, cuts) and _is_ordered(spans_in(dialect.table(write_plan.name)), cuts)):
        return []
    return _between(name, cuts)


def _between(name: str, cuts: Sequence[int]) -> list[str]:
    if not cuts:
        return []
    between = (f"{name} >= {low:d} AND {name} < {high:d}" for low, high in pairwise(cuts))
    return [f"({name} < {cuts[0]:d} OR {name} IS NULL)", *between, f"{name} >= {cuts[-1]:d}"]


def can_cut(write_plan: WritePlan) -> bool:
    """Whether the load's only join of whole rows is the one that `find` cuts, if they are long."""
    return write_plan.mode.upserts and write_plan.key_is_unique and _ordering_column(write_plan) is not None


def has_row_ids(write_plan: WritePlan) -> bool:
    """A column can hide them."""
    return all(each.name.lower() != "rowid" for each in (*write_plan.columns, *(write_plan.stored.columns or ())))


def _ordering_column(write_plan: WritePlan) -> TargetColumn | None:
    """One of the key that both tables hold as the same integers. Both must have row ids."""
    if write_plan.staged_in or write_plan.retyped or not has_row_ids(write_plan):
        return None
    return next(
        (each for each in write_plan.key_columns if each.type.kind in INTEGERS and not each.needs_cast_check), None
    )


def _is_ordered(spans: Sequence[_Span], cuts: Sequence[int]) -> bool:
    reads = sum(bisect_right(cuts, greatest) - bisect_right(cuts, least) + 1 for least, greatest in spans)
    return reads <= _MOST_READS_OF_A_VECTOR * len(spans)
