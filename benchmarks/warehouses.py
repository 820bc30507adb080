"""Snowflake and Redshift as targets, read back through their vendors' drivers."""

from contextlib import closing
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa

from benchmarks.databases import service_url
from benchmarks.targets import Target


class Warehouse(Target):
    """A schema of its own, which tableferry creates."""

    def __init__(self, folder):
        super().__init__(folder)
        self.url = service_url(self.service)
        self.options = (("schema", self.name),)

    def size(self):
        return 0  # a stand-in's storage says nothing

    def read(self, duck, table):
        with closing(self._connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(f"SELECT * FROM {self.name}.{table}")
            names, rows = [column[0] for column in cursor.description], cursor.fetchall()
        return duck.from_arrow(pa.table({name: [row[n] for row in rows] for n, name in enumerate(names)}))

    def remove(self):
        with closing(self._connect()) as connection:
            connection.cursor().execute(f"DROP SCHEMA IF EXISTS {self.name} CASCADE")
            connection.commit()

    def _connect(self):
        url = urlsplit(self.url)
        login = {"user": unquote(url.username), "password": unquote(url.password or "")}
        return self.connect(url, database=url.path.split("/")[1], **login)


class Snowflake(Warehouse):
    service = "snowflake"

    def connect(self, url, **login):
        import snowflake.connector

        return snowflake.connector.connect(account=url.hostname, **login, **dict(parse_qsl(url.query)))


class Redshift(Warehouse):
    service = "redshift"

    def __init__(self, folder):
        service_url("s3")  # for its stage
        super().__init__(folder)

    def connect(self, url, **login):
        import redshift_connector

        return redshift_connector.connect(host=url.hostname, port=url.port, ssl=url.hostname != "127.0.0.1", **login)


WAREHOUSES = {"snowflake": Snowflake, "redshift": Redshift}
