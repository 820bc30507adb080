"""`make airflow`: a local Airflow with the example DAGs, their connections and sample data, until Ctrl-C."""

import argparse
import os
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests import services
from tests.airflow import samples
from tests.airflow.cluster import EXAMPLES, Cluster
from tests.services.server import HOST

parser = argparse.ArgumentParser(prog="python -m tests.airflow", description=__doc__)
parser.add_argument("--port", type=int, default=8080)
port = parser.parse_args().port

# The samples replace tables of fixed names, so they go only to this checkout's own servers.
for name in services.NAMES:
    os.environ.pop(services.url_variable(name), None)
os.environ.update(services.NO_METADATA | services.DUMMY_AWS)
signal.signal(signal.SIGTERM, lambda *_: sys.exit())

print("Starting the test servers and Airflow.", flush=True)
with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="tableferry-airflow-") as folder:
    home = Path(folder)
    with Cluster(home, EXAMPLES, samples.make_all(home, small_tables=4, events=100_000), port) as airflow:
        airflow.launch("triggerer", "triggerer", "--skip-serve-logs")
        airflow.wait_for_dags(*(dag.stem for dag in EXAMPLES))
        print(f"Airflow is at http://{HOST}:{port}, with no password. Its DAGs and logs are in {home}.", flush=True)
        print("Ctrl-C stops it and removes them.", flush=True)
        signal.pause()
