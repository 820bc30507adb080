"""The query by which a SQL target takes the totals of what it was sent."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from tableferry.model.schema import FLOATS, INTEGERS, TEXTS, Kind, Type
from tableferry.rows.totals import Measure, Measures, Totals
from tableferry.targets.base import TargetColumn
from tableferry.targets.sql.dialect import Dialect

# PostgreSQL and Redshift select at most about 1,600 expressions.
_MOST_AGGREGATES = 1500


class _Aggregate(NamedTuple):
    column: int
    measure: Measure
    sql: str
    power_of_ten: int = 0


class TotalsQuery:
    def __init__(self, dialect: Dialect, table: str, columns: Sequence[TargetColumn]) -> None:
        self._column_count = len(columns)
        self._aggregates = [
            _Aggregate(index, *aggregate)
            for index, column in enumerate(columns)
            for aggregate in _aggregates(dialect, dialect.quote(column.name), column.type)
        ]
        selected = ["COUNT(*)", *(aggregate.sql for aggregate in self._aggregates)]
        self.statements = [
            f"SELECT {', '.join(selected[start : start + _MOST_AGGREGATES])} FROM {table}"
            for start in range(0, len(selected), _MOST_AGGREGATES)
        ]

    def totals(self, results: Sequence[Sequence[Any]]) -> Totals:
        """From the one row that each statement gave."""
        rows, *values = (value for result in results for value in result)
        columns: list[Measures] = [{} for _ in range(self._column_count)]
        for aggregate, value in zip(self._aggregates, values, strict=True):
            measures, measure = columns[aggregate.column], aggregate.measure
            if measure is Measure.NULLS:
                measures[measure] = int(rows - value)
            elif measure not in (Measure.MIN, Measure.MAX):
                share = (value if isinstance(value, int) else Fraction(value or 0)) * 10**aggregate.power_of_ten
                measures[measure] = measures.get(measure, 0) + (int(share) if share.denominator == 1 else float("nan"))
            elif value is not None:
                measures[measure] = float(value)
        return Totals(int(rows), columns)


def _aggregates(dialect: Dialect, value: str, logical: Type) -> Iterator[tuple[Measure, str, int]]:
    def count(condition: str) -> str:
        return f"COUNT(CASE WHEN {condition} THEN 1 END)"

    yield Measure.NULLS, f"COUNT({value})", 0
    if logical.kind in TEXTS or logical.kind is Kind.BINARY:
        yield Measure.BYTES, f"SUM({dialect.byte_length(value, logical)})", 0
    elif logical.kind is Kind.BOOLEAN:
        yield Measure.SUM, count(value), 0
    elif logical.kind is Kind.DECIMAL:
        yield from ((Measure.SUM, sql, power) for sql, power in dialect.decimal_sums(value, logical))
    elif logical.kind in FLOATS:
        is_finite, is_nan, is_infinite = dialect.float_classes(value)
        finite = f"CASE WHEN {is_finite} THEN CAST({value} AS DOUBLE PRECISION) END"
        yield Measure.MIN, f"MIN({finite})", 0
        yield Measure.MAX, f"MAX({finite})", 0
        yield Measure.NANS, count(is_nan), 0
        yield Measure.INFINITIES, count(is_infinite), 0
    else:
        yield (
            Measure.SUM,
            dialect.integer_sum(value if logical.kind in INTEGERS else dialect.as_integers(value, logical)),
            0,
        )
