"""A mirror and a history: the live rows are the source's, whatever it has been through, and no other row is written."""

from collections import Counter

from tests.model import logged
from tests.model.expectation import OneOf, Since
from tests.model.hiding import hiding_arrives, untouched
from tests.model.values import LOADED_AT, MARK, STAMPS, VALID_FROM, VALID_TO


def mirror(run, expected):
    if run.replaces:
        for row in run.selected_rows:
            expected.row(run.shaped(row))
    elif run.has_key:
        _mirror_by_key(run, expected)
    else:
        _mirror_without_key(run, expected)
    if run.option("deletes") == "mark":
        expected.columns.add(MARK)
    _in_both_modes(run, expected)


def history(run, expected):
    (_versions_of_each_commit if run.is_logged else _versions_of_the_snapshot)(run, expected)
    expected.columns |= {VALID_FROM, VALID_TO}
    if MARK in run.before.columns:
        refuse = expected.allow_refusal if run.target.maker == "user" else expected.require_refusal
        refuse("the table has marks of deleted rows", "cannot become a history")
    _in_both_modes(run, expected)


def _versions_of_each_commit(run, expected):
    current = {}  # by the id, the open version's values and its pattern
    for stored in run.before.rows:
        if run.is_live(stored):
            current[stored["id"]] = stored, _kept_version(run, stored)
        else:
            expected.row(_kept_version(run, stored))
    for time, rows in logged.commits(run):
        for id, (values, pattern) in list(current.items()):
            if id not in rows or not _is_same(run, values, rows[id]):
                expected.row(pattern | _stamped(run) | {VALID_TO: time})
                del current[id]
        for id, row in rows.items():
            current.setdefault(id, (run.shaped(row), _written(run, row) | {VALID_FROM: time}))
    for _, pattern in current.values():
        expected.row(pattern)


def _versions_of_the_snapshot(run, expected):
    now = Since(run.started)
    for row in run.selection.values():
        current = [stored for stored in run.stored(row["id"]) if run.is_live(stored)]
        if len(current) == 1 and _is_same(run, current[0], row):
            expected.row(_kept_version(run, current[0]))
            continue
        opened = _written(run, row) | {VALID_FROM: now}
        closed = [_kept_version(run, stored) | _stamped(run) | {VALID_TO: now} for stored in current]
        if _may_stay_behind(run, expected, row, current):
            expected.either(row["id"], [opened, *closed], [_kept_version(run, stored) for stored in current])
        else:
            for version in (opened, *closed):
                expected.row(version)
    for stored in run.before.rows:
        if not run.is_live(stored):
            expected.row(_kept_version(run, stored))
        elif stored["id"] not in run.selection:
            expected.row(_kept_version(run, stored) | _stamped(run) | {VALID_TO: now})


def _mirror_by_key(run, expected):
    written = logged.written_ids(run) if run.is_logged else set()
    for id, row in run.selection.items():
        stored_rows = run.stored(id)
        live = [stored for stored in stored_rows if run.is_live(stored)]
        if len(stored_rows) == len(live) == 1 and _is_same(run, live[0], row) and id not in written:
            expected.row(_spared(run, live[0], row))
        elif _may_stay_behind(run, expected, row, live):
            stale = [_kept(run, stored) if stored.get(MARK) else _emptied(run, stored) for stored in stored_rows]
            expected.either(id, [_written(run, row)], stale)
        else:
            expected.row(_written(run, row))
    if run.option("deletes") == "mark":
        for stored in run.before.rows:
            if stored["id"] not in run.selection:
                expected.row(_marked(run, stored))


def _mirror_without_key(run, expected):
    live = [stored for stored in run.before.rows if run.is_live(stored)]
    for row in run.selected_rows:
        # An unchanged row may be sent again, along with a changed one that it cannot be told from.
        twins = [stored for stored in live if _is_same(run, stored, row)]
        expected.row(_written(run, row), *(_spared(run, twin, row) for twin in twins))
    if run.option("deletes") != "mark":
        return
    surplus = Counter(_identity(run, stored) for stored in live)
    surplus -= Counter(_identity(run, run.shaped(row)) for row in run.selected_rows)
    for identity in surplus.elements():
        expected.row(*(_marked(run, stored) for stored in live if _identity(run, stored) == identity))
    for stored in run.before.rows:
        if not run.is_live(stored):
            expected.row(_kept(run, stored))


