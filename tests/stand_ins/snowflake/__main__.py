"""A stand-in for Snowflake, for the real connector: fakesnow's server, with sessions that keep Snowflake's rules.

fakesnow supplies the web application, the upload bucket, the DuckDB instance, the translation of semi-structured
expressions and the statements that no module here takes over. It keeps neither declared types nor the case of names,
and has no locks, so tables, DML, stages and transactions are handled here.

This folder has no __init__.py: pytest would then import it as `snowflake`, in place of the connector.
"""

import argparse

from tests.stand_ins.snowflake.account import WAREHOUSES, Account
from tests.stand_ins.snowflake.server import Server

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--user", required=True)
parser.add_argument("--password", required=True)
parser.add_argument("--database", required=True)
parser.add_argument("--warehouse", action="append", default=[])
parser.add_argument("--role", action="append", default=[])
arguments = parser.parse_args()

account = Account(arguments.user, arguments.password, arguments.database)
account.roles.update(arguments.role)
WAREHOUSES.extend(arguments.warehouse)
Server(account, "127.0.0.1", arguments.port).run()
