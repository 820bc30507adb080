"""The benchmark's own instruments: a wrong one would put wrong figures in the docs."""

import socket
import socketserver
import sys
import threading
from urllib.parse import urlsplit
from xml.etree import ElementTree

import duckdb
import pytest

from benchmarks import cases, chart, report
from benchmarks.checks import difference
from benchmarks.distance import Distance
from benchmarks.environment import BenchmarkError
from benchmarks.measure import measure

TRUTH = "FROM (VALUES (1, 1.25::DECIMAL(9,2), 'a'), (2, 2.50, NULL)) t(id, price, note)"


@pytest.mark.parametrize(
    ("rows", "found"),
    [
        ("('2', '2.5', NULL), ('1', '1.25', 'a')", None),
        ("(1, 1.25, 'a')", "1 rows in place of 2"),
        ("(1, 1.251, 'a'), (2, 2.5, NULL)", "other values in price"),
        ("(1, 1.25, 'a'), (2, 2.5, '')", "other values in note"),
        ("(1, 2.5, 'a'), (2, 1.25, NULL)", "values in the wrong rows"),
    ],
)
def test_a_result_is_held_to_the_truth(rows, found):
    with duckdb.connect() as duck:
        assert difference(duck.sql(TRUTH), duck.sql(f"FROM (VALUES {rows}) t(id, price, note)")) == found


def test_a_masked_column_may_not_hold_its_clear_values():
    with duckdb.connect() as duck:
        truth = duck.sql("FROM (VALUES (1, 'a'), (2, 'b')) t(id, note)")
        assert difference(truth, truth.select("id, md5(note) AS note"), ["note"]) is None
        assert difference(truth, truth, ["note"]) == "clear values in note"
        assert "keep apart" in difference(truth, truth.select("id, 'x' AS note"), ["note"])


def test_peak_memory_is_the_commands_own(tmp_path):
    small, large = (measure([sys.executable, "-c", f"b'x' * {n}"], tmp_path, {}) for n in (1, 200_000_000))
    assert small["memory"] < 40e6 and 200e6 < large["memory"] < 240e6
    with pytest.raises(BenchmarkError, match="exit status 1: no"):
        measure([sys.executable, "-c", "raise SystemExit('no')"], tmp_path, {})


def test_the_proxy_carries_bytes_and_counts_round_trips():
    class Echo(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.writelines(self.rfile)

    distance = Distance(2)
    with socketserver.TCPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.handle_request).start()
        with (
            distance.to(f"db://me:secret@127.0.0.1:{server.server_address[1]}/x") as url,
            socket.create_connection(("127.0.0.1", urlsplit(url).port)) as client,
        ):
            for line in (b"1\n", b"2\n", b"3\n"):
                client.sendall(line)
                assert client.recv(10) == line
    assert (distance.round_trips, urlsplit(url).password) == (3, "secret")


def test_every_case_has_its_own_name_and_a_place_in_the_report():
    assert len({case.name for case in cases.CASES}) == len(cases.CASES)
    assert {case.group for case in cases.CASES} == set(report.TITLES)


def test_the_report_owns_up_to_losses(tmp_path):
    def result(ours, peer):
        sides = {"ours": ("tableferry", ours), "peer": ("dlt", peer)}
        setting = {"hardware": "a box", "versions": "some", "scale": 0.5, "cores": 2}
        return setting | {role: {"tool": t, "wall": s, "walls": [s], "rows": 9} for role, (t, s) in sides.items()}

    results = {"mysql-duckdb": result(2, 6), "sqlite-duckdb": result(4, 6), "postgres-duckdb": result(8, 6)}
    page = tmp_path / "page.md"
    page.write_text(f"before\n{report.START}\nstale\n{report.END}\nafter\n")
    report.write(page, results)
    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("after\n") and "stale" not in text
    assert "| mysql-duckdb | 9 | 1 | 3.00× dlt | 2.00 / 6.00 |" in text
    assert "Slower than the peer: postgres-duckdb." in text
    assert "under its goal: sqlite-duckdb." in text
    bars = ElementTree.fromstring(chart.svg(results)).findall("{*}rect")[1:]
    assert [int(bar.get("width")) for bar in bars] == [100, 300, 200, 300, 400, 300]
