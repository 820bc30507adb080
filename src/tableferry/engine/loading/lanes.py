"""Large tables side by side, for a target that gives each table one core.

A table's transaction has one connection, so only several tables can use more of such a server. They share the source's
connections evenly, and the last of them gets them all. So no more is being read at once than for a table alone.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from tableferry.engine.context import Context
from tableferry.engine.loading.groups import Group
from tableferry.engine.reading import streams_that_fit

Commit = Sequence[Group]

# Each has batches of its own on their way to the target.
_MOST_LANES = 4


class Lanes:
    """Takes those of the `commits` that gain from it, and leaves the `others`."""

    def __init__(self, context: Context, commits: Sequence[Commit]) -> None:
        source, target = context.ends.source, context.ends.target
        self._context = context
        self._commits: list[Commit] = []
        self._connections = 1
        if len(commits) > 1 and target.capabilities.one_core_a_table and not context.job.verify:
            self._connections = source.parallelism()
            self._commits = [commit for commit in commits if self._only_streams(commit)]
        self._count = min(len(self._commits), self._connections, target.concurrency, _MOST_LANES)
        if self._count < 2:
            self._commits = []
        self.others = [commit for commit in commits if not any(commit is taken for taken in self._commits)]
        self._unfinished = len(self._commits)
        self._changed = threading.Condition()

    def run(self, load: Callable[[Commit, Context], None]) -> None:
        if not self._commits:
            return
        # The largest first, so that it is not left to go on alone.
        commits = sorted(self._commits, key=lambda commit: -commit[0].tables[0][0].table.estimated_values)
        with ThreadPoolExecutor(self._count) as threads:
            list(threads.map(lambda commit: self._load(commit, load), commits))

    def _only_streams(self, commit: Commit) -> bool:
        """Whether it is one table's, and holds little memory: no comparison, no hashes and no very long rows."""
        (chosen, stored), *more = (table for group in commit for table in group.tables)
        if more or chosen.cursor is not None or chosen.is_mirrored:
            return False
        fills_table = stored.columns is None or chosen.mode.overwrites
        return fills_table and streams_that_fit(chosen.table) >= self._connections

    def _load(self, commit: Commit, load: Callable[[Commit, Context], None]) -> None:
        reads = 0

        @contextmanager
        def turn_to_read() -> Iterator[None]:
            nonlocal reads
            with self._changed:
                self._changed.wait_for(lambda: reads < self._connections // min(self._count, self._unfinished))
                reads += 1
            try:
                yield
            finally:
                with self._changed:
                    reads -= 1
                    self._changed.notify_all()

        try:
            load(commit, replace(self._context, turn_to_read=turn_to_read))
        finally:
            with self._changed:
                self._unfinished -= 1
                self._changed.notify_all()
