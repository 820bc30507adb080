"""The Oracle stand-in of tests/stand_ins/oracle."""

from tests.services import environment, postgres, running, tls
from tests.services.server import HOST, PASSWORD, Server


def start(server):
    storage = postgres.conninfo(running("oracle_storage"))
    certificates = tls.files()
    server.launch(
        environment.python(),
        *("-m", "tests.stand_ins.oracle"),
        *("--port", server.port, "--postgres", storage, "--user", "ferry", "--password", PASSWORD),
        *("--tls-port", tls_port(), "--certificate", certificates.certificate, "--key", certificates.key),
    )


def variables(server):
    return {"TABLEFERRY_TEST_ORACLE": f"oracle://ferry:{PASSWORD}@{HOST}:{server.port}/FREEPDB1"}


def tls_port():
    """Oracle speaks TLS on a port of its own."""
    return Server("oracle_tls").port
