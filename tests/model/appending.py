"""An append with a cursor: each key and cursor value is there once, unless the source has used them again."""

from tests.model.expectation import ABSENT
from tests.model.hiding import untouched
from tests.model.values import YEAR_2099

DISTINCT_SHARE = 0.9


def append_with_cursor(run, expected):
    for stored in run.before.rows:
        expected.row(untouched(run, stored))
    known = [row for row in run.selection.values() if _twins(run, row)]
    differing = [row for row in known if _differs(run, row, any)]
    plainly_differing = [row for row in differing if _differs(run, row, all)]
    nothing_in_common = differing == known
    was_rebuilt = any(earlier.rebuilds != run.rebuilds for earlier in run.since_previous or run.earlier[-1:])
    # With other columns, it looks like a migration.
    shows_rebuild = was_rebuilt and (run.since_previous or run.earlier[-1:])[0].copied == run.copied
    has_fallen = _has_fallen(run)
    seems_backwards = has_fallen or nothing_in_common or was_rebuilt

    may_send = 0
    for row in run.selection.values():
        if row not in known:
            is_due = True
        elif row not in differing:
            continue
        elif _is_another_row(run, row):
            # With no other sign, only an id tells of a new row: one with the same key and time is an updated one.
            has_restarted = run.cursor == "id" and plainly_differing == known and _is_a_stranger(run, row)
            is_plain = has_fallen or shows_rebuild or has_restarted or _is_past_a_fall(run, row)
            is_due = is_plain and row in plainly_differing and (run.cursor == "id" or _is_a_stranger(run, row))
        elif seems_backwards or _is_past_a_fall(run, row):
            # An update that left the cursor alone, or a restore that undid one: nothing tells it from another row.
            is_due = False
        else:
            continue
        may_send += 1
        if is_due and not run.may_be_missed(row):
            expected.row(run.shaped(row))
        else:
            expected.row(run.shaped(row), ABSENT)
    expected.most_sent = may_send

    has_reused_ids = run.cursor == "id" and any(_is_another_row(run, row) for row in differing)
    if differing and (nothing_in_common or was_rebuilt or has_reused_ids) and not has_fallen:
        expected.allow_refusal("the source may have started again", "--full-refresh")
    was_altered = any(earlier.upheavals != run.upheavals for earlier in run.since_previous or run.earlier[-1:])
    if (has_fallen or was_altered) and not all(_is_a_stranger(run, row) for row in differing):
        expected.allow_refusal("a row may be new, or as it was before an update", "now have other values")
    if has_fallen and any(_has_new_units(run, row) for row in known):
        expected.allow_refusal("a row may be new, or in other units", "now have other values")
    if any(_has_new_units(run, row) for row in known):
        expected.allow_refusal("old and new rows would be in different units", "has a new type")
    if run.option("verify"):
        _allow_for_verify(run, expected)


def _allow_for_verify(run, expected):
    pairs = [(row["id"], row.get(run.cursor)) for row in run.before.rows]
    if len(set(pairs)) < len(pairs):
        expected.allow_refusal("--verify finds a key and cursor value twice", "would differ")
    for row in run.selection.values():
        twins = _twins(run, row)
        if (twins or run.may_be_missed(row)) and not any(run.shaped(row).items() <= each.items() for each in twins):
            expected.allow_refusal("--verify finds a row that the cursor need not", "would differ")


def _twins(run, row):
    """The target's rows with this key and cursor value."""
    return [stored for stored in run.stored(row["id"]) if stored.get(run.cursor) == row[run.cursor]]


def _sightings(run, row):
    """The runs since the last replace that saw this key and cursor value."""
    id, cursor = row["id"], run.cursor
    start = max((index for index, each in enumerate(run.earlier) if each.replaces), default=0)
    return [each for each in run.earlier[start:] if id in each.selection and each.selection[id][cursor] == row[cursor]]


def _differs(run, row, in_sightings):
    """From each twin, in a column that `any` or `all` of its sightings copied as this run does."""
    sightings = _sightings(run, row)
    steady = [
        name for name, form in run.forms.items() if in_sightings(each.forms.get(name) == form for each in sightings)
    ]
    shaped = run.shaped(row)
    return all(any(stored.get(name) != shaped[name] for name in steady) for stored in _twins(run, row))


def _is_a_stranger(run, row):
    """There are columns in which few of the target's rows are alike, and it differs from its twins in all of them."""
    shaped = run.shaped(row)
    names = [name for name in shaped if name not in ("id", run.cursor) and _is_distinctive(run, name)]
    pairs = [(stored[name], shaped[name]) for stored in _twins(run, row) for name in names]
    return bool(pairs) and all(old is None or old != new for old, new in pairs)


def _is_distinctive(run, name):
    values = [stored[name] for stored in run.before.rows if stored.get(name) is not None]
    return len(set(values)) >= max(DISTINCT_SHARE * len(values), 1)


def _has_new_units(run, row):
    name = run.source.amount
    if all(stored.get(name) == row[name] for stored in _twins(run, row)):
        return False
    return any(each.forms.get(name) != run.forms[name] for each in run.earlier if name in each.forms)


def _is_another_row(run, row):
    write = run.writes[run.cursor][row["id"]]
    return all(each.writes[run.cursor][row["id"]] != write for each in _sightings(run, row))


def _has_fallen(run):
    return run.position is not None and (run.greatest is None or run.greatest < run.position)


def _is_past_a_fall(run, row):
    """Since the row's key and cursor value were last seen, a run of this job saw the source fall below that value."""
    value, sightings = row[run.cursor], _sightings(run, row)
    while run.since_previous and value is not None:
        run = run.since_previous[0]
        if run in sightings:
            break
        if any((each[run.cursor] or 0) >= YEAR_2099 for each in run.selected_rows):
            return False  # the stored position stayed with that row, so no row is past it
        if _has_fallen(run) and value <= run.position and (run.greatest is None or run.greatest < value):
            return True
    return False
