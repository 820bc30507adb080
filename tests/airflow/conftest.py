"""These tests run in an environment that has Airflow: see `make test-airflow`."""

import atexit
import os
import shutil
import tempfile

import pytest

from tests.airflow import connections
from tests.sources.database import unique

# Before Airflow is imported, or it would write into the user's own home.
os.environ["AIRFLOW_HOME"] = tempfile.mkdtemp(prefix="tableferry-airflow-")
atexit.register(shutil.rmtree, os.environ["AIRFLOW_HOME"], ignore_errors=True)


@pytest.fixture
def connection(monkeypatch):
    """Adds a connection, and gives its id."""

    def add(value):
        conn_id = unique("conn")
        monkeypatch.setenv(connections.variable(conn_id), value)
        return conn_id

    return add