def _identity(run, row):
    """A column that comes, goes or gets another mask is no sign that a row was deleted."""
    names = [name for name in run.copied if name in run.before.columns]
    if run.earlier:
        previous = run.earlier[-1]
        names = [name for name in names if name in previous.copied and previous.masks.get(name) == run.masks.get(name)]
    return tuple(row[name] for name in names)


def _in_both_modes(run, expected):
    if run.option("loaded_at"):
        expected.columns.add(LOADED_AT)
    if run.has_key and len(run.selection) < len(run.selected_rows):
        expected.require_refusal("the key that the job names is not unique", "several rows with the same")
    if not (run.selection or run.option("allow_empty_source")):
        if run.option("log"):
            if not logged.needs_only_the_log(run):  # or else it has seen each row go
                expected.allow_refusal("the source is empty", "--allow-empty-source")
        elif run.follows_on and any(map(run.is_live, run.before.rows)):
            expected.require_refusal("the source is empty", "--allow-empty-source")
        elif not run.follows_on and (run.before.columns or run.earlier):
            expected.allow_refusal("the source is empty", "--allow-empty-source")
    keeps_old_rows = run.mode == "history" or (run.option("deletes") == "mark" and not run.replaces)
    if keeps_old_rows and any(hiding_arrives(run, name) for name in run.hidden):
        expected.allow_refusal("a mask or an exclusion arrives after the values", "--full-refresh|new history")
    _limit_what_is_sent(run, expected)


def _limit_what_is_sent(run, expected):
    if not run.follows_on or run.option("full_refresh"):
        return
    previous = run.earlier[-1]
    if (previous.forms, previous.hidden, previous.job) != (run.forms, run.hidden, run.job):
        return
    if run.cursor and not run.is_routine:
        return
    if run.is_logged and run.has_key and (written := logged.written_ids(run)):
        expected.most_sent = len(written) if run.mode == "mirror" else None
        return
    live = [stored for stored in run.before.rows if run.is_live(stored)]
    changed = [row for row in run.selected_rows if not any(_is_same(run, stored, row) for stored in live)]
    expected.is_idle = not changed and sorted(row["id"] for row in run.selected_rows) == [row["id"] for row in live]
    if not run.has_key:  # equal rows have to be counted too
        expected.is_idle = list(map(previous.shaped, previous.selected_rows)) == list(
            map(run.shaped, run.selected_rows)
        )
    if run.has_key or expected.is_idle:
        expected.most_sent = len(changed)


def _is_same(run, stored, row):
    return all(stored.get(name) == value for name, value in run.shaped(row).items())


def _may_stay_behind(run, expected, row, live):
    """Only a cursor excuses that, and only in a table that is as the last run left it."""
    if not run.finds_same_rows:
        return False
    may_stay = run.may_be_missed(row) or any(run.is_unseen_update(row, stored) for stored in live)
    if may_stay and run.option("verify"):
        expected.allow_refusal("--verify finds a row that the cursor need not", "would differ")
        return False
    return may_stay


# Patterns for the target's rows


def _stamped(run):
    has_column = run.option("loaded_at") or LOADED_AT in run.before.columns
    return {LOADED_AT: Since(run.started)} if has_column else {}


def _written(run, row):
    return run.shaped(row) | _stamped(run)


def _spared(run, stored, row):
    """A live row that is the source's already. It is written only if a column is to be emptied or has changed."""
    is_rewritten = any(stored[name] is not None for name in _gone(run, stored))
    if is_rewritten or LOADED_AT not in stored:
        return _written(run, row)
    stamps = [stored[LOADED_AT]]
    if not run.earlier or run.earlier[-1].forms != run.forms:  # the table may be rebuilt
        stamps.append(Since(run.started))
    return run.shaped(row) | {LOADED_AT: OneOf(stamps)}


def _kept(run, stored):
    """A row that is not written. A column of ours that arrives with this run is filled in it."""
    return _stamped(run) | untouched(run, stored)


def _kept_version(run, stored):
    return {VALID_FROM: Since(run.started)} | _kept(run, stored)


def _emptied(run, stored):
    return _kept(run, stored) | dict.fromkeys(_gone(run, stored))


def _marked(run, stored):
    if stored.get(MARK):
        return _kept(run, stored)
    now = Since(run.started.replace(microsecond=0))  # Redshift's clock gives whole seconds
    return _kept(run, stored) | _stamped(run) | {MARK: now}


def _gone(run, stored):
    return stored.keys() - {*run.copied, *STAMPS}
