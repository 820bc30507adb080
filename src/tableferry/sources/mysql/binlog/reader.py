"""One read of the binary log, from a stored position to a snapshot."""

from collections.abc import Callable
from contextlib import closing

from tableferry.decode.binlog_events import layout as at
from tableferry.decode.binlog_events.walker import CHUNK_BYTES, Chunk, Mapped, Walker
from tableferry.model.records import digest
from tableferry.sources.change_log import Changes
from tableferry.sources.mysql.binlog.effects import CASCADED, Effects, decided_xid, prepared_xid
from tableferry.sources.mysql.binlog.position import FIRST_OFFSET, Gap, Name, Position
from tableferry.sources.mysql.binlog.prefix import LookUp, Prefix, find_prefix
from tableferry.sources.mysql.binlog.settings import Server
from tableferry.sources.mysql.binlog.statements import reach_of
from tableferry.sources.mysql.binlog.stream import Stream
from tableferry.sources.mysql.binlog.tail import Tail
from tableferry.sources.mysql.log_bounds import Bounds, Coordinates
from tableferry.sources.mysql.session import Session

UNSURE = "it was written just as a snapshot began, and the log does not show which came first"
_PARTIAL = "the log has only a part of a row, as under binlog_row_image = MINIMAL, or without its generated columns"
_ROLLED_BACK = "the log has rows of it that were then rolled back"
_XA = "an XA transaction may have changed it"
_OTHER_LOG = "the binary log was reset, or the server was restored"
# Each table in a chunk is decoded apart, so many tables that take turns get larger chunks.
_TABLES_A_CHUNK = 16
_MOST_CHUNKS_JOINED = 4


