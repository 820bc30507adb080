"""What the other suites take for granted about the servers and the shared set-up."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote, urlsplit

import psycopg
import pymysql
import pytest

from tests import services
from tests.services.server import CHECKOUT, Server


def test_mysql_presents_a_certificate_of_our_authority(mysql_url, ca_file):
    url = urlsplit(mysql_url)
    account = {"host": url.hostname, "port": url.port, "user": url.username, "password": unquote(url.password)}
    with pymysql.connect(**account, ssl_ca=ca_file, ssl_verify_cert=True, ssl_verify_identity=True) as connection:
        cursor = connection.cursor()
        cursor.execute("SHOW SESSION STATUS LIKE 'Ssl_version'")
        assert cursor.fetchone()[1].startswith("TLS")


def test_postgres_presents_a_certificate_of_our_authority_and_checks_passwords(postgres_url, ca_file):
    with psycopg.connect(postgres_url, sslmode="verify-full", sslrootcert=ca_file) as connection:
        assert connection.pgconn.ssl_in_use
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(postgres_url, password="wrong")


def test_a_running_server_is_found_again():
    pid = services.running("s3").pid
    with ThreadPoolExecutor(4) as pool:
        assert {server.pid for server in pool.map(services.running, ["s3"] * 4)} == {pid}
    assert Server("s3").is_ready()


def test_a_server_named_by_the_environment_is_left_as_it_is(monkeypatch):
    monkeypatch.setenv("TABLEFERRY_TEST_S3", "s3://elsewhere/")
    assert services.provide("s3") == {}


@pytest.mark.slow
def test_every_kind_of_skip_fails_the_run(tmp_path):
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    (tmp_path / "test_functions.py").write_text(
        "import pytest\n"
        "def test_skip(): pytest.skip()\n"
        "@pytest.mark.xfail\n"
        "def test_xfail(): assert False\n"
        "def test_plain(): pass\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.conftest", "--continue-on-collection-errors"]
    done = subprocess.run([*command, tmp_path], cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 1
    assert "2 failed, 1 passed, 1 error" in done.stdout
