import hmac
import logging

import pytest

import tableferry

KEY = "a key for tests"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("TABLEFERRY_MASK_KEY", KEY)


def keyed(text):
    return hmac.new(KEY.encode(), text.encode(), "sha256").hexdigest()


def test_a_hash_is_the_hmac_of_the_text_and_null_stays_null(shop):
    shop.copy(mask={"total": "hash", "region": "null"})
    assert shop.rows("SELECT region, total FROM orders ORDER BY id") == [
        (None, keyed("1.5")),
        (None, keyed("2.5")),
        (None, None),
        (None, keyed("4")),
    ]


def test_joins_hold_across_tables_and_types(shop):
    shop.change("CREATE TABLE lines (id NUMERIC(12,2), as_text TEXT); INSERT INTO lines VALUES (2, '2')")
    shop.copy(mask={"id": "hash", "as_text": "hash"})
    assert shop.rows("SELECT region FROM orders JOIN lines USING (id) WHERE as_text = id") == [("eu",)]


def test_a_masked_key_merges_and_verifies(shop):
    options = {"mode": "merge", "cursor": "updated_at", "mask": {"id": "hash"}, "deletes": "delete"}
    shop.copy(**options)
    shop.change("UPDATE orders SET total = 9, updated_at = '2020-01-01' WHERE id = 1; DELETE FROM orders WHERE id = 2")
    report = shop.copy(**options)["orders"]
    assert (report.updated, report.deleted) == (1, 1)
    assert shop.verify(**options).ok


def test_a_hash_needs_its_key_before_anything_is_written(shop, monkeypatch):
    monkeypatch.delenv("TABLEFERRY_MASK_KEY")
    with pytest.raises(tableferry.UsageError, match="TABLEFERRY_MASK_KEY"):
        shop.copy(mask={"region": "hash"})
    assert not shop.target.exists()


def test_the_clear_value_is_in_no_file_log_or_error(shop, caplog):
    caplog.set_level(logging.DEBUG)
    shop.change("CREATE TABLE t (secret TEXT); INSERT INTO t VALUES ('clear-marker')")
    options = {"tables": "t", "mask": {"secret": "hash"}}
    tableferry.copy(shop.source, shop.folder / "out", format="csv", **options)
    shop.change("INSERT INTO t VALUES (CAST(x'ff' AS TEXT) || 'clear-marker')")
    with pytest.raises(tableferry.Refused) as caught:
        shop.copy(**options, types={"secret": "text(5)"})
    written = b"".join(path.read_bytes() for path in (shop.folder / "out").rglob("*") if path.is_file())
    assert keyed("clear-marker").encode() in written
    assert "clear-marker" not in f"{caught.value}{caplog.text}{written}"
