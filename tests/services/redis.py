"""Debian's Redis, as the broker of Airflow's Celery executor."""

from tests.services import debian
from tests.services.server import HOST


def start(server):
    root = debian.unpacked("bookworm", ["redis-server", "redis-tools"], ["usr/bin/redis-server"])
    server.launch(root / "usr/bin/redis-server", "--bind", HOST, "--port", server.port, "--save", "", cwd=server.folder)
