"""Merges, cursors, deletes and drift: after each run the target has what it should, each row once."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from tableferry import Refused
from tests.targets.conformance.support import ITEMS, copy_values, needs
from tests.targets.destination import unique

STAMPED = """
CREATE TABLE t (id INTEGER PRIMARY KEY, item TEXT, stamp DATETIME);
INSERT INTO t VALUES (1, 'pen', '2024-01-01 08:00:00'), (2, 'ink', '2024-01-01 09:01:00'), (3, 'pad', NULL)
"""
NEW_ROWS = """
INSERT INTO t VALUES (4, 'tied', '2024-01-01 09:01:00'), (5, 'late', '2024-01-01 09:00:00'), (6, 'unstamped', NULL),
    (7, 'newer', '2024-01-01 10:00:00')
"""
CURSORS = {
    "decimal(30,12)": [Decimal("-1"), Decimal("0.000000000001"), Decimal("0.000000000002")],
    "date": [date.min, date(2024, 1, 1), date.max],
    "text": ["B", "a'", "é"],
}
MERGE = {"mode": "merge", "cursor": "stamp"}
APPEND = {"mode": "append", "cursor": "stamp"}


@needs("sql")
def test_a_merge_brings_ties_late_commits_and_null_cursors(shop):
    shop.run(STAMPED)
    shop.copy(**MERGE)
    shop.run(f"""{NEW_ROWS};
        UPDATE t SET item = 'changed late', stamp = '2024-01-01 09:00:00' WHERE id = 1;
        UPDATE t SET item = 'changed in the same tick' WHERE id = 2""")

    report = shop.copy(**MERGE)
    again = shop.copy(**MERGE)

    assert shop.items() == ["changed late", "changed in the same tick", "pad", "tied", "late", "unstamped", "newer"]
    assert (report.rows, report.inserted, report.updated) == (6, 4, 2)
    assert (again.status, again.rows, again.position) == ("unchanged", 0, "2024-01-01 10:00:00")


def test_an_append_brings_ties_late_commits_and_null_cursors_once(shop):
    shop.run(STAMPED)
    shop.copy(**APPEND)
    shop.run(f"{NEW_ROWS}; UPDATE t SET item = 'pen again', stamp = '2024-01-01 09:30:00' WHERE id = 1")

    report = shop.copy(**APPEND)
    again = shop.copy(**APPEND)

    assert shop.items() == ["pen", "pen again", "ink", "pad", "tied", "late", "unstamped", "newer"]
    assert report.inserted == 5
    assert (again.status, again.rows, again.position) == ("unchanged", 0, "2024-01-01 10:00:00")


def test_a_trusted_cursor_with_no_key_appends_ties_once_and_a_full_refresh_starts_over(shop):
    options = {"mode": "append", "cursor": "id", "trust_cursor": True}
    shop.run("CREATE TABLE t (id INTEGER, item TEXT); INSERT INTO t VALUES (1, 'pen'), (2, 'ink')")
    shop.copy(**options)
    shop.run("INSERT INTO t VALUES (2, 'ink'), (2, 'pad'), (3, 'clip'); DELETE FROM t WHERE id = 1")

    shop.copy(**options)
    assert shop.items() == ["pen", "ink", "ink", "pad", "clip"]

    shop.copy(**options, full_refresh=True)
    assert shop.items() == ["ink", "ink", "pad", "clip"]


@pytest.mark.parametrize("logical", CURSORS)
def test_a_key_may_be_its_own_cursor(destination, tmp_path, logical):
    table, columns, (late, seen, newer) = unique(), {"id": logical}, [(value,) for value in CURSORS[logical]]
    options = {"mode": "append" if "sql" in destination.gaps else "merge", "key": "id", "cursor": "id"}
    copy_values(destination, tmp_path, table, columns, [seen], **options)

    report = copy_values(destination, tmp_path, table, columns, [late, seen, newer], **options)

    assert destination.rows(table, columns) == [late, seen, newer]
    assert report.inserted == 2


def test_an_instant_as_cursor_does_not_depend_on_the_time_zone(destination, tmp_path, time_zone):
    table, columns = unique(), {"id": "integer", "stamp": "timestamptz"}
    noon = datetime(2024, 6, 1, 12, tzinfo=UTC)
    rows = [(1, noon), (2, noon), (3, noon + timedelta(microseconds=1))]
    options = APPEND | {"key": "id", "trust_cursor": True}

    for zone, count in (("Asia/Tokyo", 1), ("America/Denver", 3)):
        time_zone(zone)
        copy_values(destination, tmp_path, table, columns, rows[:count], **options)

    assert destination.rows(table, columns) == rows


@needs("sql")
def test_of_a_repeated_key_the_greatest_cursor_wins_and_a_tie_is_refused(shop):
    shop.run("""CREATE TABLE t (id INTEGER, item TEXT, stamp INTEGER);
        INSERT INTO t VALUES (1, 'newer', 2), (1, 'older', 1), (1, 'unstamped', NULL), (2, 'ink', 1), (2, 'ink', 1)""")
    shop.copy(**MERGE, key="id")
    assert shop.items() == ["newer", "ink"]

    shop.run("INSERT INTO t VALUES (2, 'newest', 4), (2, 'not quite', 3)")
    shop.copy(**MERGE, key="id")
    assert shop.items() == ["newer", "newest"]

    shop.run("INSERT INTO t VALUES (2, 'rival', 4)")
    with pytest.raises(Refused, match=r"(?i)id = 2.*same cursor"):
        shop.copy(**MERGE, key="id")
    with pytest.raises(Refused, match="nothing orders them"):
        shop.copy(mode="merge", key="id")
    assert shop.items() == ["newer", "newest"]


@needs("sql")
def test_keys_match_part_by_part_and_null_matches_null(shop):
    columns = {"a": "integer", "b": "text", "item": "text"}
    shop.run("""CREATE TABLE t (a INTEGER, b TEXT, item TEXT);
        INSERT INTO t VALUES (5, NULL, 'old'), (4, '56', 'old'), (6, 'x', 'old')""")
    shop.copy(mode="merge", key="a, b")
    shop.run("""UPDATE t SET item = 'new';
        INSERT INTO t VALUES (45, '6', 'new'), (5, '', 'new'), (5, '0', 'new'), (6, 'X', 'new'), (6, 'x ', 'new')""")

    report = shop.copy(mode="merge", key="a, b")

    keys = [(4, "56"), (5, None), (5, ""), (5, "0"), (6, "X"), (6, "x"), (6, "x "), (45, "6")]
    assert shop.landed(columns) == [(*key, "new") for key in keys]
    assert (report.inserted, report.updated) == (5, 3)


@needs("sql")
def test_deleted_rows_are_kept_and_counted_or_deleted_within_the_filter(shop):
    shop.stock("pen", "ink", "pad", "clip")
    shop.copy(mode="merge")
    shop.run("DELETE FROM t WHERE id IN (1, 4)")

    assert shop.copy(mode="merge").gone == 2
    assert shop.copy(mode="merge", deletes="delete", where="id > 2").deleted == 1
    assert shop.items() == ["pen", "ink", "pad"]

    shop.stock()
    with pytest.raises(Refused, match="--allow-empty-source"):
        shop.copy(mode="merge", deletes="delete")
    assert shop.copy(mode="merge", deletes="delete", allow_empty_source=True).deleted == 3
    assert shop.items() == []


@needs("sql")
def test_a_deleted_row_is_marked_until_it_comes_back(shop):
    def marked():
        return [id for id, at in shop.landed({"id": "integer", "_tableferry_deleted_at": "timestamptz"}) if at]

    shop.run(STAMPED)
    shop.copy(**MERGE, deletes="mark")
    shop.run("DELETE FROM t WHERE id = 1")
    shop.copy(**MERGE, deletes="mark")
    assert marked() == [1]

    shop.run("INSERT INTO t VALUES (1, 'back', '2024-01-01 08:00:00')")
    shop.copy(**MERGE, deletes="mark")
    assert marked() == []
    assert shop.items() == ["back", "ink", "pad"]


@needs("sql")
def test_a_position_is_not_used_for_another_filter(shop):
    shop.run(STAMPED)
    shop.copy(**MERGE, trust_cursor=True, where="id = 2")

    shop.copy(**MERGE, trust_cursor=True)

    assert shop.items() == ["pen", "ink", "pad"]


@needs("sql")
def test_columns_that_come_grow_and_go(destination, tmp_path):
    table = unique()
    before = {"id": "integer", "qty": "int32", "price": "decimal(6,2)", "code": "text(2)", "leaving": "text"}
    after = {"id": "integer", "qty": "integer", "price": "decimal(12,2)", "code": "text(9)", "coming": "text"}
    copy_values(destination, tmp_path, table, before, [(n, 7, Decimal("1.50"), "ab", "kept") for n in (1, 2)])
    grown = (2**40, Decimal("1234567890.12"), "🚢" * 9)

    report = copy_values(destination, tmp_path, table, after, [(2, *grown, "new")], mode="merge", key="id")

    assert destination.rows(table, after | {"leaving": "text"}) == [
        (1, 7, Decimal("1.50"), "ab", None, "kept"),
        (2, *grown, "new", "kept"),
    ]
    assert all(name in " ".join(report.notes).lower() for name in ("coming", "leaving"))


@needs("sql")
def test_a_new_not_null_column_is_added_as_nullable(shop):
    shop.stock("pen")
    shop.copy()
    shop.run("ALTER TABLE t ADD COLUMN size INTEGER NOT NULL DEFAULT 3")

    shop.copy(mode="append")

    assert shop.landed(ITEMS | {"size": "integer"}) == [(1, "pen", None), (1, "pen", 3)]


def test_a_column_that_changes_its_kind_loads_only_if_nothing_is_lost(destination, tmp_path):
    table = unique()
    copy_values(destination, tmp_path, table, {"code": "integer"}, [(1,)])

    copy_values(destination, tmp_path, table, {"code": "text"}, [("35",)], mode="append")
    with pytest.raises(Refused, match="'007'"):
        copy_values(destination, tmp_path, table, {"code": "text"}, [("36",), ("007",)], mode="append")

    assert destination.rows(table, {"code": "integer"}) == [(1,), (35,)]


def test_a_number_with_no_declared_size_has_room_to_grow(shop):
    shop.run("CREATE TABLE t (amount NUMERIC); INSERT INTO t VALUES (1.5)")
    shop.copy()
    shop.run("UPDATE t SET amount = 1234.25")

    shop.copy(mode="append")

    assert shop.landed({"amount": "decimal(38,10)"}) == [(Decimal("1.5"),), (Decimal("1234.25"),)]


@needs("sql")
def test_a_merge_does_not_overwrite_an_appends_history(shop):
    shop.stock("first")
    shop.copy(mode="append")
    shop.stock("second", "new")
    shop.copy(mode="append")
    shop.stock("third", "new", "newer")
    with pytest.raises(Refused, match="several rows with the same"):
        shop.copy(mode="merge")
    assert shop.items() == ["first", "second", "new"]
