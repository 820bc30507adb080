"""One run as the model sees it: its options, both sides before it, and the runs that went before."""

from datetime import UTC, datetime
from functools import cached_property

from tests.model.filters import FILTERS
from tests.model.values import MARK, VALID_TO, YEAR_2099, hashed

WINDOW = 3600


class Run:
    def __init__(self, options, source, target, before, earlier, follows_a_refusal):
        self.options = options
        self.mode = options.get("mode")
        self.follows_source = self.mode in ("mirror", "history")
        self.has_key = (source.has_primary_key or "key" in options) and not (self.follows_source and target.holds_files)
        # A mirror without a key reads every row, and a change log sees all that a cursor does.
        self.cursor = options.get("cursor") if self.has_key and not options.get("log") else None
        # As its report says, if it was to read a change log:
        self.is_logged = False
        self.why_compared = ""
        self.follows_a_refusal = follows_a_refusal
        self.started = datetime.now(UTC)
        self.where = options.get("where")
        self.filter = FILTERS[self.where]
        self.source = source
        self.target = target
        self.before = before
        self.after = None
        self.earlier = earlier  # those that were not refused, since the table was last missing

        self.selected_rows = source.rows(self.where)
        self.selection = {row["id"]: row for row in self.selected_rows}
        self.source_is_empty = not source.writes["id"]
        self.writes = dict(source.writes)
        self.swaps, self.rebuilds, self.upheavals = source.swaps, source.rebuilds, source.upheavals
        self.commits, self.lost_logs = list(source.commits), source.lost_logs
        self.edits = target.edits

        chosen = options.get("columns", source.columns)
        self.copied = [name for name in chosen if name not in options.get("exclude_columns", ())]
        self.masks = options.get("mask", {})
        self.hidden = self.masks | {name: "left out" for name in source.columns if name not in self.copied}
        # Two runs that agree on a column's form make the same cell of the same value.
        types = options.get("types", {})
        self.forms = {name: (source.columns[name], self.masks.get(name), types.get(name)) for name in self.copied}

    def option(self, name):
        return self.options.get(name)

    def shaped(self, row):
        """A source's row as it should land."""
        masks = {None: lambda value: value, "hash": hashed, "null": lambda value: None}
        return {name: masks[self.masks.get(name)](row[name]) for name in self.copied}

    def stored(self, id):
        return [row for row in self.before.rows if row["id"] == id]

    def is_live(self, stored):
        return stored.get(VALID_TO if self.mode == "history" else MARK) is None

    @property
    def job(self):
        """The options, but for those that ask something of one run only."""
        passing = ("full_refresh", "verify", "allow_empty_source")
        return {name: value for name, value in self.options.items() if name not in passing}

    @property
    def finds_same_rows(self):
        """As the last run left, which was in this mode."""
        return bool(self.earlier) and (self.earlier[-1].mode, self.earlier[-1].after) == (self.mode, self.before)

    @property
    def follows_on(self):
        """The table is as a run in this mode left it, and no user has been at it."""
        return self.finds_same_rows and self.earlier[-1].edits == self.edits

    @property
    def replaces(self):
        if self.mode == "history":
            return False
        if self.mode == "mirror" and self.target.holds_files:
            return True
        return self.mode in (None, "replace") or bool(self.option("full_refresh"))

    @property
    def is_backfill(self):
        return self.mode == "merge" and bool(self.where) and not self.cursor and not self.replaces

    @cached_property
    def greatest(self):
        """The greatest cursor value that is not in the future."""
        values = (row[self.cursor] for row in self.selection.values())
        return max((value for value in values if value is not None and value < YEAR_2099), default=None)

    @cached_property
    def since_previous(self):
        """The previous run of this cursor job, and those after it. Empty if there is no position to go on from."""
        if not self.cursor or self.option("full_refresh"):
            return []
        for count, run in enumerate(reversed(self.earlier), 1):
            if not self._reads_like(run):
                break
            if (run.mode, run.cursor, run.where) == (self.mode, self.cursor, self.where):
                return self.earlier[-count:]
        return []

    def _reads_like(self, run):
        keeps_own_position = run.mode == self.mode and run.cursor and not run.replaces
        if run.where != self.where and not (run.is_backfill or keeps_own_position):
            return False
        if self.mode == "append":  # its old rows stay as they were, so other columns ask nothing more of it
            return True
        return run.swaps == self.swaps and run.hidden == self.hidden and self.forms.items() <= run.forms.items()

    @cached_property
    def position(self):
        """What the window reaches back from."""
        if not self.since_previous:
            return None
        previous = self.since_previous[0]
        return previous.position if previous.greatest is None else previous.greatest

    def is_out_of_sight(self, row):
        """Whether the row's cursor value is NULL or older than the window, and there is a position to go on from."""
        if not self.since_previous:
            return False
        value = row[self.cursor]
        return value is None or (self.position is not None and value < self.position - WINDOW)

    def was_left_behind(self, row):
        """The previous run was excused from bringing this row, and it has not changed since."""
        if not self.since_previous:
            return False
        previous = self.since_previous[0]
        shaped = self.shaped(row).items()
        arrived = any(shaped <= stored.items() for stored in previous.after.rows if self.is_live(stored))
        return not arrived and row.items() <= previous.selection.get(row["id"], {}).items()

    def is_unseen_update(self, row, stored):
        if not (stored and self.cursor) or stored.get(MARK) or stored[self.cursor] != row[self.cursor]:
            return False
        return self.is_out_of_sight(row) or self.was_left_behind(row)

    def may_be_missed(self, row):
        return bool(self.option("trust_cursor")) and (self.is_out_of_sight(row) or self.was_left_behind(row))

    @property
    def is_routine(self):
        """The job goes on from its position, with at most backfills and changes to the source's rows in between."""
        if not self.since_previous:
            return False
        previous, *others = self.since_previous
        return (
            all(run.is_backfill for run in others)
            and all(run.forms == self.forms for run in self.since_previous)
            and (previous.upheavals, previous.edits) == (self.upheavals, self.edits)
        )
