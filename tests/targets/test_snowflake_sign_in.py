"""Signing in to Snowflake, and what a URL asks of the connector."""

import base64
import gc
import logging
import os
import socket
import traceback
from contextlib import closing, nullcontext
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import pytest
import snowflake.connector
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tableferry.connect.endpoint import resolve
from tableferry.errors import TargetError, UsageError
from tableferry.targets.base import TargetOptions
from tableferry.targets.snowflake import SnowflakeTarget, sign_in
from tests.stand_ins.snowflake.client import connect
from tests.targets.destination import unique

PASSPHRASE = "a pass/phrase 4 keys"


def changed(url, user=None, **parameters):
    parts = urlsplit(url)
    netloc = f"{user}@{parts.hostname}" if user else parts.netloc
    return parts._replace(
        netloc=netloc, query=urlencode(dict(parse_qsl(parts.query)) | parameters, quote_via=quote)
    ).geturl()


def opened(url):
    return closing(SnowflakeTarget(resolve(url, "target"), TargetOptions("run-7")))


def ask(url, statement):
    with opened(url) as target, target.sessions.connection() as session:
        return session.rows(statement)


def options(url, version=5):
    return sign_in.connector_options(resolve(url, "target"), {}, version)


def write_key(path, passphrase=None):
    """Returns the public key as CREATE USER takes it."""
    key = rsa.generate_private_key(65537, 2048)
    lock = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock))
    path.chmod(0o600)
    public = key.public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return base64.b64encode(public).decode()


@pytest.fixture(scope="module")
def service_user(snowflake_url, tmp_path_factory):
    name, key_file = unique("loader").upper(), tmp_path_factory.mktemp("keys") / "key.p8"
    with connect(snowflake_url) as connection:
        cursor = connection.cursor()
        cursor.execute(f"CREATE USER {name} RSA_PUBLIC_KEY = '{write_key(key_file, PASSPHRASE)}'")
        bypass = "MINS_TO_BYPASS_NETWORK_POLICY_REQUIREMENT = 60"
        token = cursor.execute(f"ALTER USER {name} ADD PROGRAMMATIC ACCESS TOKEN test {bypass}").fetchone()[1]
        yield name, key_file, token
        cursor.execute(f"DROP USER {name}")


def test_a_key_pair_takes_its_passphrase_from_the_url_or_the_environment(snowflake_url, service_user, monkeypatch):
    name, key_file, _ = service_user
    url = changed(snowflake_url, name, private_key_file=key_file)
    assert ask(changed(url, private_key_file_pwd=PASSPHRASE), "SELECT CURRENT_USER()") == [(name,)]
    monkeypatch.setenv("TABLEFERRY_TARGET_PASSWORD", PASSPHRASE)
    assert ask(url, "SELECT CURRENT_USER()") == [(name,)]


def test_a_wrong_key_or_passphrase_is_named(snowflake_url, service_user, tmp_path):
    name, key_file, _ = service_user
    write_key(tmp_path / "other.p8")
    for wrong in ({"private_key_file": tmp_path / "other.p8"}, {"private_key_file": key_file}):
        with pytest.raises(TargetError, match="Check the key, its passphrase") as caught:
            opened(changed(snowflake_url, name, **wrong))
        assert not caught.value.transient


def test_an_access_token_serves_as_a_parameter_or_as_the_password(snowflake_url, service_user, caplog):
    name, _, token = service_user
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "snowflake.connector")
    for url in (changed(snowflake_url, name, token=token), changed(snowflake_url, f"{name}:{quote(token, safe='')}")):
        assert ask(url, "SELECT CURRENT_USER()") == [(name,)]
    assert "snowflake.connector" in caplog.text
    assert token not in caplog.text


def test_a_wrong_password_is_lasting_and_never_repeated(snowflake_url, service_user, caplog):
    password = unique("wrong")
    caplog.set_level(logging.DEBUG, "snowflake.connector")
    with pytest.raises(TargetError, match="Check the user and the password") as caught:
        opened(changed(snowflake_url, f"{service_user[0]}:{password}"))
    assert not caught.value.transient
    assert password not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_the_role_and_warehouse_are_those_of_the_url(snowflake_url):
    assert ask(changed(snowflake_url, role="public"), "SELECT CURRENT_ROLE()") == [("PUBLIC",)]
    with pytest.raises(TargetError, match="Check the URL's role"):
        opened(changed(snowflake_url, role="nobody"))
    with opened(changed(snowflake_url, warehouse="none")) as target, pytest.raises(TargetError, match=r"\?warehouse="):
        target.inspect(["ORDERS"])


