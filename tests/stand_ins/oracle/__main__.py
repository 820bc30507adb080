"""Serve the Oracle stand-in on loopback."""

import argparse
from functools import partial

from seerdb.server.service import serve

from tests.stand_ins.oracle.backend import Backend, install

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--postgres", required=True, metavar="CONNINFO", help="PostgreSQL 17 with orafce available")
parser.add_argument("--user", required=True)
parser.add_argument("--password", required=True)
arguments = parser.parse_args()

install(arguments.postgres)
accounts = {arguments.user.upper(): arguments.password}  # shared, so that CREATE USER reaches later logins
new_backend = partial(Backend, arguments.postgres, credentials=accounts, presents="23ai")
serve("127.0.0.1", arguments.port, backend_factory=new_backend)
