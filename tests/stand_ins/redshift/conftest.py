import uuid
from urllib.parse import unquote, urlsplit

import pytest
import redshift_connector


class Client:
    """Runs one statement for each call, in autocommit mode, and returns its rows."""

    def __init__(self, url, schema, **options):
        url = urlsplit(url)
        account = {"user": url.username, "password": unquote(url.password), "database": url.path[1:]}
        self.connection = redshift_connector.connect(host=url.hostname, port=url.port, **account | options)
        self.connection.autocommit = True
        self(f"SET search_path TO {schema}")

    def __call__(self, statement, *values):
        cursor = self.connection.cursor().execute(statement, values or None)
        return [tuple(row) for row in cursor.fetchall()] if cursor.description else None

    def refuses(self, statement, reason):
        with pytest.raises(redshift_connector.Error, match=reason):
            self(statement)


@pytest.fixture
def connect(redshift_url):
    """Opens connections that share an empty schema."""
    schema, clients = f"rules_{uuid.uuid4().hex[:12]}", []

    def connect(**options):
        clients.append(Client(redshift_url, schema, **{"ssl": False} | options))
        return clients[-1]

    owner = connect()
    owner(f"CREATE SCHEMA {schema}")
    yield connect
    for client in clients[1:]:
        client.connection.close()
    owner(f"DROP SCHEMA {schema} CASCADE")
    owner.connection.close()


@pytest.fixture
def run(connect):
    return connect()
