"""Scripts that are played on every run, whatever the random ones draw. The model judges each `copy`."""

import pytest

from tests.model.run import WINDOW
from tests.model.values import YEAR_2099

MERGE = {"mode": "merge", "cursor": "u"}
NOW = 10 * WINDOW


@pytest.fixture(params=[("SQLite", "DuckDB"), ("PostgreSQL", "PostgreSQL"), ("MySQL", "DuckDB")], ids="-".join)
def s(request, scenario):
    """Two old rows, and two recent ones."""
    with scenario(*request.param, "timestamp") as opened:
        for id, (u, region) in enumerate([(0, "us"), (1, "eu"), (NOW - 1, "eu"), (NOW, "eu")], 1):
            opened.source.insert(id, u, region)
        yield opened


def test_an_append_that_loses_its_filter_adds_each_row_once(s):
    s.copy(mode="append", cursor="u", where="region = 'eu'")
    s.copy(mode="append", cursor="u")
    s.copy(mode="append", cursor="u")


def test_an_update_within_one_tick_that_commits_late_arrives(s):
    s.source.insert(5, YEAR_2099)
    s.source.update(3, late=True)
    s.copy(**MERGE)
    s.source.commit()
    s.copy(**MERGE)


def test_ids_that_start_again_are_appended(s):
    s.copy(mode="append", cursor="id")
    s.source.truncate()
    s.source.insert(1, NOW + 1)
    s.copy(mode="append", cursor="id")
    s.source.insert(2, NOW + 2)
    s.copy(mode="append", cursor="id")


def test_a_retyped_column_is_sent_again(s):
    s.copy(**MERGE)
    s.source.retype_amount()
    s.copy(**MERGE)


@pytest.mark.parametrize("where", ["id / 3 = 1", "lower(region) <> 'us'"])
def test_a_row_that_is_deleted_or_leaves_the_filter_is_gone(s, where):
    s.copy(**MERGE, where=where, deletes="delete")
    s.source.delete(4)
    s.source.update(2, u=NOW + 1, region="us")
    s.copy(**MERGE, where=where, deletes="delete")


def test_marked_rows_are_deleted(s):
    s.copy(**MERGE)
    s.source.delete(2)
    s.copy(**MERGE, deletes="mark")
    s.copy(**MERGE, deletes="delete")


def test_a_backfill_leaves_the_position_alone(s):
    s.copy(**MERGE)
    s.copy(mode="merge", where="id BETWEEN 4 AND 14")
    s.copy(**MERGE)


def test_a_run_with_nothing_to_do_sends_nothing(s):
    s.copy(**MERGE)
    s.copy(**MERGE)


def test_a_new_row_with_a_lost_rows_key_and_cursor_value_is_appended(s):
    s.source.back_up()
    s.source.insert(5, NOW + 1)
    s.copy(mode="append", cursor="u")
    s.source.restore()
    s.source.insert(5, NOW + 1, "us")
    s.copy(mode="append", cursor="u")


def test_a_new_filter_does_not_make_an_update_a_new_row(s):
    s.copy(mode="append", cursor="id")
    s.source.update(4, u=NOW + 1)
    s.copy(mode="append", cursor="id", where="id <= 6")


def test_an_update_that_brings_a_copied_row_into_the_filter_is_not_a_new_row(s):
    s.source.insert(5, NOW + 1, "us")
    s.copy(mode="append", cursor="u")
    s.copy(mode="append", cursor="u", where="region = 'eu'", trust_cursor=True)
    s.source.update(5, region="eu")
    s.copy(mode="append", cursor="u", where="region = 'eu'", trust_cursor=True)


def test_an_update_of_a_row_that_another_job_appended_is_not_a_new_row(s):
    s.copy(mode="append", cursor="u")
    s.source.insert(5, NOW + 1, "eu")
    s.copy(mode="append", cursor="u", where="region = 'eu'")
    s.source.update(5, region="us")
    s.copy(mode="append", cursor="u")


def test_an_append_that_gains_a_decimal_column_is_verified(s):
    s.source.retype_amount()
    s.copy(mode="append", cursor="id", verify=True)
    s.source.rename_amount()
    s.copy(mode="append", cursor="id", verify=True)


def test_a_column_that_is_dropped_and_added_again_is_sent_again(s):
    s.copy(**MERGE)
    s.source.drop_and_add_column("note")
    s.copy(**MERGE)


def test_a_key_and_time_that_a_run_saw_vanish_are_a_new_row_when_they_return(s):
    s.source.back_up()
    s.source.insert(5, NOW + 1)
    s.copy(mode="append", cursor="u")
    s.source.restore()
    s.copy(mode="append", cursor="u")
    s.source.insert(5, NOW + 1, "us")
    s.copy(mode="append", cursor="u")


def test_a_migration_marks_no_row_of_a_keyless_mirror_as_deleted(scenario):
    with scenario("SQLite", "DuckDB", "integer", has_primary_key=False) as s:
        for id in (1, 2, 3):
            s.source.insert(id, NOW)
        s.source.repeat(1)
        s.copy(mode="mirror", deletes="mark")
        s.source.add_column("extra")
        s.source.delete_repeat(1)
        s.copy(mode="mirror", deletes="mark")
        s.source.drop_column("extra")
        s.source.delete(2)
        s.copy(mode="mirror", deletes="mark")
        s.source.rename_amount()
        s.copy(mode="mirror", deletes="mark")


def test_verifying_an_unchanged_mirror_rewrites_no_file(scenario):
    with scenario("SQLite", "Parquet", "integer") as s:
        s.source.insert(1, NOW)
        for _ in range(3):
            s.copy(mode="mirror", loaded_at=True, verify=True)
        s.copy(mode="mirror", loaded_at=True)


def test_a_rebuild_in_a_type_that_holds_old_and_new_values_is_not_followed_by_a_second_upload(scenario):
    with scenario("PostgreSQL", "Redshift", "integer", has_primary_key=False) as s:
        for id in (1, 2):
            s.source.insert(id, NOW)
        s.source.repeat(1, exactly=False)  # so that rows are found by their amounts
        s.copy(mode="mirror", deletes="mark")
        s.source.retype_amount()
        s.copy(mode="mirror", deletes="mark")
        s.copy(mode="mirror", deletes="mark")


@pytest.mark.parametrize(("target", "next_mode"), [("Redshift", "history"), ("Snowflake", "mirror")])
def test_the_empty_columns_that_a_refused_history_leaves_do_not_mislead_the_next_run(scenario, target, next_mode):
    with scenario("SQLite", target, "timestamp") as s:
        s.source.insert(1, NOW)
        s.source.insert(2, NOW)
        s.copy(mode="mirror")
        s.copy(mode="history", exclude_columns=["note"])
        assert s.was_refused
        s.source.update(2)
        s.copy(mode=next_mode)
        assert not s.was_refused
