"""Which stored position belongs to a job, and which ones its load leaves in force."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from msgspec import structs

from tableferry.engine.planning.facts import TableFacts
from tableferry.model.records import Bookmark, Load, digest

# Jobs that differ only in these write the same values for a row, so that each can keep its own position.
_MAY_DIFFER = {"filter", "cursor"}
# Jobs that agree in these see the same cursor values.
_CHOOSE_ROWS = ("source", "table or query", "filter", "cursor")
_MOST_BOOKMARKS = 16
_TYPES, _REVISION, _SCHEMA = "column types", "table's definition", "database's schema"


@dataclass(frozen=True)
class CursorState:
    bookmark: Bookmark | None = None  # where this job's last run stopped
    options: dict[str, str] = field(default_factory=dict)  # as in a `Bookmark`, for this run
    others: tuple[Bookmark, ...] = ()  # of other jobs into the table, such as the one that a backfill interrupts
    added_after: dict[str, str | None] = field(default_factory=dict)  # as in a `Bookmark`, with this run's
    canonical_digest: str | None = None  # as in a `Bookmark`, for this run
    address: str | None = None  # as in a `Bookmark`, for this run
    note: str | None = None
    is_backfill: bool = False  # it compares all its rows, and stores no position that could displace a job's
    forerunner: Bookmark | None = None  # of an append with no `bookmark`: where it stood before its options changed

    @property
    def last_seen(self) -> Bookmark | None:
        """Where the source last stood. That shows whether it has gone backwards, even if no run may go on from it."""
        return self.bookmark or self.forerunner

    @property
    def is_reusing_ids(self) -> bool:
        """Whether a row with an old row's id may have committed since the last run, however low that id is."""
        return self.last_seen is not None and self.last_seen.reused_at is not None

    @property
    def has_moved(self) -> bool:
        """Whether the position was stored when the source's name stood for another address."""
        return self.bookmark is not None and self.bookmark.address != self.address

    @property
    def is_redefined(self) -> bool:
        """Whether a migration may have changed the source's rows without touching their cursor."""
        return bool(self._changes & {_TYPES, _REVISION, _SCHEMA})

    @property
    def is_rebuilt(self) -> bool:
        """Whether the source's table has the same columns, but was truncated, restored or made anew."""
        return self._changes - {_SCHEMA} == {_REVISION}

    @property
    def _changes(self) -> set[str]:
        return _differences(self.bookmark, self.options) if self.bookmark and self.bookmark.options else set()

    def with_position(
        self,
        options_digest: str,
        cursor: str | None,
        position: str | None,
        settled: str | None,
        reused_at: datetime | None,
    ) -> list[Bookmark]:
        """The bookmarks that this run leaves."""
        if not cursor or self.is_backfill:
            return list(self.others)
        own = Bookmark(options_digest, cursor, position, settled, self.options, self.added_after, self.canonical_digest)
        return [structs.replace(own, address=self.address, reused_at=reused_at), *self.others]


def source_digest_of(facts: TableFacts) -> str:
    """Of which rows the job reads."""
    table = facts.chosen.table
    return digest(facts.source.known_as, table.query or (table.schema, table.name), facts.chosen.request.where)


def options_digest_of(facts: TableFacts) -> str:
    """Of which rows the job reads, and how it shapes them. Stored positions are found by it, so it cannot change."""
    chosen, request = facts.chosen, facts.chosen.request
    if chosen.mode.upserts:  # a new column has to be filled in the old rows
        return _job_digest(facts, sorted(column.name for column in facts.table.columns))
    # An append's old rows stay as they were, so it is the same job whatever columns the source gains.
    return _job_digest(facts, (request.columns, request.exclude_columns))


def _canonical_digest_of(facts: TableFacts) -> str | None:
    """An append's options digest with its columns as the source names them, or None if that is how they were typed.

    It is the same for `orders.note` and `NOTE`, and so for a job and its entry from `list_tables`. It cannot replace
    the options digest, because it changes when the table gains or loses a column that the job's options name.
    """
    chosen = facts.chosen
    if chosen.mode.upserts:
        return None
    if chosen.lists_columns:
        canonical = _job_digest(facts, ([column.name for column in chosen.table.columns], []))
    else:
        canonical = _job_digest(facts, ([], sorted(chosen.excluded)))
    return None if canonical == options_digest_of(facts) else canonical


def _job_digest(facts: TableFacts, columns: object) -> str:
    chosen = facts.chosen
    return digest(
        source_digest_of(facts),
        chosen.mode.name,
        chosen.key,
        chosen.cursor,
        {name: str(wanted) for name, wanted in chosen.types.items()},
        chosen.masks,
        facts.mask_key_digest,
        columns,
    )


