"""Staging several tables on one session, and publishing them and their records in one commit."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Protocol

from tableferry.errors import Conflict, OutOfStep, TargetError
from tableferry.model.checkpoints import Checkpoint
from tableferry.support.retry import is_transient, retrying
from tableferry.targets.base import Stage, Transaction, WritePlan
from tableferry.targets.sql.checkpoints import CheckpointsTable
from tableferry.targets.sql.publication import STAGED_SAVEPOINT, TABLE_SAVEPOINT, Publication
from tableferry.targets.sql.script import Script
from tableferry.targets.sql.session import Session
from tableferry.targets.sql.stage import Counts, SqlStage

if TYPE_CHECKING:
    from tableferry.support.pool import Pool
    from tableferry.targets.sql.dialect import Dialect
    from tableferry.targets.sql.identity import Identities


class Database(Protocol):
    """What a transaction needs of its `SqlTarget`."""

    sessions: Pool[Session]

    @property
    def dialect(self) -> Dialect: ...

    @property
    def identities(self) -> Identities: ...

    def set_up(self, session: Session, names: Sequence[str]) -> None: ...

    def make_room(self, write_plan: WritePlan) -> None: ...


class SqlTransaction(Transaction):
    """It holds a session only while it has staged rows."""

    def __init__(self, target: Database, names: Sequence[str]) -> None:
        self._target = target
        self._dialect = target.dialect
        self._names = names
        self._is_of_one_table = len(names) == 1
        self._loan = ExitStack()
        self._held: Session | None = None
        self._reading = threading.Lock()
        self._stages: list[SqlStage] = []  # prepared for the commit
        self._withdrawn: list[SqlStage] = []  # their temporary tables are still there
        self._altered: set[SqlStage] = set()  # those whose DDL has run before the transaction
        self._rebuilt: set[SqlStage] = set()  # and likewise their rebuild, which may be refused after that DDL
        self._checkpoint: Checkpoint | None = None
        self._loss: TargetError | None = None  # of the session, and of those stages with it
        self._is_direct = False  # the one table is loaded inside the publishing transaction
        self._is_publishing = False  # the tables are locked, and may have been changed
        self._tried_to_commit = False
        self._is_committed = False

    @contextmanager
    def stage(self, write_plan: WritePlan) -> Iterator[Stage]:
        if self._is_of_one_table:
            self._dialect.together([write_plan])  # refuses before any row is read
        self._target.make_room(write_plan)
        script = Script(self._dialect, write_plan, is_alone=self._is_of_one_table)
        session = self._take_session()
        stage = SqlStage(self._dialect, session, script)
        try:
            self._start_staging(session, script)
            yield stage
            if stage.is_prepared:
                if self._has_staged and self._dialect.stages_in_transaction:
                    session.run_all([f"RELEASE {TABLE_SAVEPOINT}"])
                self._stages.append(stage)
        finally:
            if stage not in self._stages:
                self._undo_staging(session, script)

    def commit(self) -> None:
        if not self._stages:
            self._commit_checkpoint_alone()
            return
        session = self._take_session()
        publication = self._publication(session, self._stages)
        retrying(
            lambda: self._publish(session, publication),
            # Rows that are out of step with their table would be so again.
            when=lambda error: is_transient(error) and not isinstance(error, OutOfStep) and self.can_commit_again(),
        )

    def advance(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    @property
    def holds_session(self) -> bool:
        return self._held is not None

    def withdraw(self, names: Collection[str]) -> None:
        self._withdrawn += [stage for stage in self._stages if stage.write_plan.name in names]
        self._stages = [stage for stage in self._stages if stage.write_plan.name not in names]

    def can_commit_again(self) -> bool:
        """Only while the connection lives, and the staged rows with it."""
        if self._held is None or self._is_direct or (self._has_savepoint and self._tried_to_commit):
            return False
        try:
            self._roll_back_to_staged(self._held)
        except TargetError:
            return False
        return True

    def rehearse(self, names: Collection[str]) -> None:
        if stages := [stage for stage in self._stages if stage.write_plan.name in names]:
            session = self._take_session()
            try:
                self._write(session, self._publication(session, stages), stages)
            finally:
                self._roll_back_to_staged(session)

    @contextmanager
    def reading_session(self) -> Iterator[Session]:
        """Ours, if we hold one: a caller's connection or a pooler may have no second to give."""
        if self._held is None:
            with self._target.sessions.connection() as session:
                yield session
        else:
            with self._reading:
                yield self._held

    def end(self) -> None:
        """Undo what was not published."""
        self._give_back([stage.script for stage in (*self._stages, *self._withdrawn)])

    @property
    def _has_staged(self) -> bool:
        return bool(self._stages or self._withdrawn)

    @property
    def _has_savepoint(self) -> bool:
        return self._dialect.stages_in_transaction and not self._is_direct

    def _publication(self, session: Session, stages: Sequence[SqlStage]) -> Publication:
        """Also runs the DDL that cannot be part of a transaction."""
        write_plans = self._dialect.together([stage.write_plan for stage in stages])
        for stage, write_plan in zip(stages, write_plans, strict=True):
            stage.script.check_as(write_plan)
        for stage in sorted(set(stages) - self._altered, key=lambda stage: stage.write_plan.name):
            _drop_key(session, stage.script)
            session.run_all(stage.script.before_transaction())
            self._altered.add(stage)
        for stage in sorted(set(stages) - self._rebuilt, key=lambda stage: stage.write_plan.name):
            if stage.script.rebuild:
                stage.script.rebuild.before_transaction(session)
            self._rebuilt.add(stage)
        return Publication(self._dialect, [stage.script for stage in stages])

    def _take_session(self) -> Session:
        if self._loss is not None:
            raise self._loss
        if self._held is None:
            self._held = self._loan.enter_context(self._target.sessions.connection())
            self._target.set_up(self._held, self._names)
        return self._held

    def _give_back(self, scripts: Sequence[Script]) -> None:
        session, self._held = self._held, None
        if session is None:
            return
        with self._loan:
            try:
                if self._is_publishing or (self._dialect.stages_in_transaction and not self._is_committed):
                    session.rollback()
                if self._is_committed:
                    session.run_all([statement for stage in self._stages for statement in stage.script.after_commit()])
                session.run_all([statement for script in scripts for statement in script.clean_up()])
            except TargetError:
                self._target.sessions.discard(session)  # which ends its transaction and temporary tables too
            self._is_publishing = False

    def _start_staging(self, session: Session, script: Script) -> None:
        script.scrub.drop_pieces(session)
        self._is_direct = script.direct
        if script.direct:
            self._lock_tables(session, Publication(self._dialect, [script]), [script.write_plan])
        elif not self._dialect.stages_in_transaction:
            session.run_all(script.before_load())
        elif self._has_staged:
            session.run_all([f"SAVEPOINT {TABLE_SAVEPOINT}", *script.before_load()])
        else:
            session.begin(script.before_load())

    def _undo_staging(self, session: Session, script: Script) -> None:
        if not self._has_staged:
            self._give_back([script])
            return
        try:
            if self._dialect.stages_in_transaction:
                session.run_all([f"ROLLBACK TO {TABLE_SAVEPOINT}", f"RELEASE {TABLE_SAVEPOINT}"])
            else:
                session.run_all(script.clean_up())
        except TargetError as error:
            self._loss = error

    def _lock_tables(self, session: Session, publication: Publication, write_plans: Sequence[WritePlan]) -> None:
        self._is_publishing = True
        try:
            if publication.has_savepoint:
                session.run_all(publication.open_transaction())
            else:
                session.begin(publication.open_transaction())
        except TargetError:
            # Creating a table fails if another run has just done the same.
            if taken := self._created_meanwhile(session, [plan.name for plan in write_plans if plan.creates]):
                raise Conflict.over(taken[0]) from None
            raise

    def _created_meanwhile(self, session: Session, names: Sequence[str]) -> list[str]:
        try:
            self._roll_back_to_staged(session)
            existing = session.tables(names)[1] if names else {}
        except TargetError:  # the connection is gone, and only the failure before this one says why
            return []
        return [name for name in names if name in existing]

    def _roll_back_to_staged(self, session: Session) -> None:
        if self._is_publishing and self._has_savepoint:
            session.run(f"ROLLBACK TO {STAGED_SAVEPOINT}")
        elif self._is_publishing:
            session.rollback()
        self._is_publishing = False

    def _publish(self, session: Session, publication: Publication) -> None:
        stages = self._stages
        counts = self._write(session, publication, stages)
        self._store_checkpoint(session)
        session.run_all(publication.before_commit())
        self._tried_to_commit = True
        session.commit()
        self._is_committed = True
        self._is_publishing = False
        for stage in stages:
            stage.note_published(counts[stage.script.write_plan.name])

    def _commit_checkpoint_alone(self) -> None:
        if self._checkpoint is not None:
            self.end()  # of a transaction in which tables were staged, and then withdrawn
            self._withdrawn.clear()
            with self._target.sessions.connection() as session:
                self._store_checkpoint(session)

    def _store_checkpoint(self, session: Session) -> None:
        if self._checkpoint is not None:
            CheckpointsTable(self._dialect, self._checkpoint.schema).advance(session, self._checkpoint)

    def _write(self, session: Session, publication: Publication, stages: Sequence[SqlStage]) -> dict[str, Counts]:
        """All that comes before the commit, and that a rollback undoes."""
        if not publication.is_direct:
            self._lock_tables(session, publication, [stage.write_plan for stage in stages])
        for rebuild in publication.rebuilds:
            rebuild.start(session)
        for stage in stages:
            stage.stamp_record(self._target.identities)
        self._insert_records([stage for stage in stages if not stage.script.records_last])
        counts = self._write_and_check(session, publication, stages)
        for rebuild in reversed(publication.rebuilds):
            rebuild.finish(session)
        for stage in stages:
            stage.finish_mirroring()
        self._insert_records([stage for stage in stages if stage.script.records_last])
        for stage in stages:
            stage.seek_approval()
        return counts

    def _insert_records(self, stages: Sequence[SqlStage]) -> None:
        for stage in stages:
            stage.insert_record(may_be_committed=self._tried_to_commit)

    def _write_and_check(
        self, session: Session, publication: Publication, prepared: Sequence[SqlStage]
    ) -> dict[str, Counts]:
        """Each pass is over all the tables, since a change to one can reach another through a foreign key."""
        stages = {stage.write_plan.name: stage for stage in prepared}
        for stage in stages.values():
            stage.script.scrub.run(session)
            stage.sift()
        # Clearing a hidden column is one of the load's writes, so what it sets off is checked too.
        for stage in stages.values():
            stage.note_expected()
        for stage in stages.values():
            stage.script.leftovers.run(session)
        counts = defaultdict[str, Counts](Counter)
        for write in publication.writes():
            name, step = write.steps[0]
            if step.finds_repeat:
                stages[name].require_no_repeat(write.sql)
                continue
            row_counts = session.rows(write.sql)[0] if len(write.steps) > 1 else [session.run(write.sql)]
            for (name, step), row_count in zip(write.steps, row_counts, strict=True):
                counts[name][step.counts] += row_count
        session.run_all(publication.before_outcomes())
        for name, stage in stages.items():
            stage.check_written(counts[name])
        return counts


def _drop_key(session: Session, script: Script) -> None:
    for statement in script.drop_key():
        try:
            session.run(statement)
        except TargetError as error:
            # No warehouse has IF EXISTS for this, and a user or a load that then failed may have dropped it.
            if error.transient or "does not exist" not in str(error):
                raise
