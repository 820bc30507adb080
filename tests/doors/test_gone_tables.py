"""A mirror or history keeps and reports a table that its source has dropped."""

import shutil

import pytest

import tableferry


def gone(target="shop.duckdb", source="shop.db", **options):
    report = tableferry.copy(source, target, **{"mode": "mirror"} | options)
    assert report.ok
    return [table.target for table in report.tables if table.status == "gone"]


@pytest.mark.parametrize("mode", ["mirror", "history"])
def test_it_is_kept_and_reported_until_it_returns(desk, mode):
    options = ("--mode", mode, "--exclude", "dim_*")
    desk.copy(*options)
    desk.change("ALTER TABLE users RENAME TO dim_users")

    for _ in range(2):
        outcome = desk.copy(*options)
        assert (outcome.status, "'users': The source no longer has it" in outcome.err) == (0, True), outcome
    status = tableferry.status("shop.duckdb", max_age="1h")
    assert (status.ok, status["users"].state) == (True, "gone")
    assert desk.rows("SELECT count(*) FROM users") == [(2,)]

    desk.change("ALTER TABLE dim_users RENAME TO users")
    desk.copy(*options)
    assert tableferry.status("shop.duckdb")["users"].state == "ok"


@pytest.mark.parametrize(
    ("target", "tables", "name"),
    [("out/", "*", "users"), ("out/", "*.*", "main/users"), ("shop.duckdb", "*.*", "main.users")],
)
def test_it_is_found_among_files_and_schemas(desk, target, tables, name):
    gone(target, tables=tables)
    desk.change("DROP TABLE users")

    assert gone(target, tables=tables) == [name]


def test_a_glob_that_has_lost_its_last_table_is_no_typo(desk):
    gone(tables=["ord*", "us*"])
    desk.change("DROP TABLE users")

    assert gone(tables=["ord*", "us*"]) == ["users"]
    with pytest.raises(tableferry.UsageError, match="has no table 'usr"):
        gone(tables=["ord*", "usr*"])
    with pytest.raises(tableferry.UsageError, match=r"has no table 'us\*"):  # nothing at all is left to copy
        gone(tables="us*")


def test_what_the_globs_never_took_from_this_source_is_not_gone(desk):
    shutil.copy("shop.db", "other.db")
    gone(source="other.db", tables="dim_shop")
    gone(tables=["big_orders", "dim_day"])
    gone(query="SELECT 1 AS one", name="ones")
    desk.change("DROP TABLE dim_shop; DROP TABLE dim_day")

    assert gone(tables="*s") == []
    assert gone(exclude="dim_day") == []
    assert gone(only="orders") == []
    assert gone() == ["dim_day"]


@pytest.mark.parametrize(
    "options",
    [{}, {"mode": "history", "tables": "us*", "key": "uid"}, {"mode": "replace", "tables": "*.*"}],
    ids=["mirror", "history", "replace"],
)
def test_one_that_is_replaced_by_a_view_is_still_copied(desk, options):
    gone(**options)
    desk.change("ALTER TABLE users RENAME TO people; CREATE VIEW users AS SELECT * FROM people")

    for email in ("c@example.org", "d@example.org"):
        desk.change(f"UPDATE people SET email = '{email}' WHERE uid = 2")
        assert gone(**options) == []
        assert desk.rows("SELECT max(email) FROM users") == [(email,)]


@pytest.mark.parametrize("tables", ["big_orders", "big_*", ["*", "big_orders"]], ids=str)
def test_a_view_that_another_job_asked_for_is_not_taken_over(desk, tables):
    gone(tables=tables)

    report = tableferry.copy("shop.db", "shop.duckdb", mode="mirror")

    assert "big_orders" not in [table.source for table in report.tables]


def test_the_reports_end_when_it_is_dropped_or_forgotten(desk):
    gone()
    desk.change("DROP TABLE users; DROP TABLE dim_shop")
    assert sorted(gone()) == ["dim_shop", "users"]

    desk.rows("DROP TABLE users")
    tableferry.status("shop.duckdb", forget="dim_shop")

    assert gone() == []
