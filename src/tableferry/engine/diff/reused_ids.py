"""Telling a new row that has an old row's key and cursor value from that old row, which an append must not repeat.

That happens when the source goes backwards: after TRUNCATE … RESTART IDENTITY or a restore, or in SQLite when the
newest row is deleted. An update keeps most of what sets a row apart, such as its creation time, and a new row does not.
Rows are added again only on strong evidence. Where they may as well have been updated, the run is refused.
"""

import re

from tableferry.engine.diff.recent_rows import RecentRows
from tableferry.engine.diff.sides import Sides
from tableferry.engine.planning.table_route import TableRoute
from tableferry.errors import Refused
from tableferry.model.schema import Kind

_SAMPLE_ROWS = 1000
# A column is distinctive, and sets rows apart, if this share of its values are distinct.
_DISTINCT_SHARE = 0.9
_UPDATE_STAMP = re.compile(r"(?i)update|modif|changed|edited")

_UNAMBIGUOUS = "FROM recent_source QUALIFY count(*) OVER (PARTITION BY identity) = 1"
# A new row that came after one with a greater id, as it does if it commits late.
_IS_OUT_OF_TURN = """is_stranger AND has_distinctive AND (changed_cells > 1 OR twins = 1 AND cursor BETWEEN
    (SELECT min(cursor) FROM shared WHERE was_reused) AND (SELECT max(cursor) FROM shared WHERE was_reused))"""


def find_reused(sides: Sides, recent: RecentRows, went_back: bool) -> int:
    """Make the scratch table `reused`, of the `identity` and `cursor` of such new rows. Returns their count."""
    route, scratch = sides.route, sides.scratch
    shows_a_sign = went_back or route.cursor_state.is_rebuilt
    _match_rows(sides, recent)
    # Past the position, an earlier run has seen the old row missing.
    is_reused = "is_past AND may_be_new"
    # Before it, values are given out again only by a counter, or by a source that shows a sign of going backwards.
    if route.cursor_is_counter or shows_a_sign:
        is_doubtful = "is_unlike" if route.cursor_is_counter and shows_a_sign else "is_stranger"
        doubtful = scratch.count(f"shared WHERE NOT is_past AND {is_doubtful}")
        is_most = 2 * doubtful >= scratch.count("shared WHERE NOT is_past")
        # The sides may have parted before the lookback, unless most of the rows that both have there are the same.
        if is_most and (doubtful or shows_a_sign) and recent.least is not None:
            recent.load(None)
            return find_reused(sides, recent, went_back)
        # Values are given out again from some point on: after the last row that is still the same, and does not
        # merely share a distinctive value by chance.
        is_same = f"NOT is_past AND NOT {is_doubtful} AND NOT (has_distinctive AND may_be_new)"
        is_newest = f"""NOT is_past AND {is_doubtful}
            AND coalesce(cursor >= (SELECT max(cursor) FROM shared WHERE {is_same}), true)"""
        newest = scratch.count(f"shared WHERE {is_newest}")
        # Rows of a few common values are often equal by chance, so they show no such point.
        has_distinctive = scratch.count("shared WHERE has_distinctive")
        if not has_distinctive and route.cursor_is_counter and doubtful > 1 and is_most:
            raise _undecided(sides, doubtful)
        if not (has_distinctive or shows_a_sign):
            is_newest, newest = "false", 0
        is_plain = not scratch.count(f"shared WHERE {is_newest} AND NOT (is_stranger AND changed_cells > 1)")
        may_reuse = shows_a_sign or route.table.reuses_keys
        is_far_apart = scratch.count(f"shared WHERE {is_newest} AND distinctive_changes > 1")
        if (is_plain and may_reuse) or (went_back and route.cursor_is_counter and newest > 1):
            is_reused += f" OR ({is_newest})"
        # With no sign, one row with one other distinctive value is taken for an update.
        elif newest > 1 or (newest and (may_reuse or is_far_apart)):
            raise _undecided(sides, newest)
        if shows_a_sign or route.cursor_state.is_reusing_ids:
            is_reused += f" OR ({_IS_OUT_OF_TURN})"
    scratch.rows(f"CREATE OR REPLACE TABLE reused AS SELECT identity, cursor FROM shared WHERE {is_reused}")
    return scratch.count("reused")


def _undecided(sides: Sides, count: int) -> Refused:
    return Refused(
        f"Table {sides.route.chosen.label!r}: {count:,} of the rows that were appended now have other values in the "
        "source. If they are new rows with restarted ids, add a column that tells them apart to --key, or copy to a "
        "new table with -t OLD=NEW. If they were updated, use --mode merge, or --full-refresh once."
    )


def require_same_units(sides: Sides, recent: RecentRows) -> None:
    """A migration such as `TYPE numeric USING price / 100.0` would leave old and new rows in different units."""
    route = sides.route
    last_types = route.write_plan.stored.last.types if route.write_plan.stored.last else {}
    for mapping in route.mappings:
        if last_types.get(mapping.target.name) in (None, str(mapping.wanted)):
            continue
        if mapping.target in sides.key_and_cursor:
            has_other_values = _match_few_rows(sides, recent)
        elif mapping.target in recent.cells:
            has_other_values = _differs_in_most_rows(sides, f"h{recent.cells.index(mapping.target)}")
        else:
            continue
        if has_other_values:
            raise Refused(
                f"Table {route.chosen.label!r}: column {mapping.target.name!r} has a new type in the source, and "
                "the rows that were appended now have other values there. Start over with --full-refresh, or copy "
                "to a new table with -t OLD=NEW."
            )


