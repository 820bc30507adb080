"""A second Snowflake stand-in, whose names are the defaults of the Airflow operator OracleToSnowflake."""

from tests.services import snowflake
from tests.services.server import HOST, PASSWORD


def start(server):
    snowflake.start(server, ("--database", "LANDING_DEV", "--warehouse", "LANDING", "--role", "ACCOUNTADMIN"))


def url(server):
    return f"snowflake://ferry:{PASSWORD}@standin/LANDING_DEV/PUBLIC?host={HOST}&port={server.port}&protocol=http"
