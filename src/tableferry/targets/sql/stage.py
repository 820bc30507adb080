"""One table's part in a transaction: loading and checking its rows, and inserting its record."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import structs

from tableferry.errors import CheckFailed, Conflict, Misfit, OutOfStep, Refused, TargetError
from tableferry.model.records import Load
from tableferry.model.schema import Column
from tableferry.rows.totals import Measure, Totals
from tableferry.targets.base import Changes, RepeatedKey, Stage
from tableferry.targets.sql.dialect import Dialect
from tableferry.targets.sql.fingerprints import fingerprint_of, select_fingerprint
from tableferry.targets.sql.identity import Identities
from tableferry.targets.sql.loads import LOGGED_RECORDS_KEPT
from tableferry.targets.sql.outcome import Outcome, Rows
from tableferry.targets.sql.script import Script
from tableferry.targets.sql.session import Session
from tableferry.targets.sql.totals_query import TotalsQuery

if TYPE_CHECKING:
    from tableferry.rows.batches import Batches
    from tableferry.targets.base import Reader, Streams

# The rows that a table's steps changed, by `Step.counts`.
Counts = Counter[str | None]


class SqlStage(Stage):
    def __init__(self, dialect: Dialect, session: Session, script: Script) -> None:
        self.script = script
        self._dialect = dialect
        self._session = session
        self.write_plan = script.write_plan  # the script's changes with the transaction's other tables
        self._staged = Totals(0, ())
        self._rows_to_write = 0
        self._deleted_keys = 0
        self._replaced_parts: Sequence[int] | None = None
        self._miscount: CheckFailed | None = None
        self._record: Load | None = None
        self._given_record: Load | None = None
        self._approve: Callable[[Reader], None] | None = None
        self._expected: dict[Outcome, Rows] = {}

    def load(self, streams: Streams) -> Totals:
        if not self.write_plan.staged_in:
            self._session.expect_rows(self.script.staged, self.write_plan.estimated_rows)
            load = self._session.load_new if self.script.fills_new_table else self._session.load
            load(self.script.staged, self.write_plan.columns, streams)
        self._staged = self._measure(self.script.totals())
        if not self.write_plan.staged_in:
            self.script.rows.filled = _without_nulls(self.write_plan.columns, self._staged)
        return self._staged

    def load_deleted_keys(self, keys: Streams) -> Totals:
        table, columns = self.script.gone, self.write_plan.deleted_columns
        assert table is not None
        self._session.run_all(self._dialect.create_temporary(table, columns))
        self._session.load(table, columns, keys)
        totals = self._measure(TotalsQuery(self._dialect, table, columns))
        self._deleted_keys = totals.rows
        self.script.rows.filled_in_deleted = _without_nulls(columns, totals)
        return totals

    def load_hashes(self, segments: Batches, replaced_parts: Sequence[int] | None) -> None:
        table, columns = self.script.segments, self.script.hashes.segment_columns
        assert table is not None
        self._session.run_all(self._dialect.create_temporary(table, columns))
        self._session.load_segments(table, columns, segments)
        self._replaced_parts = replaced_parts

    def prepare(self, record: Load, approve: Callable[[Reader], None] | None = None) -> None:
        self._run_guards()
        self._record = self._given_record = record
        self._approve = approve

    @property
    def is_prepared(self) -> bool:
        return self._record is not None

    # The transaction calls these as it publishes, and calls them again if it is retried.

    def stamp_record(self, identities: Identities) -> None:
        assert self._given_record is not None
        self._record = identities.stamp(self._session, self.write_plan, self._given_record, self._staged)

    def insert_record(self, may_be_committed: bool) -> None:
        assert self._record is not None
        name, loads = self.write_plan.name, self.script.loads
        sees_its_rows = self.script.sees_its_rows()  # rides on the record, so that it costs no round trip
        if self._session.run(loads.insert(sees_its_rows), loads.parameters(name, self._record)) == 1:
            return
        if sees_its_rows and not self._session.rows(f"SELECT 1 FROM (SELECT 1 AS n) one WHERE {sees_its_rows}"):
            raise Refused(
                f"This user cannot find the rows that it writes to {name!r}, so each load would "
                "add them again, and the table is left as it was. Exempt the user from the table's row and "
                "masking policies."
            )
        if may_be_committed:  # the record may be our own, which a fresh look will show
            raise TargetError(
                f"The commit of {name!r} was not confirmed, and may have taken effect. "
                f"Run again with --run-id {shlex.quote(self._record.run_id)}, which loads it only if it did not.",
                transient=True,
            )
        raise Conflict.over(name)

    def sift(self) -> None:
        self._miscount = None
        sifting, self._rows_to_write = self.script.sifting, self._staged.rows
        self._session.run_all(sifting.repairs())
        if self.write_plan.spares_unchanged:
            ranges = self._session.key_ranges(self.write_plan, self.script.staged, self._staged.rows)
            statements = [sifting.fill(each) for each in ranges] or [sifting.fill()]
            self._rows_to_write = sum(map(self._session.run, statements))
            if query := sifting.check():
                self.require_no_repeat(query)
        keys = None if self.write_plan.is_whole else self._rows_to_write + self._deleted_keys
        deleted = [self.script.rows.is_overwritten(), self.script.rows.is_removed()]
        self._session.make_room_to_write(self.write_plan, deleted, keys)

    def note_expected(self) -> None:
        for outcome in self.script.outcomes:
            self._expected[outcome] = self._session.rows(outcome.expected)

    def require_no_repeat(self, query: str) -> None:
        if self._session.rows(query):
            raise self._repeats()

    def check_written(self, counts: Counts) -> None:
        written = self._inserted(counts) + counts["updated"]
        is_merge = self.write_plan.mode.upserts and not self.write_plan.is_mirrored
        if self._counts_each_row() and is_merge and written > self._rows_to_write:
            raise self._repeats()
        wanted, found = self.write_plan.existing_keys, counts["updated"] + counts["reinserted"] + counts["deleted"]
        if wanted not in (None, found) and self._counts_each_row():
            self._miscount = self._miscounted(f"has {found:,} rows for {wanted:,} keys that the log changes")
        for outcome in self.script.outcomes:
            actual = self._session.rows(outcome.actual)
            if actual != self._expected[outcome]:
                raise outcome.failure(self._session, self._expected[outcome], actual)
        # An error table can divert rows while the statement succeeds. Where the table was compared, counts add nothing.
        is_compared = any(outcome.compares_rows for outcome in self.script.outcomes)
        if self._counts_each_row() and written < self._rows_to_write and not is_compared:
            raise CheckFailed(
                f"Table {self.write_plan.name!r} took {written:,} of {self._rows_to_write:,} rows, so it is left as "
                "it was. Look for a trigger, rule or error logging on it that diverts rows."
            )

    def finish_mirroring(self) -> None:
        """Store the index's segments, and put the table's fingerprint into the record."""
        assert self._record is not None
        script, session, name = self.script, self._session, self.write_plan.name
        if script.drops_hashes or (script.segments and self._replaced_parts != []):
            session.run(script.hashes.delete(name, self._replaced_parts))
        if script.segments:
            session.run(*script.hashes.insert(name, self._record.number, script.segments))
        if (state := self._record.mirror) is None:
            return
        ((glance, *measures),) = session.rows(select_fingerprint(self._dialect, self.write_plan))
        state = structs.replace(state, glance=fingerprint_of(glance))
        if self.write_plan.is_logged:
            if not self._record.number % LOGGED_RECORDS_KEPT:
                session.run(*script.loads.prune_logged(name, self._record.number))
        else:
            marked, rows, witness = measures
            live = int(rows - marked)
            if state.rows not in (None, live):
                self._miscount = self._miscounted(f"would hold {live:,} rows, and its source has {state.rows:,}")
            state = structs.replace(state, rows=live, fingerprint=fingerprint_of(rows, witness))
        self._record = structs.replace(self._record, mirror=state)

    def seek_approval(self) -> None:
        # Only after the record, which shows if another run is the cause.
        if self._miscount is not None:
            raise self._miscount
        if self._approve is not None:
            self._approve(self._read)

    def note_published(self, counts: Counts) -> None:
        inserted = self._inserted(counts)
        rewritten = min(counts["reinserted"], inserted)
        self.changes = Changes(inserted - rewritten, counts["updated"] + rewritten, counts["deleted"])

    def _inserted(self, counts: Counts) -> int:
        return self._staged.rows if self.script.direct else counts["inserted"]

    def _measure(self, query: TotalsQuery) -> Totals:
        return query.totals([self._session.rows(statement)[0] for statement in query.statements])

    def _run_guards(self) -> None:
        for guard in self.script.guards():
            if guard.finds == "repeated key":
                for row in self._session.rows(guard.sql):
                    raise RepeatedKey(dict(zip((column.name for column in guard.columns), row, strict=True)))
                continue
            (column,) = guard.columns
            for (value,) in self._session.changed_values(guard.sql, self.script.staged, column):
                raise Misfit(value, f"would not be the same as {column.declared}", remedy=None, column=column.name)

    def _counts_each_row(self) -> bool:
        write_plan = self.write_plan
        # An upsert of nothing but keys leaves the rows that it matches alone.
        has_only_keys = write_plan.mode.upserts and len(write_plan.key) >= len(write_plan.columns)
        return write_plan.key_is_unique and not has_only_keys

    def _miscounted(self, difference: str) -> CheckFailed:
        name = self.write_plan.name
        problem = f"Table {name!r} {difference}, so it is left as it was."
        if self.write_plan.is_whole:
            return CheckFailed(f"{problem} Look for a policy, trigger or collation on it that hides or joins rows.")
        error = OutOfStep(f"{problem} Run again, and if it fails again add --full-refresh.", transient=True)
        error.table = name
        return error

    def _repeats(self) -> Refused:
        write_plan = self.write_plan
        return Refused(
            f"The target's {write_plan.name!r} has several rows with the same {', '.join(write_plan.key)}, and a merge "
            "would overwrite them all. Choose a --key that is unique, or use --full-refresh."
        )

    def _read(self, columns: Sequence[Column]) -> Batches:
        selected = ", ".join(map(self._dialect.readable, columns))
        return self._session.read(f"SELECT {selected} FROM {self.script.table}", columns)


def _without_nulls(columns: Sequence[Column], totals: Totals) -> set[str]:
    measured = zip(columns, totals.columns, strict=True)
    return {column.name for column, measures in measured if measures.get(Measure.NULLS) == 0}