def test_a_server_that_does_not_answer_may_be_tried_again():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"snowflake://u:secret-word@127.0.0.1:{deaf.getsockname()[1]}/db?account=a&role=r&login_timeout=1"
        with pytest.raises(TargetError, match="this machine can reach it") as caught:
            opened(url)
    assert caught.value.transient


def test_sessions_are_tagged_in_utc_and_without_telemetry(snowflake_url):
    shown = {name: value for name, value, *_ in ask(snowflake_url, "SHOW PARAMETERS")}
    assert shown["QUERY_TAG"] == "tableferry run-7"
    assert (shown["TIMEZONE"], shown["CLIENT_TELEMETRY_ENABLED"]) == ("UTC", "false")
    assert ask(changed(snowflake_url, query_tag="it's mine"), "SHOW PARAMETERS LIKE 'QUERY_TAG'")[0][1] == "it's mine"


def test_platform_detection_is_off_before_the_connector_is_called(monkeypatch):
    variable = "SNOWFLAKE_DISABLE_PLATFORM_DETECTION"
    monkeypatch.setattr(snowflake.connector, "connect", lambda **_: os.environ.get(variable))
    monkeypatch.delenv(variable)
    assert sign_in.connect(resolve("snowflake://u:word@account/db", "target"), {}) == "true"


def test_parameters_reach_the_connector_in_their_own_types():
    found = options("snowflake://u:false@org-acct.snowflakecomputing.com/db?login_timeout=5&use_proxy_env=false&role=1")
    assert (found["account"], found["password"], found["role"]) == ("org-acct", "false", "1")
    assert (found["login_timeout"], found["use_proxy_env"]) == (5, False)
    assert not found.keys() & {"protocol", "tls_skip_verify", "host"}


@pytest.mark.parametrize(("version", "name"), [(4, "private_key_file_pwd"), (5, "private_key_password")])
def test_each_connector_gets_the_passphrase_under_its_own_name(version, name):
    found = options(f"snowflake://u@a/db?private_key_file={__file__}&private_key_file_pwd=open-up", version)
    assert {key: value for key, value in found.items() if value == "open-up"} == {name: "open-up"}


def test_tls_is_given_up_only_when_the_url_says_so(ca_file):
    url = "snowflake://u:word@a/db?host=warehouse.invalid"
    assert options(f"{url}&tls=off")["protocol"] == "http"
    assert options(f"{url}&tls=require")["tls_skip_verify"] is True
    assert options(f"{url}&tls_ca={ca_file}")["custom_root_store_path"] == ca_file
    with pytest.raises(UsageError, match="REQUESTS_CA_BUNDLE"):
        options(f"{url}&tls_ca={ca_file}", version=4)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("snowflake://u:word@/db", "names no account"),
        ("snowflake://u@a/db", "no way to sign in"),
        ("snowflake://u@a/db?private_key_file=missing.p8", "not a file"),
        ("snowflake://u:word@a/db?port=https", "whole number"),
        ("snowflake://u:word@a/db?protocol=http", "tls=off"),
        ("snowflake://u:word@localhost/db?protocol=http", "tls=off"),  # an account, which is not this machine
    ],
)
def test_a_wrong_url_is_refused(url, message):
    with pytest.raises(UsageError, match=message):
        options(url)


@pytest.mark.parametrize("path", ["", "/", "/db/schema/table"])
def test_the_url_names_a_database_and_at_most_a_schema(path):
    with pytest.raises(UsageError, match="must name a database"):
        sign_in.database_and_schema(resolve(f"snowflake://u:word@a{path}", "target"))


@pytest.mark.parametrize("opened_by", ["us", "us, in vain", "a function"])
def test_a_closed_connection_runs_no_code_when_it_is_collected(snowflake_url, monkeypatch, opened_by):
    """Python 3.11 may collect it while a context variable is being set, and crashes if that sets one too."""
    end = {
        "us": snowflake_url,
        "us, in vain": changed(snowflake_url, "nobody:wrong"),
        "a function": lambda: connect(snowflake_url, auto_cleanup=True),
    }[opened_by]
    gc.collect()
    finalised = []
    monkeypatch.setattr(
        snowflake.connector.SnowflakeConnection, "_try_close", lambda self: finalised.append(1), raising=False
    )
    with pytest.raises(TargetError) if opened_by == "us, in vain" else nullcontext():
        SnowflakeTarget(resolve(end, "target"), TargetOptions("run")).close()
    gc.collect()
    assert finalised == []