def _match_few_rows(sides: Sides, recent: RecentRows) -> bool:
    """Whether under half of the rows that could be on both sides are found there."""
    recent.load(None, whole_target=True)
    matched = sides.scratch.count("recent_source SEMI JOIN recent_target USING (identity)")
    return 2 * matched < min(sides.scratch.count("recent_source"), sides.scratch.count("recent_target"))


def _differs_in_most_rows(sides: Sides, cell: str) -> bool:
    ((same, other),) = sides.scratch.rows(
        f"""SELECT count(*) FILTER (is_same), count(*) FILTER (NOT is_same) FROM (
                SELECT bool_or(s.{cell} = t.{cell}) AS is_same
                FROM ({_UNAMBIGUOUS}) s JOIN recent_target t USING (identity) GROUP BY identity)"""
    )
    return bool(other > same)


def _match_rows(sides: Sides, recent: RecentRows) -> None:
    """Make `shared`: the identities that both sides have, and how the source's row compares with each of the target's.

    may_be_new    half of the distinctive cells differ, or with none of those, any cell
    is_unlike     half of the distinctive cells do, or half of them all, or with no distinctive ones, an update's stamp
    is_stranger   every distinctive cell does, or with none of those, most cells
    twins         how many rows the target has with this identity
    was_reused    it is a stranger to only some of them, so an earlier run has added it beside an old row
    is_past       its cursor value is past the position, and the old row is taken to have been missing meanwhile
    """
    # A table's older rows may hold a day as 24 hours, as `--type COLUMN=duration` and release 0.1.0 write it.
    intervals = [mapping.target for mapping in sides.route.mappings if mapping.wanted.kind is Kind.INTERVAL]
    names = {f"h{index}": column.name for index, column in enumerate(recent.cells) if column not in intervals}
    stamps = [cell for cell, name in names.items() if _UPDATE_STAMP.search(name)]
    cells = [cell for cell in names if cell not in stamps]
    distinctive = _distinctive(sides, cells)

    # A NULL in the target says nothing: the column may have been added or filled since.
    def known(among: list[str]) -> str:
        return _count([f"t.{cell} IS NOT NULL" for cell in among])

    def changed(among: list[str]) -> str:
        return _count([f"t.{cell} IS NOT NULL AND s.{cell} IS DISTINCT FROM t.{cell}" for cell in among])

    sides.scratch.rows(
        f"""CREATE OR REPLACE TABLE shared AS
            SELECT identity, cursor, is_past, min(changed) AS changed_cells,
                min(changed_distinctive) AS distinctive_changes, bool_or(known_distinctive > 0) AS has_distinctive,
                bool_and(if(known_distinctive > 0, differs_by_half, changed > 0 OR is_restamped)) AS may_be_new,
                bool_and(differs_by_half OR 2 * changed >= greatest(known, 1) OR is_restamped) AS is_unlike,
                bool_and(are_strangers) AS is_stranger, count(*) AS twins,
                bool_or(are_strangers) AND NOT bool_and(are_strangers) AS was_reused
            FROM (SELECT identity, s.cursor, s.is_past, {known(cells)} AS known, {changed(cells)} AS changed,
                      {known(distinctive)} AS known_distinctive, {changed(distinctive)} AS changed_distinctive,
                      if(known_distinctive > 0, changed_distinctive = known_distinctive, 2 * changed > known)
                          AS are_strangers,
                      2 * changed_distinctive >= greatest(known_distinctive, 1) AS differs_by_half,
                      known_distinctive = 0 AND {changed(stamps)} > 0 AS is_restamped
                  FROM ({_UNAMBIGUOUS}) s JOIN recent_target t USING (identity))
            GROUP BY ALL"""
    )
    if not _position_covers_target(sides.route):
        sides.scratch.rows("UPDATE shared SET is_past = false WHERE NOT (is_stranger AND has_distinctive)")


def _position_covers_target(route: TableRoute) -> bool:
    """Whether the position was past every row of the target that the source still had.

    A filter may have hidden such a row, and another job may have copied it since.
    """
    if route.chosen.request.where or route.table.query:
        return False
    last, bookmark = route.write_plan.stored.last, route.cursor_state.bookmark
    return last is not None and bookmark is not None and last.options_digest == bookmark.options_digest


def _distinctive(sides: Sides, cells: list[str]) -> list[str]:
    if not cells:
        return []
    # Not count(DISTINCT), which takes megabytes for each column.
    tests = ", ".join(f"list_unique(list({cell})) >= greatest({_DISTINCT_SHARE} * count({cell}), 1)" for cell in cells)
    (verdicts,) = sides.scratch.rows(
        f"SELECT {tests} FROM (FROM recent_target ORDER BY cursor DESC LIMIT {_SAMPLE_ROWS})"
    )
    return [cell for cell, is_distinctive in zip(cells, verdicts, strict=True) if is_distinctive]


def _count(conditions: list[str]) -> str:
    return f"list_sum(CAST([{', '.join(['false', *conditions])}] AS INTEGER[]))"
