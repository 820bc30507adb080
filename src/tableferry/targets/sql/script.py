"""The statements of one table's load, built apart from running them so that `plan` can show the very same."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tableferry.errors import Refused
from tableferry.model.records import digest
from tableferry.model.schema import OWN_PREFIX
from tableferry.model.steps import Step
from tableferry.targets.base import TargetColumn, WritePlan
from tableferry.targets.sql.dialect import Dialect
from tableferry.targets.sql.fingerprints import select_fingerprint
from tableferry.targets.sql.foreign_keys import replaced_in_place
from tableferry.targets.sql.hashes import HashesTable
from tableferry.targets.sql.identity import marking_for
from tableferry.targets.sql.leftovers import Leftovers
from tableferry.targets.sql.loads import LoadsTable
from tableferry.targets.sql.outcome import Intent
from tableferry.targets.sql.row_clauses import time_of_run
from tableferry.targets.sql.row_statements import SqlRowStatements
from tableferry.targets.sql.scrub import Scrub
from tableferry.targets.sql.sifting import Sifting
from tableferry.targets.sql.totals_query import TotalsQuery


@dataclass(frozen=True)
class Guard:
    """A query that must find no row. It selects `columns`, for the message."""

    sql: str
    columns: Sequence[TargetColumn]
    finds: Literal["changed value", "repeated key"]


class Script:
    def __init__(self, dialect: Dialect, write_plan: WritePlan, *, is_alone: bool) -> None:
        """`is_alone`: its transaction is for no other table."""
        if len(write_plan.columns) > dialect.most_columns:
            raise Refused(
                f"{dialect.title} holds at most {dialect.most_columns:,} columns in a table, and {write_plan.name!r} "
                f"has {len(write_plan.columns):,}. Choose among them with --columns or --exclude-columns."
            )
        self._dialect = dialect
        self.write_plan = write_plan
        self.table = dialect.table(write_plan.name)
        self.loads = LoadsTable.of(dialect, write_plan.name)
        self.hashes = HashesTable.of(dialect, write_plan.name)
        self.gone = self._temporary("gone") if write_plan.stages_deleted_keys else None
        self.segments = self._temporary("segments") if write_plan.has_hashes else None
        self.staged = self._union_of_pieces() if write_plan.staged_in else self._temporary("stage")
        self._changed = self._temporary("changed") if write_plan.spares_unchanged else None
        self.rows = SqlRowStatements(dialect, write_plan, self.staged, self.gone, self._changed)
        # `plan` shows the usual statements, those for keys with no NULL. A load's totals then say which it needs.
        self.rows.filled_in_deleted = {column.name for column in write_plan.key_columns}
        if not write_plan.staged_in:
            self.rows.filled = {column.name for column in write_plan.key_columns}
        self.sifting = Sifting(self.rows)
        self.check_as(write_plan)
        # The rows go straight into their table, inside the publishing transaction.
        self.direct = is_alone and self._can_load_directly()
        if self.direct:
            self.staged = self.table
        self.fills_new_table = self.direct and write_plan.creates
        self.rebuild = dialect.rebuild(write_plan, self.rows.select_staged()) if write_plan.retyped else None
        self.scrub = Scrub(dialect, write_plan)
        self.leftovers = Leftovers(self.rows)
        # A mirror's record holds the fingerprint of the written table.
        self.records_last = dialect.records_last or write_plan.is_mirrored

    def check_as(self, write_plan: WritePlan) -> None:
        """Go by what `Dialect.together` has made of the plan, once the transaction's other tables are known."""
        self.write_plan = write_plan
        self.outcomes = self._dialect.outcomes(write_plan, self._intent())

    def before_load(self) -> list[str]:
        if self.direct or self.write_plan.staged_in:
            return []
        dialect, columns = self._dialect, self.write_plan.columns
        statements = dialect.create_temporary(self.staged, columns)
        return statements + (dialect.create_for_changed(self._changed, columns) if self._changed else [])

    def totals(self) -> TotalsQuery:
        if self.write_plan.staged_in:  # their values were checked as they were loaded
            return TotalsQuery(self._dialect, f"{self.staged} s", ())
        return TotalsQuery(self._dialect, self.staged, self.write_plan.columns)

    def guards(self) -> list[Guard]:
        write_plan, guards = self.write_plan, []
        if not write_plan.staged_in:  # pieces were guarded as they were loaded
            guards += [self._cast_guard(column) for column in write_plan.columns if column.needs_cast_check]
        if not write_plan.key_is_unique:
            guards.append(Guard(self.rows.select_tied_key(), write_plan.key_columns, "repeated key"))
        return guards

    def drop_key(self) -> list[str]:
        """Before all else. What these drop may be gone already, which fails any transaction that they are in."""
        key = self.write_plan.key_plan.dropped
        return self._dialect.drop_key(self.table, key) if key else []

    def before_transaction(self) -> list[str]:
        if not self._dialect.transactional_ddl:
            return self._create_or_add() + self._widen()
        adding = self._create_or_add() if self._adds_first else []
        return adding + ([] if self._dialect.transactional_retype else self._widen())

    def once_locked(self) -> list[str]:
        dialect, write_plan, statements = self._dialect, self.write_plan, []
        if dialect.transactional_ddl:
            statements += [] if self._adds_first else self._create_or_add()
            if dialect.transactional_retype:
                statements += self._widen()
        statements += marking_for(dialect, write_plan)
        if self.direct and not write_plan.creates:
            statements.append(f"DELETE FROM {self.table}")
        return statements

    def before_steps(self) -> list[str]:
        """For `plan`. See `SqlStage.sift`."""
        statements = self.sifting.repairs()
        if self.write_plan.spares_unchanged:
            statements += filter(None, (self.sifting.fill(), self.sifting.check()))
        return statements

    def after_steps(self) -> list[str]:
        """For `plan`. See `SqlStage.finish_mirroring`."""
        write_plan, statements = self.write_plan, []
        if self.drops_hashes or (write_plan.has_hashes and write_plan.is_whole):
            statements.append(self.hashes.delete(write_plan.name))
        if self.segments:
            last = write_plan.stored.last
            statements.append(self.hashes.insert(write_plan.name, last.number + 1 if last else 1, self.segments)[0])
        if write_plan.is_mirrored:
            statements.append(select_fingerprint(self._dialect, write_plan))
        return statements

    @property
    def drops_hashes(self) -> bool:
        """Whether the table has an index that this load leaves untrue. It holds keys, which may now be hidden."""
        stored = self.write_plan.stored
        has_index = stored.last is not None and stored.last.mirror is not None and stored.last.mirror.index is not None
        return has_index and stored.has_hashes_table and not self.write_plan.has_hashes

    def steps(self) -> list[Step]:
        """In the order of their phases."""
        if self.direct:
            return []
        # Where DDL commits, another run may have created and filled the table meanwhile; the record then stops us.
        if self.write_plan.creates:
            return self.rows.insert()
        return self.write_plan.mode.steps(self.rows)

    def sees_its_rows(self) -> str | None:
        """The condition that no policy hides the rows just written, which the next load would then write again."""
        write_plan = self.write_plan
        if write_plan.creates or not self._dialect.is_spoilt_by_policies(write_plan.mode):
            return None
        if write_plan.is_mirrored:  # its rows are counted
            return None
        sought = write_plan.key_columns or [column for column in write_plan.columns if column.name == write_plan.cursor]
        if write_plan.mode.overwrites:
            written = self.table
        elif sought:
            written = f"{self.table} WHERE {self.rows.is_staged(sought)}"
        else:
            return None  # a plain append never reads the table
        staged = f"{self.table} s" if self.direct else self.rows.winners()
        return f"(SELECT COUNT(*) FROM {written}) >= (SELECT COUNT(*) FROM {staged})"

    def before_outcomes(self) -> list[str]:
        # A failure at the commit itself could not be traced to its table, and would fail a mirror's others too.
        return self._dialect.fire_deferred(self.write_plan) if self.outcomes or self.write_plan.is_mirrored else []

    def advance_sequences(self) -> list[str]:
        """So that the table's next default key is past the loaded ones."""
        loaded = {column.name for column in self.write_plan.columns}
        loaded -= {change.new.name for change in self.write_plan.retyped if not change.keeps_default}
        rows = self.table if self.direct else f"({self.rows.select_staged()})"
        stored = self.write_plan.stored.columns or ()
        return [self._dialect.advance_sequence(each, rows) for each in stored if each.sequence and each.name in loaded]

    def build_index(self) -> list[str]:
        return self._dialect.build_index(self.write_plan)

    def after_commit(self) -> list[str]:
        return self._dialect.after_commit(self.write_plan)

    def clean_up(self) -> list[str]:
        temporary = [self.staged] if self.before_load() else []
        temporary += filter(None, (self._changed, self.gone, self.segments))
        return [statement for table in temporary for statement in self._dialect.drop_temporary(table)]

    def staging(self) -> list[str]:
        """What is run to stage and check the rows, in order."""
        dialect, write_plan = self._dialect, self.write_plan
        statements = self.before_load()
        if not write_plan.staged_in:
            describe = dialect.describe_load_new if self.fills_new_table else dialect.describe_load
            statements += describe(self.staged, write_plan.columns)
        statements += self.totals().statements
        if self.gone:
            statements += dialect.create_temporary(self.gone, write_plan.deleted_columns)
            statements += dialect.describe_load(self.gone, write_plan.deleted_columns)
            statements += TotalsQuery(dialect, self.gone, write_plan.deleted_columns).statements
        if self.segments:
            statements += dialect.create_temporary(self.segments, self.hashes.segment_columns)
            statements += dialect.describe_load(self.segments, self.hashes.segment_columns)
        return statements + [guard.sql for guard in self.guards()]

    def _temporary(self, purpose: str) -> str:
        dialect, name = self._dialect, self.write_plan.name
        table = dialect.fold_name(f"{OWN_PREFIX}{purpose}_{digest(name)}")
        return dialect.temporary_table(dialect.names.beside(name, table))

    @property
    def _adds_first(self) -> bool:
        return self._dialect.adds_columns_first and not self.write_plan.creates

    def _create_or_add(self) -> list[str]:
        dialect, write_plan = self._dialect, self.write_plan
        if write_plan.creates:
            statements = [dialect.create_table(write_plan)]
        else:
            statements = [dialect.add_column(self.table, column) for column in write_plan.added]
        return statements + dialect.comment_on(write_plan)

    def _widen(self) -> list[str]:
        return self._dialect.widen_columns(self.write_plan)

    def _union_of_pieces(self) -> str:
        dialect, write_plan = self._dialect, self.write_plan
        values = {column.name: dialect.quote(column.name) for column in write_plan.columns}
        for name in write_plan.stamps:  # each piece has the time at which it was staged
            values[name] = f"{time_of_run(dialect, write_plan)} AS {dialect.quote(name)}"
        listed = ", ".join(values.values())
        selects = (f"SELECT {listed} FROM {dialect.table(piece)}" for piece in write_plan.staged_in)
        return f"({' UNION ALL '.join(selects)})"

    def _can_load_directly(self) -> bool:
        write_plan = self.write_plan
        if not (write_plan.creates or write_plan.mode.overwrites):
            return False
        if write_plan.staged_in or write_plan.added or write_plan.widened or write_plan.retyped or self.outcomes:
            return False
        if not write_plan.key_is_unique or any(column.needs_cast_check for column in write_plan.columns):
            return False
        if replaced_in_place([write_plan]) and self._dialect.can_write_at_once([write_plan]):
            return False
        return self._dialect.loads_directly(write_plan.columns)

    def _intent(self) -> Intent:
        written = self.rows.select_staged()
        if self.write_plan.creates:
            return Intent(written, written)
        return Intent(written, " UNION ALL ".join(self.write_plan.mode.expected_rows(self.rows)))

    def _cast_guard(self, column: TargetColumn) -> Guard:
        name = self._dialect.quote(column.name)
        survives = self._dialect.survives(column, name, is_key=column.name in self.write_plan.key)
        changed = f"{name} IS NOT NULL AND NOT COALESCE({survives}, FALSE)"
        sql = f"SELECT {self._dialect.shown(column)} FROM {self.staged} WHERE {changed} LIMIT 1"
        return Guard(sql, [column], "changed value")
