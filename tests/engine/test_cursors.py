"""Cursor runs against a source that changes in awkward ways between them."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import tableferry
from tableferry.engine.diff import cursor_position

MERGE = {"tables": "t", "mode": "merge", "cursor": "u"}
APPEND = {"tables": "t", "mode": "append", "cursor": "u"}
BY_ID = {"tables": "t", "mode": "append", "cursor": "id"}
KEYLESS = APPEND | {"trust_cursor": True}
NOW = datetime.now(UTC).replace(microsecond=0, tzinfo=None)
YEAR_2099 = 4_070_908_800
NEW = "'new ' || i, 'open'"

trusting_or_not = pytest.mark.parametrize("trust", [{}, {"trust_cursor": True}], ids=["scanned", "trusted"])


def series(count, columns):
    return f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) SELECT {columns} FROM n"


def assert_equal(shop, columns="id, v"):
    query = f"SELECT {columns} FROM t ORDER BY 1, 2"
    assert shop.rows(query) == shop.source_rows(query)


def notes(report):
    return " ".join(report["t"].notes)


@trusting_or_not
def test_an_append_that_loses_its_filter_has_each_row_once(shop, trust):
    shop.change(f"""CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, u INTEGER);
        INSERT INTO t {series(1000, "i, iif(i = 1, 'US', 'EU'), i * 100")}""")
    shop.copy(**APPEND, **trust, where="v = 'EU'")
    reports = [shop.copy(**APPEND, **trust) for _ in range(2)]
    assert [(report.rows, report["t"].position) for report in reports] == [(1, "100000"), (0, "100000")]
    assert "the filter changed" in notes(reports[0])
    assert_equal(shop)


@trusting_or_not
@pytest.mark.parametrize("has_future_row", [False, True])
@pytest.mark.parametrize(
    ("declared", "stamped", "seen", "future"),
    [
        ("DATETIME", "'2024-01-01 09:00:01'", "'2024-01-01 10:00:00'", "'2099-01-01'"),
        ("DATETIME", f"'{NOW - timedelta(hours=9)}'", f"'{NOW - timedelta(hours=8, minutes=1)}'", f"'{NOW}'"),
        ("TIMESTAMPTZ", f"'{NOW - timedelta(hours=1)}Z'", f"'{NOW - timedelta(minutes=1)}Z'", "'2099-01-01 00:00Z'"),
        ("DATE", "'2023-12-31'", "'2024-01-01'", "'9999-12-31'"),
        ("TEXT", "'2023-12-31T23:30:00Z'", "'2024-01-01T00:10:00Z'", "'2099-01-01T00:00:00Z'"),
        ("INTEGER", 1_700_000_000, 1_700_003_600, YEAR_2099),
        ("INTEGER", 1_700_000_000_000, 1_700_003_600_000, YEAR_2099 * 1000),
        ("REAL", 1_700_000_000.5, 1_700_003_600.25, YEAR_2099),
        ("INTEGER", 5, 6, 2099),
    ],
    # Not the values: those from the clock differ between pytest's workers, which must collect the same names.
    ids=["past", "local-time", "recent", "date", "text", "seconds", "milliseconds", "fractions", "counter"],
)
def test_an_update_in_the_tick_of_its_insert_arrives_though_later_rows_were_seen(
    shop, trust, has_future_row, declared, stamped, seen, future
):
    shop.change(f"""CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, u {declared});
        INSERT INTO t VALUES (1, 'inserted', {stamped}), (2, 'later', {seen})""")
    if has_future_row:
        shop.change(f"INSERT INTO t VALUES (3, 'future', {future})")
    shop.copy(**MERGE, **trust)
    shop.change(f"UPDATE t SET v = 'updated' WHERE id = 1; INSERT INTO t VALUES (4, 'new', {seen})")
    assert [shop.copy(**MERGE, **trust).rows for _ in range(2)] == [2, 0]
    assert_equal(shop)


def test_texts_that_differ_only_in_every_eighth_byte_are_told_apart(shop):
    text = "'aaaaaaa' || char(32 + {0} % 90) || 'bbbbbbb' || char(32 + {0} / 90)"
    shop.change(f"""CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, u INTEGER);
        INSERT INTO t {series(8000, f"i, {text.format(0)}, 1")}""")
    shop.copy(**MERGE)
    shop.change(f"UPDATE t SET v = {text.format('id')}")
    assert shop.verify(**MERGE).tables[0].changed == 8000
    shop.copy(**MERGE)
    assert_equal(shop)


@trusting_or_not
@pytest.mark.parametrize("newest", [50000, 95000])
def test_a_merge_follows_a_restored_source(shop, trust, newest):
    shop.change(f"""CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, u INTEGER);
        INSERT INTO t {series(5, "i, 'old', i * 10000")}""")
    backup = shop.source.read_bytes()
    shop.change("UPDATE t SET v = 'lost', u = 90000 WHERE id = 1")
    shop.copy(**MERGE, **trust)
    shop.source.write_bytes(backup)
    shop.change(f"INSERT INTO t VALUES (6, 'new', {newest})")
    assert shop.copy(**MERGE, **trust)["t"].position == str(newest)
    assert_equal(shop)


def test_a_merge_by_id_follows_a_source_that_was_refilled_past_the_lookback(shop):
    shop.change(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t {series(5000, 'i, i')}")
    shop.copy(**MERGE | {"cursor": "id"})
    shop.change(f"DELETE FROM t; INSERT INTO t {series(5001, 'i, -i')}")
    shop.copy(**MERGE | {"cursor": "id"})
    assert_equal(shop)


def test_a_trusted_cursor_fills_a_target_that_was_emptied(shop):
    shop.change(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v, u INTEGER); INSERT INTO t {series(5, 'i, i, i * 10000')}")
    shop.copy(**MERGE, trust_cursor=True)
    shop.rows("TRUNCATE t")
    shop.copy(**MERGE, trust_cursor=True)
    assert_equal(shop)


@pytest.fixture
def events(shop):
    shop.change(f"""CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, state TEXT, made INTEGER DEFAULT (random()));
        INSERT INTO t (id, v, state) {series(5, "i, 'old ' || i, 'open'")}""")
    return shop


@trusting_or_not
@pytest.mark.parametrize("runs_between", [False, True])
@pytest.mark.parametrize(("kept", "added"), [(0, 2), (0, 6), (3, 1), (3, 4), (4, 1)])
def test_an_append_by_id_gets_the_rows_that_reuse_ids(events, trust, runs_between, kept, added):
    events.copy(**BY_ID, **trust)
    events.change(f"DELETE FROM t WHERE id > {kept}")
    if runs_between:
        events.copy(**BY_ID, **trust)
    events.change(f"INSERT INTO t (v, state) {series(added, NEW)}")
    assert [events.copy(**BY_ID, **trust).rows for _ in range(2)] == [added, 0]
    events.change("INSERT INTO t (v, state) VALUES ('newest', 'open')")
    events.copy(**BY_ID, **trust)
    expected = [*(f"new {n + 1}" for n in range(added)), "newest", *(f"old {n + 1}" for n in range(5))]
    assert [v for (v,) in events.rows("SELECT v FROM t ORDER BY v")] == expected


@trusting_or_not
@pytest.mark.parametrize(("late", "columns"), [(1, "id,v,made"), (3, "id,v,made"), (5, "id,v,made"), (3, "id,v")])
def test_an_append_by_id_gets_a_row_that_commits_late_while_ids_are_reused(events, trust, late, columns):
    options = BY_ID | trust | {"columns": columns}
    events.copy(**options)
    events.change("DELETE FROM t")
    events.copy(**options)
    new_rows = f"INSERT INTO t (id, v, state) {series(6, f'i, {NEW}')}"
    events.change(f"{new_rows} WHERE i <> {late}")
    events.copy(**options)
    events.change(f"{new_rows} WHERE i = {late}")
    assert [events.copy(**options).rows for _ in range(2)] == [1, 0]
    events.change("UPDATE t SET v = 'edited' WHERE id = 2")
    events.copy(**options)
    assert events.rows("SELECT v FROM t ORDER BY v") == [
        (f"{age} {n + 1}",) for age, count in [("new", 6), ("old", 5)] for n in range(count)
    ]


@trusting_or_not
def test_an_append_by_id_waits_an_hour_for_a_reused_id_from_before_the_lookback(shop, trust, monkeypatch):
    shop.change(f"""CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, made INTEGER);
        INSERT INTO t {series(20, "i, 'old ' || i, i")}""")
    shop.copy(**BY_ID, **trust)
    shop.change("DELETE FROM t")
    shop.copy(**BY_ID, **trust)
    new_rows = "INSERT INTO t " + series(5000, "i, 'new ' || i, -i")
    shop.change(f"{new_rows} WHERE i <> 10")
    assert [shop.copy(**BY_ID, **trust).rows for _ in range(2)] == [4999, 0]
    shop.change(f"{new_rows} WHERE i = 10")
    assert [shop.copy(**BY_ID, **trust).rows for _ in range(2)] == [1, 0]

    monkeypatch.setattr(cursor_position, "LOOKBACK", timedelta(0))
    shop.copy(**BY_ID, **trust)
    shop.change("UPDATE t SET v = 'edited', made = 0 WHERE id = 3000")
    assert shop.copy(**BY_ID, **trust).rows == 0


@trusting_or_not
def test_an_append_by_id_does_not_repeat_updated_rows_that_a_run_saw_missing(events, trust):
    events.copy(**BY_ID, **trust)
    events.change("UPDATE t SET state = 'done'; CREATE TABLE saved AS SELECT * FROM t; DELETE FROM t")
    events.copy(**BY_ID, **trust)
    events.change("INSERT INTO t SELECT * FROM saved")
    assert events.copy(**BY_ID, **trust).rows == 0


@pytest.mark.parametrize("runs_between", [False, True])
def test_an_append_by_id_loses_no_restarted_row_that_differs_only_in_its_update_time(shop, runs_between):
    shop.change(f"""CREATE TABLE t (id INTEGER PRIMARY KEY, state TEXT, updated_at INTEGER);
        INSERT INTO t {series(20, "i, 'open', i")}""")
    shop.copy(**BY_ID)
    shop.change("DELETE FROM t")
    if runs_between:
        shop.copy(**BY_ID)
    shop.change("INSERT INTO t " + series(5, "i, 'open', 100 + i"))
    if runs_between:
        assert shop.copy(**BY_ID).rows == 5
    else:
        with pytest.raises(tableferry.Refused, match="restarted ids"):
            shop.copy(**BY_ID)


@pytest.mark.parametrize("runs_between", [False, True])
def test_an_append_by_id_gets_a_reused_id_in_the_run_that_changes_its_columns(shop, runs_between):
    shop.change(f"""CREATE TABLE t (id BIGINT PRIMARY KEY, v TEXT, made INTEGER, note TEXT);
        INSERT INTO t {series(4, "i, 'old ' || i, i, NULL")}""")
    shop.copy(**BY_ID, exclude_columns="note")
    shop.change("DELETE FROM t WHERE id > 2")
    if runs_between:
        shop.copy(**BY_ID, exclude_columns="note")
    shop.change("INSERT INTO t VALUES (3, 'new', 9, NULL)")
    shop.copy(**BY_ID)
    assert shop.rows("SELECT v FROM t WHERE id = 3 ORDER BY v") == [("new",), ("old 3",)]


@trusting_or_not
@pytest.mark.parametrize("newest", [80_000, YEAR_2099])
def test_an_append_gets_a_row_that_reuses_a_key_and_time_from_before_the_lookback(shop, trust, newest):
    shop.change("""CREATE TABLE t (id INTEGER PRIMARY KEY, u INTEGER, v TEXT, w TEXT);
        INSERT INTO t VALUES (1, 100, 'old', 'a'), (6, 90000, 'old 6', 'b')""")
    shop.copy(**APPEND, **trust)
    shop.change(f"DELETE FROM t; INSERT INTO t VALUES (1, 100, 'new', 'c'), (4, {newest}, 'new 4', 'd')")
    assert [shop.copy(**APPEND, **trust).rows for _ in range(2)] == [2, 0]
    assert shop.rows("SELECT id, v FROM t ORDER BY 1, 2") == [(1, "new"), (1, "old"), (4, "new 4"), (6, "old 6")]


@pytest.mark.parametrize("count", [1, 5])
def test_an_append_by_id_is_refused_when_its_newest_row_has_nothing_in_common_with_the_old_one(shop, count):
    shop.change(f"CREATE TABLE t (id BIGINT PRIMARY KEY, v TEXT, w TEXT); INSERT INTO t {series(count, 'i, i, -i')}")
    shop.copy(**BY_ID)
    shop.change(f"REPLACE INTO t VALUES ({count}, 'new', 'b'), (9, 'new 2', 'c')")
    with pytest.raises(tableferry.Refused, match="restarted ids"):
        shop.copy(**BY_ID)
    assert shop.copy(**BY_ID, key="id,v").rows == 2


def test_an_append_by_id_notices_restarted_rows_though_the_last_shares_a_distinctive_value(shop):
    shop.change(f"CREATE TABLE t (id BIGINT PRIMARY KEY, v TEXT, w TEXT); INSERT INTO t {series(9, 'i, i, -i')}")
    shop.copy(**BY_ID)
    shop.change(f"DELETE FROM t; INSERT INTO t {series(10, 'i, 18 - i, i')}")
    with pytest.raises(tableferry.Refused, match="restarted ids"):
        shop.copy(**BY_ID)


def test_an_append_by_id_is_refused_where_its_rows_may_be_new_or_updated(events):
    events.copy(**BY_ID, columns="id,v")
    events.change(f"DELETE FROM t; INSERT INTO t (id, v, state) {series(6, f'i, {NEW}')}")
    with pytest.raises(tableferry.Refused, match="restarted ids"):
        events.copy(**BY_ID, columns="id,v")
    assert events.copy(**BY_ID, columns="id,v", key="id,v").rows == 6


@trusting_or_not
def test_an_append_by_id_does_not_repeat_rows_that_were_updated(events, trust):
    events.copy(**BY_ID, **trust)
    events.change("UPDATE t SET state = 'done'; UPDATE t SET v = 'edited' WHERE id IN (2, 5)")
    assert events.copy(**BY_ID, **trust).rows == 0


def test_an_append_by_id_takes_one_changed_value_for_an_update_unless_ids_are_reused(shop):
    shop.change(f"""CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, v TEXT);
        CREATE TABLE reusing (id INTEGER PRIMARY KEY, v TEXT);
        INSERT INTO t {series(5, "i, 'old ' || i")}; INSERT INTO reusing SELECT * FROM t""")
    options = BY_ID | {"tables": ["t", "reusing"]}
    shop.copy(**options)
    shop.change("UPDATE t SET v = 'edited' WHERE id = 5; UPDATE reusing SET v = 'edited' WHERE id = 5")
    with pytest.raises(tableferry.Refused, match=r"'reusing'.*--mode merge") as caught:
        shop.copy(**options)
    assert caught.value.report["t"].status == "unchanged"


def test_an_append_by_id_notices_restarted_rows_of_which_some_equal_old_ones_by_chance(shop):
    kinds = "iif(i % {} = 0, 'click', 'view')"
    shop.change(f"CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t {series(8, 'i, ' + kinds.format(2))}")
    shop.copy(**BY_ID)
    shop.change(f"""CREATE TABLE new (id INTEGER PRIMARY KEY, v TEXT); DROP TABLE t; ALTER TABLE new RENAME TO t;
        INSERT INTO t {series(9, "i, " + kinds.format(1))}""")
    with pytest.raises(tableferry.Refused, match="restarted ids"):
        shop.copy(**BY_ID)


def test_an_append_by_id_does_not_repeat_its_newest_rows_when_they_are_updated_and_stamped(shop):
    shop.change(f"""CREATE TABLE t (id INTEGER PRIMARY KEY, state TEXT, updated_at INTEGER);
        INSERT INTO t {series(20, "i, 'open', i")}""")
    shop.copy(**BY_ID)
    shop.change("UPDATE t SET state = 'done', updated_at = 100 + id WHERE id > 15")
    assert shop.copy(**BY_ID).rows == 0


def test_an_append_does_not_repeat_its_rows_when_the_cursor_is_retyped_and_shifted(shop):
    shop.change("CREATE TABLE t (id INTEGER PRIMARY KEY, u INTEGER); INSERT INTO t VALUES (1, 1500), (2, 2500)")
    shop.copy(**APPEND)
    shop.change("""CREATE TABLE new (id INTEGER PRIMARY KEY, u NUMERIC(12,1));
        INSERT INTO new SELECT id, u + 3600 FROM t; DROP TABLE t; ALTER TABLE new RENAME TO t""")
    with pytest.raises(tableferry.Refused, match="'u' has a new type"):
        shop.copy(**APPEND)


def test_an_append_with_no_key_does_not_repeat_rows_after_a_column_is_added(shop):
    shop.change("CREATE TABLE t (v TEXT, u INTEGER); INSERT INTO t VALUES ('a', 1), ('b', 1)")
    shop.copy(**KEYLESS)
    shop.change("ALTER TABLE t ADD size INTEGER DEFAULT 5")
    assert [shop.copy(**KEYLESS).rows for _ in range(2)] == [0, 0]
    shop.change("INSERT INTO t VALUES ('b', 1, 5), ('c', 1, 6)")
    assert [shop.copy(**KEYLESS).rows for _ in range(2)] == [2, 0]
    assert_equal(shop, "v, u")


IN_DOLLARS = """CREATE TABLE new (id INTEGER PRIMARY KEY, price {}, u INTEGER);
    INSERT INTO new SELECT id, price / 100.0, u FROM t; DROP TABLE t; ALTER TABLE new RENAME TO t"""


@pytest.mark.parametrize("declared", ["INTEGER", "NUMERIC(10,2)"])
def test_a_migration_that_rewrites_values_reaches_old_rows(shop, declared):
    shop.change(f"""CREATE TABLE t (id INTEGER PRIMARY KEY, price {declared}, u INTEGER);
        INSERT INTO t VALUES (1, 1999, 1), (2, 250, 100000)""")
    shop.copy(**MERGE)
    shop.change(IN_DOLLARS.format("NUMERIC(10,2)"))
    assert "Every row is compared" in notes(shop.copy(**MERGE))
    assert shop.rows("SELECT price FROM t ORDER BY id") == [(Decimal("19.99"),), (Decimal("2.50"),)]
    assert notes(shop.copy(**MERGE)) == ""


def test_an_append_does_not_mix_the_units_of_a_retyped_column(shop):
    shop.change("CREATE TABLE t (id INTEGER PRIMARY KEY, price INTEGER, u INTEGER); INSERT INTO t VALUES (1, 1999, 1)")
    shop.copy(**APPEND)
    shop.change(IN_DOLLARS.format("NUMERIC(10,2)"))
    with pytest.raises(tableferry.Refused, match=r"'price' has a new type.*--full-refresh"):
        shop.copy(**APPEND)


def test_a_backfill_and_another_filter_leave_the_position_alone(shop):
    shop.change(f"CREATE TABLE t (id INT PRIMARY KEY, v INT, u INT); INSERT INTO t {series(9, 'i, i, i * 10000')}")
    shop.copy(**MERGE)
    shop.copy(tables="t", mode="merge", where="id < 3")
    assert shop.rows("SELECT cursor_position FROM _tableferry_loads") == [("90000",), ("90000",)]
    shop.copy(**MERGE, where="id < 5")
    assert "high-water mark u = 90000" in " ".join(shop.plan(**MERGE).tables[0].notes)
    report = shop.copy(**MERGE)
    assert (report["t"].status, notes(report)) == ("unchanged", "")


def test_a_position_does_not_outlive_a_load_that_left_a_column_out(shop):
    shop.change("CREATE TABLE t (id INTEGER PRIMARY KEY, v, u INTEGER); INSERT INTO t VALUES (1, 1, 1), (2, 2, 90000)")
    shop.copy(**MERGE)
    shop.change("UPDATE t SET v = 7, u = 2 WHERE id = 1")
    shop.copy(**MERGE, columns="id,u")
    assert "the set of columns changed" in notes(shop.copy(**MERGE))
    assert_equal(shop)


def test_deleting_also_removes_the_rows_that_were_marked(shop):
    options = {"mode": "merge", "cursor": "updated_at"}
    shop.copy(**options)
    shop.change("DELETE FROM orders WHERE id = 1")
    shop.copy(**options, deletes="mark")
    assert shop.copy(**options, deletes="delete")["orders"].deleted == 1
    assert shop.rows("SELECT id FROM orders ORDER BY id") == [(2,), (3,), (4,)]


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "size"), [(1, 30_000_000), (3000, 100_000)])
def test_long_values_at_the_position_do_not_stop_later_runs(shop, rows, size):
    shop.change(f"""CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, u INTEGER);
        INSERT INTO t {series(rows, f"i, hex(randomblob({size // 2})), 1")}""")
    shop.copy(**MERGE)
    shop.change("UPDATE t SET v = 'short' WHERE id = 1")
    assert shop.copy(**MERGE).rows == 1
    assert_equal(shop, "id, length(v)")


@pytest.mark.parametrize("options", [MERGE, APPEND, APPEND | {"trust_cursor": True}])
def test_a_very_long_cursor_value(shop, options):
    shop.change("CREATE TABLE t (id INTEGER PRIMARY KEY, u TEXT); INSERT INTO t VALUES (1, hex(zeroblob(35000)))")
    shop.copy(**options)
    shop.change("INSERT INTO t VALUES (2, hex(zeroblob(35000)) || 'x')")
    assert [shop.copy(**options).rows for _ in range(2)] == [1, 0]
    assert_equal(shop, "id, u")


def test_an_append_verifies_after_the_source_gains_a_column(events):
    events.copy(**BY_ID, verify=True)
    events.change("ALTER TABLE t ADD size INTEGER DEFAULT 5; INSERT INTO t (v) VALUES ('new')")
    assert [events.copy(**BY_ID, verify=True).rows for _ in range(2)] == [1, 0]
    assert events.verify(**BY_ID).ok
    events.rows("UPDATE t SET size = NULL")
    assert events.verify(**BY_ID).tables[0].changed == 1
