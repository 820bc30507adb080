"""What Airflow's connections may hold."""

import base64
import json
import os
from contextlib import closing

import pyarrow.parquet as pq
import pymysql
import pytest
from airflow.providers.common.compat.sdk import AirflowException
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tableferry.airflow import mysql
from tableferry.airflow.connections import find_end
from tableferry.airflow.operators import TransferOperator
from tableferry.errors import SourceError, UsageError
from tests import services
from tests.airflow import connections, samples
from tests.services import sshd
from tests.sources.database import unique


def opened(conn_id, **hook_params):
    return closing(find_end("source", conn_id, None, hook_params).endpoint.opener())


def ask(database, statement):
    cursor = database.cursor()
    cursor.execute(statement)
    return cursor.fetchone()[-1]


@pytest.mark.parametrize(
    ("extra", "is_encrypted"),
    [
        ({}, False),
        ({"ssl_mode": "PREFERRED"}, True),
        ({"ssl_mode": "DISABLED"}, False),
        ({"ssl_disabled": "true", "client": "mysql-connector-python"}, False),
        ({"ssl_mode": "required", "cursor": "dictcursor", "charset": "latin1"}, True),
        ({"ssl": '{"ca": "CA"}'}, True),
        ({"ssl_ca": "CA", "ssl_verify_identity": True}, True),
    ],
)
def test_mysql_opens_with_pymysql_and_the_tls_that_the_extras_ask_for(
    connection, mysql_url, ca_file, extra, is_encrypted
):
    with opened(connection(connections.from_url(mysql_url, **extra).replace("CA", ca_file))) as database:
        assert isinstance(database, pymysql.Connection)
        assert bool(ask(database, "SHOW STATUS LIKE 'Ssl_cipher'")) == is_encrypted


@pytest.mark.parametrize("extra", [{"ssl_mode": "VERIFY_CA"}, {"ssl_verify_cert": True}])
def test_mysql_refuses_a_certificate_of_an_unknown_authority(connection, mysql_url, extra):
    with pytest.raises(SourceError, match="Cannot use TLS"):
        opened(connection(connections.from_url(mysql_url, **extra)))


def test_mysql_uses_tls_by_default_for_an_account_that_requires_it(connection, mysql_url):
    user = unique("u")
    samples.run("mysql", f"CREATE USER {user} IDENTIFIED BY 'needs-tls' REQUIRE SSL")
    fields = json.loads(connections.from_url(mysql_url)) | {"login": user, "password": "needs-tls", "schema": ""}
    with opened(connection(json.dumps(fields))) as database:
        assert ask(database, "SHOW STATUS LIKE 'Ssl_cipher'")
    samples.run("mysql", f"DROP USER {user}")


def test_mysql_takes_the_hooks_parameters(connection, mysql_url):
    conn_id = connection(connections.from_url(mysql_url))
    with opened(conn_id, schema="mysql", init_command="SET @mark = 'set'") as database:
        assert ask(database, "SELECT CONCAT(DATABASE(), @mark)") == "mysqlset"


def test_mysql_signs_in_with_the_hooks_iam_token_and_only_over_tls(connection, mysql_url, s3_url, monkeypatch):
    attempts = []

    def without_tls(endpoint, context=None):
        attempts.append((endpoint.password, context is not None))
        raise mysql.TlsNotOffered("no TLS")

    monkeypatch.setattr(mysql, "connect", without_tls)
    with pytest.raises(SourceError):
        opened(connection(connections.from_url(mysql_url, iam=True, aws_conn_id=connection(connections.aws()))))
    ((token, is_encrypted),) = attempts
    assert "X-Amz-Signature" in token
    assert is_encrypted


def test_postgres_with_verified_tls_and_a_cursor_class(connection, postgres_url, ca_file, tmp_path):
    extra = {"sslmode": "verify-full", "sslrootcert": ca_file, "cursor": "dictcursor"}
    query = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    conn_id = connection(connections.from_url(postgres_url, **extra))
    TransferOperator(task_id="t", source_conn_id=conn_id, target=str(tmp_path), query=query, name="q").execute({})
    assert pq.read_table(tmp_path / "q").to_pylist() == [{"ssl": True}]


