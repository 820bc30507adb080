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
        """Every row that the source selects has to pass here too. Its collation may ignore case, unlike ours."""
        kinds = {column.type.kind for column in self.columns}
        if Kind.TEXT not in kinds:
            return
        with closing(merged(shaper.streams(ways=self._ways))) as batches:
            for batch in batches:
                failing = batch.filter(pc.invert(self.holds(batch)))
                # A condition on the clock moves as we look, so a row may fail for its date and not for its text.
                if failing.num_rows and (not kinds & {*TIMESTAMPS, Kind.DATE} or self._fails_for_text(failing)):
                    raise Refused(
                        f"Table {self._label!r}: the source's collation lets --where match rows that an exact "
                        "comparison does not, so deleted rows cannot be found. Write it to match either way, as in "
                        "lower(region) = 'eu', or use --deletes keep."
                    )

    def _fails_for_text(self, batch: pa.RecordBatch) -> bool:
        """Whether a row would pass if case, accents and trailing spaces did not count."""
        table = quoted(self._table)
        loosely = ", ".join(
            f"rtrim({table}.{name}) COLLATE NOCASE.NOACCENT AS {name}"
            if c.type.kind is Kind.TEXT
            else f"{table}.{name}"
            for name, c in zip(map(quoted, self._source_names), self.columns, strict=True)
        )
        passes = f"SELECT {self._condition} FROM (SELECT {loosely}) AS {table}"
        return bool(self._evaluate(f"{self._condition} IS NOT TRUE AND ({passes})", batch).true_count)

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
