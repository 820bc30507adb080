"""The Oracle stand-in of tests/stand_ins/oracle."""

from tests.services import environment, postgres, running
from tests.services.server import HOST, PASSWORD


def start(server):
    storage = postgres.conninfo(running("oracle_storage"))
    options = ["--port", server.port, "--postgres", storage, "--user", "ferry", "--password", PASSWORD]
    server.launch(environment.python(), "-m", "tests.stand_ins.oracle", *options)


def variables(server):
    return {"TABLEFERRY_TEST_ORACLE": f"oracle://ferry:{PASSWORD}@{HOST}:{server.port}/FREEPDB1"}
