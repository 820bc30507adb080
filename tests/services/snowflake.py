"""The Snowflake stand-in of tests/stand_ins/snowflake. It keeps tables in memory, so a restart empties it."""

import os
import shutil

from tests.services import NO_METADATA, environment
from tests.services.server import HOST, PASSWORD


def start(server, names=("--database", "FERRY")):
    staged_files = server.folder / "files"
    shutil.rmtree(staged_files, ignore_errors=True)
    staged_files.mkdir()
    options = ["--port", server.port, "--user", "ferry", "--password", PASSWORD, *names]
    env = os.environ | NO_METADATA | {"TMPDIR": str(staged_files)}
    server.launch(environment.python(), "-m", "tests.stand_ins.snowflake", *options, env=env)


def variables(server):
    parameters = f"warehouse=FERRY_WH&host={HOST}&port={server.port}&protocol=http"
    return {"TABLEFERRY_TEST_SNOWFLAKE": f"snowflake://ferry:{PASSWORD}@standin/FERRY/PUBLIC?{parameters}"}
