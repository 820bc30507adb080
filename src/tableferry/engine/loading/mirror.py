"""A mirror's or a history's load with no cursor: every row is read and hashed, and only those that differ are sent."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

from tableferry.decode.hashing.hasher import KeyHasher, RowHasher
from tableferry.engine.context import Context
from tableferry.engine.loading.table import RepeatedKeys, TableLoad
from tableferry.engine.mirror.delta import Delta, TooManyChanges
from tableferry.engine.mirror.indexes import Index, ReadBackIndex, StoredIndex
from tableferry.engine.mirror.new_index import NewIndex
from tableferry.engine.mirror.row_hashes import MOST_BITS, Hashes, digest_of
from tableferry.engine.mirror.scan import HashedRows, Scan
from tableferry.engine.mirror.segments import DamagedIndex
from tableferry.engine.mirror.value_hasher import ValueHasher, may_be_respelled
from tableferry.engine.planning.mirroring import as_whole, key_types, shape_of
from tableferry.engine.planning.table_route import TableRoute
from tableferry.errors import CheckFailed, Refused
from tableferry.model.modes import Append
from tableferry.model.records import HashIndex, MirrorState
from tableferry.targets.base import Changes, Stage

if TYPE_CHECKING:
    import pyarrow as pa

    from tableferry.rows.batches import Batches

# An index is built anew once its table has grown this many times, to have more parts and perhaps a better key.
_GROWTH_WORTH_A_NEW_INDEX = 4


class MirrorLoad(TableLoad):
    def __init__(self, route: TableRoute, context: Context, on_rows: Callable[[int], None] | None = None) -> None:
        super().__init__(route, context, on_rows)
        self._columns = [mapping.target for mapping in route.mappings if mapping.source]
        self._scan: Scan
        self._delta: Delta | None = None
        self._new_index: NewIndex | None = None
        self._is_unchanged = False
        self._surplus: Changes | None = None
        # If the scan's hashes are not those to store: what gives those, and the digest of each batch's.
        self._index_hasher: RowHasher | None = None
        self._index_digests: list[int] = []

    @property
    def changes(self) -> Changes:
        if self.route.chosen.is_rewritten and self.is_published and not self._is_unchanged:
            return replace(super().changes, deleted=self.route.write_plan.stored.mirrored_rows or 0)
        # With no key, the target's counts include the rows that were only deleted and sent again.
        return self._surplus if self._surplus and self.is_published else super().changes

    def _rows_to_send(self, stack: ExitStack, done_reading: Callable[[], None]) -> list[Batches] | None:
        route, state = self.route, self.route.mirror_state
        values = route.table.estimated_values
        key = [] if route.key_is_unique else [mapping.target for mapping in route.key]
        key_hasher = KeyHasher(key, values) if key else None
        hasher = RowHasher(self._columns, values)
        if state is not None and state.is_logged and any(map(may_be_respelled, self._columns)):
            hasher, self._index_hasher = ValueHasher(self._columns, values), hasher  # to match a `ReadBackIndex`
        self._scan = scan = stack.enter_context(closing(Scan(hasher, key_hasher)))
        # It is read once more if its keys turn out to repeat, or if there is no room to spool it.
        is_read_once = state is None and not key
        streams = self._read(route.selection, done_reading if is_read_once else lambda: None)
        if state is None:
            return self._to_send(stack, [scan.hashed(stream) for stream in streams])
        scan.run(streams, route.table.estimated_bytes)
        self._require_distinct_keys()
        self._is_unchanged = (scan.hashes.rows, scan.hashes.digest) == (state.rows, state.digest)
        self.source_is_empty = not scan.hashes.rows
        if self._is_unchanged and not self._has_work():
            if not self._context.job.verify:
                return None
            if route.chosen.is_rewritten:  # the files stay, and are verified as they are
                self.route = replace(route, write_plan=replace(route.write_plan, mode=Append()))
                return None
        self._find_delta(state, stack)
        if scan.is_spooled:
            done_reading()
            return self._to_send(stack, scan.replay())
        return self._to_send(stack, scan.read_again(self._reader.streams()))

    def _find_delta(self, state: MirrorState, stack: ExitStack) -> None:
        route, why = self.route, None
        try:
            if index := self._open_index(state, stack):
                self._delta = Delta(self._scan.hashes, index, route.write_plan)
                self._is_unchanged = not (self._delta.added_rows or self._delta.removed_rows)
        except DamagedIndex:
            why = "its hashes in the target are missing or damaged"
        except TooManyChanges:
            why = "so many have changed"
        if self._delta is not None and self._delta.may_delete and not route.write_plan.key:
            self._delta, why = None, "it has no key, and no column by which a changed row could be found"
        if self._delta is None:
            self.route = as_whole(route, why)
            return
        if not self._delta.may_delete:
            mode = replace(route.write_plan.mode, deletes="keep")
            self.route = replace(route, write_plan=replace(route.write_plan, mode=mode))
        if not route.mode.upserts:
            self._surplus = Changes(inserted=self._delta.added_rows, deleted=self._delta.removed_rows)

    def _open_index(self, state: MirrorState, stack: ExitStack) -> Index | None:
        write_plan, target = self.route.write_plan, self._context.ends.target
        if state.is_logged:
            empty = stack.enter_context(closing(NewIndex(write_plan.key_columns, self._columns)))
            return ReadBackIndex(target, self.route, empty)
        return StoredIndex(target, write_plan.stored, state) if state.index else None

    def _has_work(self) -> bool:
        lacks_index = self.route.mirror_state is not None and self.route.mirror_state.is_logged
        return lacks_index or super()._has_work()

    def _to_send(self, stack: ExitStack, streams: list[HashedRows]) -> list[Batches]:
        if self.route.write_plan.has_hashes and (self._delta is None or self._has_outgrown_index()):
            key = self.route.write_plan.key_columns if self.route.chosen.key else ()
            self._new_index = stack.enter_context(closing(NewIndex(key, self._columns)))
        return list(map(self._changed, streams))

    def _has_outgrown_index(self) -> bool:
        assert self.route.mirror_state is not None
        index = self.route.mirror_state.index
        if index is None:
            return True
        return index.bits < MOST_BITS and self._scan.hashes.rows > _GROWTH_WORTH_A_NEW_INDEX * index.built_for

    def _changed(self, stream: HashedRows) -> Batches:
        with closing(stream):
            for rows, hashes in stream:
                self._context.cancel.check()
                if self._new_index is not None:
                    self._new_index.add(rows, self._hashes_to_store(rows, hashes))
                yield rows if self._delta is None else self._delta.changed(rows, hashes)

    def _hashes_to_store(self, rows: pa.RecordBatch, scanned: Hashes) -> Hashes:
        if self._index_hasher is None:
            return scanned
        hashes = self._index_hasher.hashes(rows)
        self._index_digests.append(digest_of(hashes))
        return hashes

    def _confirm(self) -> None:
        self.source_is_empty = not self._scan.hashes.rows
        if self._scan.was_read_differently:
            raise CheckFailed(
                f"Table {self.route.chosen.label!r} gave other rows when it was read again, so the source did not "
                "give one snapshot. Nothing was published; run again.",
                transient=True,
            )
        self._require_distinct_keys()

    def _require_distinct_keys(self) -> None:
        chosen = self.route.chosen
        if not self._scan.has_repeated_keys():
            return
        if not (chosen.mode.needs_key or chosen.has_named_key):
            raise RepeatedKeys
        remedy = "Choose a --key that is unique" + ("" if chosen.mode.needs_key else ", or give none")
        raise Refused(f"Table {chosen.label!r} has several rows with the same {', '.join(chosen.key)}. {remedy}.")

    def _load_side_rows(self, stage: Stage) -> None:
        if self._delta is not None and self.route.write_plan.stages_deleted_keys:
            self._load_deleted_keys(stage, [self._delta.deleted_keys()])
        if self._new_index is not None:
            stage.load_hashes(self._new_index.finish(), None)
        elif self._delta is not None:
            stage.load_hashes(self._delta.segments(), self._delta.compacted_parts)

    def _mirror_state(self) -> MirrorState:
        route, hashes = self.route, self._scan.hashes
        index = route.mirror_state.index if route.mirror_state else None
        if self._new_index is not None:
            key = [column.name for column in self._new_index.key]
            types = key_types(replace(route.write_plan, key=tuple(key)))
            index = HashIndex(self._new_index.bits, key, hashes.rows, types)
        digest = hashes.digest if self._index_hasher is None else sum(self._index_digests) % 2**64
        return MirrorState(shape_of(route), hashes.rows, digest, index, route.chosen.has_repeated_keys)

    def _sends_changes(self) -> bool:
        return not self._is_unchanged
