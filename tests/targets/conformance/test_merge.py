"""A merge with no cursor makes the target's rows the source's, whatever anyone has done to them."""

import pytest

import tableferry
from tableferry.engine.mirror import read_back, scan
from tests.targets.conformance.support import copy_values, differing_columns, for_each, needs, stepping_in

MARKED = {"id": "integer", "item": "text", "_tableferry_deleted_at": "timestamptz"}
# Each makes a merge give up comparing hashes, at another point.
OBSTACLES = {
    "many differences": [(read_back, "MOST_DIFFERENCES", 1)],
    "no room": [(scan, "spare_bytes", lambda: 0)],
}


def where_rows_are_read_back(*cases):
    return for_each(lambda destination: [] if destination.is_slow else cases)


def edit(shop, *statements):
    table = shop.destination.qualified(shop.table)
    shop.destination.execute(*(statement.format(table) for statement in statements))


def merge_noting_keys(shop, monkeypatch, **options):
    """The report, and the keys of the rows that went to the target."""
    sent = []

    def noted(stream):
        for batch in stream:
            sent.extend(batch["id"].to_pylist())
            yield batch

    with stepping_in(monkeypatch, shop.destination, batches=noted):
        return shop.copy(mode="merge", **options), sent


@needs("sql")
@where_rows_are_read_back("by hashes", *OBSTACLES)
def test_edits_on_either_side_are_found(shop, monkeypatch, case):
    shop.stock("a", "b", "c", "", "e", "f")
    shop.copy(mode="merge")
    shop.run("UPDATE t SET item = 'B' WHERE id = 2; DELETE FROM t WHERE id = 6; INSERT INTO t VALUES (7, 'g')")
    edit(
        shop,
        "DELETE FROM {} WHERE id = 3",
        "UPDATE {} SET item = NULL WHERE id = 4",
        "INSERT INTO {} VALUES (9, 'theirs'), (9, 'theirs too'), (5, 'e')",
    )
    for patch in OBSTACLES.get(case, ()):
        monkeypatch.setattr(*patch)

    report, sent = merge_noting_keys(shop, monkeypatch)

    assert (1 in sent) == (case in OBSTACLES)
    assert (report.rows, report.inserted, report.updated, report.gone) == (6, 2, 2, 2)
    assert report.notes == ["The target keeps 2 rows that the source no longer has. See --deletes."]
    assert shop.copy(mode="merge", deletes="delete").deleted == 3
    assert shop.items() == ["a", "B", "c", "", "e", "e", "g"]


@needs("sql")
@where_rows_are_read_back("target", "source")
def test_a_second_row_for_an_unchanged_key_is_refused(shop, case):
    shop.run("CREATE TABLE t (id INTEGER, item TEXT); INSERT INTO t VALUES (1, 'a'), (NULL, 'b')")
    shop.copy(mode="merge", key="id")
    if case == "target":
        edit(shop, "INSERT INTO {} VALUES (NULL, 'other')")
    else:
        shop.run("INSERT INTO t VALUES (NULL, 'other')")
    with pytest.raises(tableferry.Refused, match=r"several rows with the same id|different rows with the key"):
        shop.copy(mode="merge", key="id")


@needs("sql")
@where_rows_are_read_back("mark")
def test_a_marked_row_is_counted_once_and_can_come_back(shop, monkeypatch, case):
    shop.stock("a", "b", "c")
    shop.copy(mode="merge", deletes=case)
    shop.stock("a")
    assert [shop.copy(mode="merge", deletes=case).gone for _ in range(2)] == [2, 0]
    shop.stock("a", "b")
    assert merge_noting_keys(shop, monkeypatch, deletes=case)[1] == [2]
    assert [mark is None for *_, mark in shop.landed(MARKED)] == [True, True, False]


@needs("sql")
@where_rows_are_read_back("day = 'infinity'", "ratio = 'NaN'", "note = '{{\"a\": 2}}'")
def test_an_edit_that_is_hard_to_read_back_is_undone(shop, case):
    columns = {"id": "integer", "day": "date", "ratio": "float"} | ({"note": "json"} if "note" in case else {})
    shop.run("CREATE TABLE t (id INTEGER PRIMARY KEY, day DATE, ratio REAL, note JSON)")
    shop.run("""INSERT INTO t VALUES (1, '2024-01-01', 0.0, '{"a":1}')""")
    shop.copy(mode="merge", columns=list(columns))
    before = repr(shop.landed(columns))
    edit(shop, f"UPDATE {{}} SET {case}")
    assert shop.copy(mode="merge", columns=list(columns)).updated == 1
    assert repr(shop.landed(columns)) == before


@needs("sql")
@where_rows_are_read_back("merge", "mirror")
def test_the_two_zeros_are_one_key(shop, tmp_path, case):
    columns = {"id": "float", "item": "text"}

    def copy(*rows):
        return copy_values(shop.destination, tmp_path, shop.table, columns, rows, mode=case, key="id")

    copy((0.0, "a"), (1.0, "b"))
    report = copy((-0.0, "a"), (1.0, "b"))
    with pytest.raises(tableferry.Refused, match="key"):
        copy((-0.0, "a"), (0.0, "c"), (1.0, "b"))

    assert not report.gone
    assert differing_columns(shop.destination, shop.table, columns, [(-0.0, "a"), (1.0, "b")]) == {}