class Reader:
    """The walker's `Listener`. With no position `after`, it only finds the snapshot's."""

    def __init__(
        self,
        open_session: Callable[[], Session],
        server: Server,
        effects: Effects,
        bounds: Bounds,
        after: Position | None,
        take: Callable[[int, Changes], None],
    ) -> None:
        self._server = server
        self._effects = effects
        self._bounds = bounds
        self._after = after
        self._take = take
        self._walker = Walker(self, CHUNK_BYTES * min(len(effects.names) // _TABLES_A_CHUNK + 1, _MOST_CHUNKS_JOINED))
        self._state = self._walker.state
        self._stream = Stream(open_session, self._walker, self._start())
        self._tail = Tail()
        self._safe: int | None = None  # the last transaction that the snapshot is sure to have, once that is known
        self._last_written: tuple[int, set[int]] = (0, set())  # a transaction, and the maps of its rows
        self._xa_tables: set[Name] | None = None  # while in an XA transaction
        self._unsure: dict[Name, str] = {}
        # What an earlier run noted of an XA transaction holds only for the tables that it knew.
        self._xa_prefix = f"{digest(sorted(effects.names))[:8]}:"
        prepared = after.prepared if after else {}
        self._prepared = {
            xid: [(schema, name) for schema, name in names]
            for xid, names in prepared.items()
            if xid.startswith(self._xa_prefix)
        }

    def read(self, end: Coordinates, look_up: LookUp) -> Position:
        """`end` is later than the description of the tables, which may be of a migration that follows the snapshot."""
        stream, state, effects = self._stream, self._state, self._effects
        with closing(stream), closing(self._tail):
            if self._after is not None:
                self._resume(self._after)
            stream.read_to(stream.place_of(self._bounds.before))
            self._safe = safe = max(state[at.TRANSACTION] - self._bounds.in_flight, 0)
            stream.read_to(stream.place_of(self._bounds.after))
            self._walker.flush()
            self._release(safe)
            if stream.has_crashed:
                raise Gap("the server crashed, so its binary log may lack some writes or have half a transaction")
            place, last_event = stream.place, (state[at.LAST_SIZE], state[at.LAST_CRC])
            prefix = Prefix(safe, state[at.TRANSACTION], None, set())
            if prefix.last and (hidden := effects.behind_hidden_parents()):
                effects.lose(hidden, CASCADED, prefix.last)
            last_lost = effects.last_lost.copy()

            state[at.IS_MUTED] = True
            stream.read_to(stream.place_of(end))
            stream.close()

            if prefix.last > safe:
                prefix = find_prefix(self._tail, safe, prefix.last, effects, look_up)
            effects.last_lost = last_lost
            self._release(prefix.last)
        for index in prefix.unsure:
            effects.lose_index(index, UNSURE, prefix.last)
        for index, transaction in effects.last_lost.items():
            if transaction > prefix.proven:
                self._unsure.setdefault(effects.names[index], UNSURE)
        if prefix.next_place is not None:
            place, last_event = prefix.next_place, (0, 0)
        file, offset = stream.coordinates_of(place)
        unsure = [(*name, why) for name, why in sorted(self._unsure.items())]
        return Position(self._server.identity, file, offset, stream.created[file], *last_event, unsure, self._prepared)

    def table_map(self, body: bytes) -> Mapped:
        return self._effects.map_table(body)

    def chunk(self, chunk: Chunk) -> None:
        transactions = chunk.records[:, at.RECORD_TRANSACTION]
        last = int(transactions[-1])
        numbers = set(chunk.records[transactions == last, at.RECORD_MAP].tolist())
        if last == self._last_written[0]:
            numbers |= self._last_written[1]
        self._last_written = last, numbers
        if self._xa_tables is not None:
            self._xa_tables |= self._effects.touched(numbers)
            return
        self._tail.add(chunk)
        self._release(self._state[at.TRANSACTION] - self._bounds.in_flight if self._safe is None else self._safe)

    def partial_rows(self, number: int) -> None:
        if not self._state[at.IS_MUTED]:
            self._lose(self._effects.touched([number]), _PARTIAL)

    def statement(self, schema: bytes, text: bytes) -> None:
        is_muted = self._state[at.IS_MUTED]
        if text.startswith(b"XA "):
            if not is_muted:
                self._take_xa_statement(text)
        elif text.startswith(b"ROLLBACK"):
            self._walker.flush()
            transaction, numbers = self._last_written
            if transaction == self._state[at.TRANSACTION]:
                self._lose(self._effects.touched(numbers), _ROLLED_BACK)
        else:
            reach = reach_of(schema, text)
            if not (is_muted and reach.writes_rows):
                self._lose(*self._effects.reached_by(reach))

    def other(self, kind: int, event: bytes) -> None:
        if kind in (at.FORMAT_DESCRIPTION, at.ROTATE, at.STOP):
            self._stream.note_file_event(kind, event)
        elif self._state[at.IS_MUTED]:
            return
        elif kind == at.XA_PREPARE:
            self._prepare_xa(*prepared_xid(event))
        elif kind == at.INCIDENT:
            self._lose(set(self._effects.names), "the server says that it left some writes out of the binary log")
        else:
            self._lose(set(self._effects.names), f"the binary log has an event of an unknown type, {kind}")

    def _start(self) -> Coordinates:
        if self._after is not None:
            return Coordinates(self._after.file, self._after.offset - self._after.last_size)
        # The snapshot may lack what was logged just before it, as it may any XA COMMIT. The server begins a file only
        # when all in the last one are committed.
        if self._bounds.in_flight or self._server.has_committed_xa:
            return Coordinates(self._bounds.before.file, FIRST_OFFSET)
        return self._bounds.before

    def _resume(self, after: Position) -> None:
        stream, state = self._stream, self._state
        if after.server != self._server.identity:
            raise Gap("this is another server than the one whose log was last read, as after a failover")
        if stream.place_of(after.coordinates) > stream.place_of(self._bounds.before):
            raise Gap(_OTHER_LOG)
        state[at.IS_MUTED] = True
        stream.read_to(stream.place_of(after.coordinates))
        state[at.IS_MUTED] = False
        if stream.created[after.file] != after.file_created or (
            after.last_size and state[at.LAST_CRC] != after.last_crc
        ):
            raise Gap(_OTHER_LOG)
        # The last event may have been a statement, which the last run has dealt with.
        self._effects.lost.clear()
        self._effects.last_lost.clear()
        for schema, name, why in after.unsure:
            self._effects.lose([(schema, name)], why, 0)

    def _release(self, last: int) -> None:
        for chunk in self._tail.release(last):
            self._effects.apply(chunk, self._take)

    def _lose(self, names: set[Name], why: str) -> None:
        if self._xa_tables is not None:
            self._xa_tables |= names
        self._effects.lose(names, why, self._state[at.TRANSACTION])

    def _take_xa_statement(self, text: bytes) -> None:
        if text.startswith(b"XA START"):
            self._walker.flush()
            self._xa_tables = set()
        elif text.startswith((b"XA COMMIT", b"XA ROLLBACK")):
            self._walker.flush()
            names = self._prepared.pop(self._xa_prefix + decided_xid(text), self._effects.names)
            self._xa_tables = None
            if text.startswith(b"XA COMMIT"):
                self._commit_xa(set(names))

    def _prepare_xa(self, xid: str, is_one_phase: bool) -> None:
        self._walker.flush()
        names = set(self._effects.names) if self._xa_tables is None else self._xa_tables
        self._xa_tables = None
        if is_one_phase:
            self._commit_xa(names)
        else:
            self._prepared[self._xa_prefix + xid] = sorted(names)

    def _commit_xa(self, names: set[Name]) -> None:
        """It is not committed in the log's order, so the snapshot may lack it."""
        self._lose(names, _XA)
        self._unsure |= dict.fromkeys(names, _XA)
