"""What each mode promises. To add a mode, write its function, list it in `expect`, and give it a job in author.py."""

from tests.model.appending import append_with_cursor
from tests.model.expectation import ABSENT, Expectation, matches
from tests.model.following import history, mirror
from tests.model.hiding import hiding_arrives, untouched
from tests.model.values import LOADED_AT, MARK, MARKED, VALID_TO


def expect(run):
    expected = Expectation(columns=set(run.copied))
    if run.follows_source:
        _follow_the_source(run, expected)
        return expected
    modes = {
        None: no_mode,
        "replace": replace,
        "append": append_with_cursor if run.cursor else append,
        "merge": merge,
    }
    (replace if run.option("full_refresh") and run.mode else modes[run.mode])(run, expected)
    if run.mode == "merge":
        _allow_for_the_filter(run, expected)
    if not (run.replaces and run.target.holds_files):
        _fit_the_stored_table(run, expected)
    if run.target.holds_files:
        _fit_the_stored_files(run, expected)
    return expected


def _follow_the_source(run, expected):
    """No migration is a reason to refuse."""
    (history if run.mode == "history" else mirror)(run, expected)
    if not run.target.holds_files:
        expected.columns |= run.before.columns.keys()
    elif run.target.maker == "user":
        expected.require_refusal("the folder holds only the user's files", "no manifest")
    elif run.target.damage == "written over":
        expected.allow_refusal("a part that was written over may hold the user's own rows", "--full-refresh")
    # A warehouse keeps the columns that a refused history has added.
    has_history = run.target.maker == "user" or any(each.mode == "history" for each in run.earlier)
    if run.mode == "mirror" and VALID_TO in run.before.columns and has_history:
        expected.require_refusal("the table holds a history", "holds a history")


def replace(run, expected):
    for row in run.selection.values():
        expected.row(run.shaped(row))


def no_mode(run, expected):
    replace(run, expected)
    if run.target.maker == "user":
        expected.require_refusal("the user made the table", "--mode replace")
    for earlier in reversed(run.earlier):
        if earlier.mode in (None, "replace") and earlier.where == run.where:
            break
        expected.allow_refusal("another job loaded the table", "--mode replace")
        if earlier.before != earlier.after:  # a run that changed nothing need not have left a record
            expected.must_refuse = "another job loaded the table"


def append(run, expected):
    replace(run, expected)
    for row in run.before.rows:
        expected.row(untouched(run, row))


def merge(run, expected):
    changed = 0
    for id, row in run.selection.items():
        changed += _merge_row(run, expected, row, run.stored(id))
    for stored in run.before.rows:
        if stored["id"] not in run.selection:
            expected.row(*_unselected(run, expected, stored))
    if run.is_routine:
        expected.most_sent = changed
    if len({row["id"] for row in run.before.rows}) < len(run.before.rows):
        expected.allow_refusal("the target has a key twice", "several rows|would differ")
        expected.most_sent = None


def _allow_for_the_filter(run, expected):
    """Also in a full refresh, since the job's next run will need the filter."""
    # Once the source has lost such a row, nothing may be left to show that its collation tells it from 'eu'.
    has_other_case = run.where == "region = 'eu'" and any(row.get("region") == "EU" for row in run.before.rows)
    if _judges_by_filter(run) and (has_other_case or not run.filter.is_portable(run.source)):
        expected.allow_refusal("the filter may mean something else in the target", "filter|--where")
    if _judges_by_filter(run) and run.filter.column in run.hidden:
        expected.allow_refusal("the target lacks the values that the filter tests", "filter|--where")


def _judges_by_filter(run):
    return run.option("deletes") in ("delete", "mark") or run.option("verify")


def _merge_row(run, expected, row, stored_rows):
    """Gives whether the row differs from the target's."""
    differs = False
    for stored in stored_rows or [ABSENT]:
        # A column that the source no longer has keeps its values.
        right = {name: value for name, value in (stored or {}).items() if name not in (MARK, LOADED_AT, *run.hidden)}
        right |= run.shaped(row)
        is_right = stored and matches(right, stored)
        differs |= not is_right
        if is_right or not (run.may_be_missed(row) or run.is_unseen_update(row, stored)):
            expected.row(right)
        elif run.option("verify"):
            expected.allow_refusal("--verify finds a row that the cursor need not", "would differ")
            expected.row(right)
        else:
            expected.row(right, stored and untouched(run, stored))
    return differs


def _unselected(run, expected, stored):
    """What may become of a target's row that the source's selection does not hold."""
    kept, deletes = untouched(run, stored), run.option("deletes")
    if deletes not in ("delete", "mark"):
        return [kept]
    gone = ABSENT if deletes == "delete" else _marked(kept)
    is_in_doubt = run.filter.column in run.hidden
    if not (is_in_doubt or run.filter.holds(run.source, stored)):
        return [kept]
    if deletes == "delete" and not run.selection and not run.option("allow_empty_source"):
        refuse = expected.require_refusal if run.source_is_empty and not is_in_doubt else expected.allow_refusal
        refuse("the source is empty", "--allow-empty-source")
    return [gone, kept] if is_in_doubt else [gone]


def _marked(kept):
    if kept.get(MARK):
        return kept
    return {name: value for name, value in kept.items() if name != LOADED_AT} | {MARK: MARKED}


def _fit_the_stored_table(run, expected):
    """What holds in every mode that keeps the target's table."""
    stored = run.before.columns
    expected.columns |= stored.keys() - run.hidden.keys()
    if not run.replaces and any(hiding_arrives(run, name) for name in run.hidden):
        expected.allow_refusal("a mask or an exclusion arrives after the values", "--full-refresh")
    amount = run.source.amount
    has_fractions = any(row[amount] % 1 for row in run.selection.values() if row[amount])
    if has_fractions and "int" in stored.get(amount, "") and not _can_widen(run, amount):
        expected.allow_refusal("the target's column holds only whole numbers", amount)
    if run.target.maker == "user" and "hash" in run.masks.values() and not run.target.holds_files:
        expected.allow_refusal("the user's column is too short for a hash", "Change the column")


def _fit_the_stored_files(run, expected):
    if run.target.maker == "user":
        expected.require_refusal("the folder holds only the user's files", "no manifest")
    damage = run.target.damage
    if damage and not run.replaces:
        expected.allow_refusal("a part is gone or has been written over", "--full-refresh")
    if damage == "written over" and run.mode is None:
        expected.allow_refusal("a part that was written over may hold the user's own rows", "--full-refresh")


def _can_widen(run, name):
    return not run.target.holds_files and run.target.maker != "user" and name not in run.options.get("types", ())
