"""The PostgreSQL behind the Oracle stand-in. seerdb fails on the version that Debian 12 has."""

from tests.services import postgres


def start(server):
    postgres.start_cluster(server, "trixie", 17, ["postgresql-17-orafce"])