def test_snowflake_with_a_key_pair(connection, tmp_path):
    user, key = unique("u").upper(), rsa.generate_private_key(65537, 2048)
    pem = serialization.Encoding.PEM
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"phrase")
    )
    samples.run("snowflake", f"CREATE USER {user} RSA_PUBLIC_KEY = '{''.join(public.splitlines()[1:-1])}'")
    content = base64.b64encode(private).decode()  # which is all that provider 6.10 takes
    fields = json.loads(connections.from_url(samples.url("snowflake"), private_key_content=content))
    target = connection(json.dumps(fields | {"login": user, "password": "phrase"}))
    source = str(samples.make_users(tmp_path / "users.db"))
    TransferOperator(task_id="t", source=source, target_conn_id=target, schema=user).execute({})
    assert samples.run("snowflake", f"SELECT COUNT(*) FROM {user}.users") == [(4,)]
    samples.run("snowflake", f"DROP SCHEMA {user}")


def test_a_snowflake_hook_with_a_property_or_nothing_for_its_method_leads_to_the_same_place(connection, monkeypatch):
    conn_id = connection(connections.from_url(samples.url("snowflake")))
    end = find_end("target", conn_id, None, {"schema": "other"})
    monkeypatch.setattr(type(end.hook), "_get_conn_params", property(type(end.hook)._get_conn_params))
    assert str(find_end("target", conn_id, None, {"schema": "other"}).endpoint) == str(end.endpoint)
    monkeypatch.delattr(type(end.hook), "_get_conn_params")
    assert str(find_end("target", conn_id, None, {"schema": "other"}).endpoint) == str(end.endpoint)


def test_oracle_takes_the_schema_field_for_the_service_or_else_for_the_schema(connection, oracle_url):
    fields = json.loads(connections.from_url(oracle_url))
    with opened(connection(json.dumps(fields | {"schema": fields["extra"]["service_name"], "extra": {}}))) as database:
        assert ask(database, "SELECT SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') FROM dual") == fields["login"].upper()
    tunnelled = fields | {"schema": "sales", "extra": {"service_name": "shop", "ssh": "bastion"}}
    endpoint = find_end("source", connection(json.dumps(tunnelled)), None).endpoint
    assert (endpoint.database, endpoint.parameters["schema"]) == ("", "sales")


def test_s3_goes_by_the_connection_and_not_the_environment(connection, s3_url, tmp_path, monkeypatch):
    conn_id, source = connection(connections.aws()), str(samples.make_users(tmp_path / "users.db"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    prefix = f"{s3_url}{unique('lake')}/"
    TransferOperator(task_id="out", source=source, target_conn_id=conn_id, target=prefix).execute({})
    back = TransferOperator(task_id="in", source_conn_id=conn_id, source=prefix, target=str(tmp_path / "back"))
    assert back.execute({})["rows"] == 4


def test_the_extra_ssh_leads_through_a_bastion_and_a_name_outlasts_it(connection, postgres_url, tmp_path, monkeypatch):
    sshd.write_client(services.running("sshd"), tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def copy(conn_id, **arguments):
        job = {"target": str(tmp_path / "out"), "query": "SELECT 1 AS n", "name": "t"}
        return TransferOperator(task_id="t", source_conn_id=conn_id, **job, **arguments).execute({})

    direct = connection(connections.from_url(postgres_url))
    assert copy(connection(connections.from_url(postgres_url, ssh="bastion")), source_name="shop")["rows"] == 1
    with pytest.raises(AirflowException, match="came from another source"):
        copy(direct)
    assert copy(direct, source_name="shop")["rows"] == 1


@pytest.mark.parametrize(
    ("value", "place", "message"),
    [
        ('{"conn_type": "sqlite", "host": "x.db", "extra": {"ssh": "bastion"}}', None, "works only for MySQL"),
        ('{"conn_type": "aws"}', None, "Say where in S3"),
        ('{"conn_type": "http", "host": "127.0.0.1"}', None, "not a database"),
        ('{"conn_type": "sqlite", "host": "x.db"}', "y.db", "either source_conn_id or source"),
        ('{"conn_type": "sqlite", "host": "/no/such.db"}', None, "/no/such.db"),
    ],
)
def test_an_unusable_connection_is_explained(connection, tmp_path, value, place, message):
    with pytest.raises(AirflowException, match=message):
        TransferOperator(task_id="t", source_conn_id=connection(value), source=place, target=str(tmp_path)).execute({})


def test_a_connection_whose_provider_is_missing_says_so(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_LEDGER", "vertica://127.0.0.1/ledger")
    with pytest.raises(UsageError, match=r"'ledger', whose type is 'vertica'.*install its provider"):
        find_end("source", "ledger", None)
