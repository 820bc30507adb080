"""The test servers as Airflow connections."""

import json
import os
from urllib.parse import unquote, urlsplit

from tests import services
from tests.services import tls
from tests.services.server import HOST


def variable(conn_id):
    return f"AIRFLOW_CONN_{conn_id.upper()}"


def from_url(url, **extra):
    """As Airflow reads it from a variable."""
    parts = urlsplit(url)
    fields = {
        "conn_type": {"postgresql": "postgres"}.get(parts.scheme, parts.scheme),
        "host": parts.hostname,
        "port": parts.port,
        "login": unquote(parts.username),
        "password": unquote(parts.password),
        "schema": parts.path[1:],
    }
    if parts.scheme == "oracle":
        fields["schema"], extra = None, {"service_name": fields["schema"], **extra}
    elif parts.scheme == "redshift":
        extra = {"ssl": parts.hostname != "127.0.0.1", **extra}
    elif parts.scheme == "snowflake":
        database, _, schema = fields["schema"].partition("/")
        # The certificate names no OCSP responder, and that check is all that insecure_mode leaves out.
        given = {"host": HOST, "port": services.running("snowflake_tls").port, "insecure_mode": True}
        os.environ["REQUESTS_CA_BUNDLE"] = str(tls.files().ca)
        fields["schema"] = extra.pop("schema", schema)
        extra = {"account": parts.hostname, "database": database, **given, **extra}
    return json.dumps({**fields, "extra": extra})


def sqlite(path):
    return json.dumps({"conn_type": "sqlite", "host": str(path)})


def aws(**extra):
    keys = {"login": os.environ["AWS_ACCESS_KEY_ID"], "password": os.environ["AWS_SECRET_ACCESS_KEY"]}
    return json.dumps({"conn_type": "aws", **keys, "extra": {"endpoint_url": os.environ["AWS_ENDPOINT_URL"], **extra}})
