"""Applying a job's `--where`, which is in the source's SQL, to rows of the target. DuckDB is the judge."""

import re
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from tableferry.engine.route import Route
from tableferry.engine.scratch import Scratch
from tableferry.engine.shape import Shaper
from tableferry.errors import Refused, TableferryError
from tableferry.schema import TIMESTAMPS, Kind, arrow_schema, quoted
from tableferry.streams import merged

_STRING_OR_BACKTICKED = re.compile(r"'[^']*'|`([^`]*)`")
_DATED = {Kind.DATE, *TIMESTAMPS}
_CLOCK = re.compile(r"(?i)\b(now|today|current_(date|time\w*)|localtime\w*|transaction_timestamp)\b")
_CLOCK_SHIFTS = [sign * seconds for seconds in (1, 60, 3600, 86_400) for sign in (1, -1)]


class TargetFilter:
    """Creating one raises `Refused` if the filter cannot be applied."""

    def __init__(self, route: Route, scratch: Scratch) -> None:
        self._scratch = scratch
        self._table = route.table.name
        self._label = route.chosen.label
        where = route.chosen.pick.where or "true"
        standard = _STRING_OR_BACKTICKED.sub(lambda m: m[0] if m[1] is None else quoted(m[1]), where)
        self._condition = f"CAST(({standard}\n) AS BOOLEAN)"
        added = {column.name for column in route.landing.added}
        usable = {way.source.name: way.target for way in route.ways if way.source and not way.mask}
        named = {name: c for name, c in usable.items() if name.casefold() in where.casefold() and c.name not in added}
        self._source_names = list(named)
        # The target's columns that a batch needs.
        self.columns = list(named.values())
        self._ways = [way for way in route.ways if way.target in self.columns]
        self.holds(pa.RecordBatch.from_pylist([], arrow_schema(self.columns)))

    def holds(self, batch: pa.RecordBatch) -> pa.Array:
        return self._evaluate(self._condition, batch)

    def require_same_meaning(self, shaper: Shaper) -> None:
        """Every row that the source selects has to pass here too. It may ignore case, or compare times as text."""
        kinds = {column.type.kind for column in self.columns}
        is_moving = bool(kinds & _DATED and _CLOCK.search(self._condition))
        if Kind.TEXT not in kinds and (is_moving or not kinds & _DATED):
            return
        with closing(merged(shaper.streams(ways=self._ways))) as batches:
            for batch in batches:
                failing = batch.filter(pc.invert(self.holds(batch)))
                if failing.num_rows and not (is_moving and self._fail_only_by_the_clock(failing)):
                    raise Refused(
                        f"Table {self._label!r}: the source's collation lets --where match rows that an exact "
                        "comparison does not, so deleted rows cannot be found. Write it to match either way, as in "
                        "lower(region) = 'eu', or use --deletes keep."
                    )

    def _fail_only_by_the_clock(self, batch: pa.RecordBatch) -> bool:
        """Whether each row passes at some nearby time. The source read its clock earlier, perhaps in another zone."""
        table, passes = quoted(self._table), []
        for seconds in _CLOCK_SHIFTS:
            shifted = ", ".join(
                f"{table}.{name}{f' + to_seconds({seconds})' * (column.type.kind in _DATED)} AS {name}"
                for name, column in zip(map(quoted, self._source_names), self.columns, strict=True)
            )
            passes.append(f"(SELECT {self._condition} FROM (SELECT {shifted}) AS {table})")
        return not self._evaluate(" OR ".join(passes), batch).false_count

    def _evaluate(self, condition: str, batch: pa.RecordBatch) -> pa.Array:
        arrays = [batch.column(column.name) for column in self.columns]
        # One more column, so that a filter which names none still has rows to judge.
        rows = pa.record_batch([*arrays, pa.arange(0, batch.num_rows)], [*self._source_names, "tableferry_row"])
        try:
            met = self._scratch.evaluate(condition, rows, quoted(self._table))
        except TableferryError as error:
            raise Refused(
                f"Table {self._label!r}: to leave other rows alone, --where must be applied to the target's too, and "
                f"cannot be ({error}). Write it in standard SQL on copied, unmasked columns, or use --deletes keep."
            ) from None
        return pc.fill_null(met, False)