def _options_of(facts: TableFacts) -> dict[str, str]:
    """A digest of each thing that a position depends on, under the name by which a note calls it."""
    chosen, table = facts.chosen, facts.chosen.table
    parts = {
        "source": facts.source.known_as,
        "table or query": table.query or (table.schema, table.name),
        "filter": chosen.request.where,
        "mode": chosen.mode.name,
        "key": chosen.key,
        "cursor": chosen.cursor,
        "--type options": {name: str(wanted) for name, wanted in chosen.types.items()},
        "masks": (chosen.masks, facts.mask_key_digest),
        "set of columns": sorted(column.name for column in table.columns),
        _TYPES: sorted((column.name, column.declared or str(column.type)) for column in table.columns),
        _REVISION: table.revision,
        _SCHEMA: table.schema_revision,
    }
    return {name: digest(part)[:8] for name, part in parts.items()}


def stored_bookmarks(last: Load | None) -> list[Bookmark]:
    if last is None:
        return []
    if last.bookmarks or last.cursor is None:
        return last.bookmarks
    # A record of release 0.1.0 holds one position, and not what it depends on.
    return [Bookmark(last.options_digest, last.cursor, last.position, last.position)]


def cursor_state(facts: TableFacts, added: list[str]) -> CursorState:
    """For a load that adds these columns to the target's table."""
    chosen, last = facts.chosen, facts.continued_load
    options, canonical_digest = _options_of(facts), _canonical_digest_of(facts)
    digests = {options_digest_of(facts), canonical_digest} - {None}
    stored = stored_bookmarks(last)
    if chosen.request.backfill:
        return _state_of_backfill(facts, stored, added)
    ours = [each for each in stored if each.options_digest in digests or each.canonical_digest in digests]
    own = ours[0] if ours else None
    if own and last and not chosen.key and last.options_digest != own.options_digest:
        own = None  # with no key, another load's rows cannot be told from those still to come
    others = [each for each in stored if each not in ours and not added and _differences(each, options) <= _MAY_DIFFER]
    earlier = own or next((each for each in stored if each.cursor == chosen.cursor), None)
    added_after: dict[str, str | None] = {}
    if earlier and chosen.mode.only_inserts:
        added_after = earlier.added_after | dict.fromkeys(added, earlier.position)
    kept = tuple(others[: _MOST_BOOKMARKS - 1])
    state = CursorState(own, options, kept, added_after, canonical_digest, facts.source.address_digest)
    if own is None and chosen.mode.only_inserts:
        same_rows = (each for each in stored if each.options and _differences(each, options).isdisjoint(_CHOOSE_ROWS))
        state = replace(state, forerunner=next(same_rows, None))
    if chosen.cursor and stored and (own is None or (state.is_redefined and chosen.mode.upserts)):
        cause = _what_changed([own] if own else stored, options)
        state = replace(state, note=f"Every row is compared, because {cause} changed since the position was stored.")
    return state


def _state_of_backfill(facts: TableFacts, stored: list[Bookmark], added: list[str]) -> CursorState:
    """It keeps the position of every job whose values it writes as that job would."""
    options = _options_of(facts)
    kept = []
    for bookmark in stored:
        if bookmark.options and _differences(bookmark, options) & {"source", "masks", "--type options"}:
            continue
        if facts.chosen.mode.only_inserts:
            added_after = bookmark.added_after | dict.fromkeys(added, bookmark.position)
            bookmark = structs.replace(bookmark, added_after=added_after)
        kept.append(bookmark)
    return CursorState(options=options, others=tuple(kept), is_backfill=True)


def state_to_verify(facts: TableFacts) -> CursorState:
    """With the position of whichever job copies these rows by this cursor, however it shapes them."""
    last, options = facts.stored.last, _options_of(facts)
    if last is None:
        return CursorState()
    for bookmark in stored_bookmarks(last):
        if bookmark.options:
            is_same = _differences(bookmark, options).isdisjoint(_CHOOSE_ROWS)
        else:
            is_same = last.source_digest == source_digest_of(facts) and last.cursor == facts.chosen.cursor
        if is_same:
            return CursorState(bookmark, options, added_after=bookmark.added_after)
    return CursorState()


def _what_changed(bookmarks: list[Bookmark], options: dict[str, str]) -> str:
    changed = min((_differences(each, options) for each in bookmarks if each.options), key=len, default=set())
    for vaguer in (_SCHEMA, _REVISION, _TYPES):  # these change along with others, which say more
        changed = changed - {vaguer} or changed
    return " and ".join(f"the {name}" for name in options if name in changed) or "the source, the filter or an option"


def _differences(bookmark: Bookmark, options: dict[str, str]) -> set[str]:
    return {name for name, value in options.items() if bookmark.options.get(name) != value}
