"""A real Airflow on loopback: its scheduler and other services, with their database in the test PostgreSQL."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from psycopg.rows import namedtuple_row

from tests import services
from tests.airflow import samples
from tests.services.server import CHECKOUT, HOST, ServiceError

IS_3 = not version("apache-airflow").startswith("2.")
EXAMPLES = sorted((CHECKOUT / "examples/dags").glob("*.py"))
_WAIT_SECONDS = 280
# Starting the command line takes seconds, so one process runs several commands.
_COMMANDS = """
import sys
from airflow.cli.cli_parser import get_parser
for command in sys.argv[1:]:
    arguments = get_parser().parse_args(command.split())
    arguments.func(arguments)
"""


class Cluster:
    def __init__(self, home, dags, variables, port=None):
        self.home, self.port, self._processes = home, port or _free_port(), {}
        self._database = f"airflow_{secrets.token_hex(4)}"
        (home / "dags").mkdir(exist_ok=True)
        for dag in dags:
            shutil.copy(dag, home / "dags")
        self.database_url = urlsplit(samples.url("postgres"))._replace(path=f"/{self._database}").geturl()
        settings = {
            "CORE__EXECUTOR": "LocalExecutor",
            "CORE__PARALLELISM": "4",
            "CORE__LOAD_EXAMPLES": "False",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "CORE__DAGBAG_IMPORT_TIMEOUT": "120",
            "CORE__FERNET_KEY": "",  # no connection is stored, and with a key 2.11 fails on a recent cryptography
            "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
            "DATABASE__SQL_ALCHEMY_CONN": self.database_url,
            "API__BASE_URL": f"http://{HOST}:{self.port}",
            "API__SECRET_KEY": secrets.token_hex(32),
            "API_AUTH__JWT_SECRET": secrets.token_hex(64),
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL" if IS_3 else "SCHEDULER__MIN_FILE_PROCESS_INTERVAL": "600",
            "OPENLINEAGE__DISABLED": "True",
        }
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        self._environment |= {f"AIRFLOW__{name}": value for name, value in settings.items()}
        self._environment |= {"AIRFLOW_HOME": str(home), **services.NO_METADATA, **variables}
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of its processes compiles Airflow anew
        self._environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def __enter__(self):
        samples.run("postgres", f"CREATE DATABASE {self._database}")
        try:
            self.commands("db migrate")
            if IS_3:
                self.launch("api-server", "api-server", "--host", HOST, "--port", self.port)
                self.launch("dag-processor", "dag-processor")
            self.launch("scheduler", "scheduler", "--skip-serve-logs")
            self.wait_until(lambda: not IS_3 or _listens(self.port), "the API server")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self.kill(name)
        samples.run("postgres", f"DROP DATABASE {self._database} WITH (FORCE)")

    def configure(self, **settings):
        self._environment |= {f"AIRFLOW__{name}": value for name, value in settings.items()}

    def launch(self, name, *command):
        with (self.home / f"{name}.log").open("w") as log:
            words = [sys.executable, "-m", "airflow", *map(str, command)]
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            self._processes[name] = psutil.Popen(words, env=self._environment, cwd=self.home, **options)

    def family(self, name):
        process = self._processes[name]
        return [process, *process.children(recursive=True)] if process.poll() is None else []

    def kill(self, name):
        """As when its machine fails: nothing gets to clean up."""
        for process in self.family(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._processes.pop(name).wait()

    def commands(self, *commands):
        words = [sys.executable, "-c", _COMMANDS, *commands]
        done = subprocess.run(words, env=self._environment, cwd=self.home, capture_output=True, text=True)
        if done.returncode:
            raise ServiceError(f"airflow {commands} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")

    def query(self, statement, *parameters):
        with samples.connect("postgres", dbname=self._database, row_factory=namedtuple_row) as connection:
            return connection.execute(statement, parameters or None).fetchall()

    def wait_until(self, condition, what):
        deadline = time.monotonic() + _WAIT_SECONDS
        while not (found := condition()):
            for name, process in self._processes.items():
                if process.poll() is not None:
                    raise ServiceError(f"{name} has ended:\n{(self.home / f'{name}.log').read_text()[-3000:]}")
            if time.monotonic() > deadline:
                raise ServiceError(f"Gave up waiting for {what}. The logs are in {self.home}.")
            time.sleep(0.5)
        return found

    def wait_for_dags(self, *dag_ids):
        def are_parsed():
            if errors := self.query("SELECT stacktrace FROM import_error"):
                raise ServiceError(errors[0].stacktrace)
            return {row.dag_id for row in self.query("SELECT dag_id FROM serialized_dag")}.issuperset(dag_ids)

        self.wait_until(are_parsed, "the DAGs to be parsed")

    def trigger(self, *dag_ids):
        self.wait_for_dags(*dag_ids)
        self.commands(*(f"dags trigger {dag_id}" for dag_id in dag_ids))

    def finished(self, dag_id, state="success"):
        """The tasks of its first run, once that has ended so."""
        ended = "SELECT run_id, state FROM dag_run WHERE dag_id = %s AND state IN ('success', 'failed') ORDER BY id"
        run, *_ = self.wait_until(lambda: self.query(ended, dag_id), dag_id)
        assert run.state == state, self.logs(dag_id)[-3000:]
        columns = "*, rendered_map_index AS label"
        tries = f"SELECT {columns} FROM task_instance WHERE dag_id = %s AND run_id = %s ORDER BY task_id, label"
        # Airflow 3.4 keeps a task's earlier tries in this table too.
        return [task for task in self.query(tries, dag_id, run.run_id) if getattr(task, "working_set", True)]

    def logs(self, dag_id="*"):
        return "".join(log.read_text() for log in sorted(self.home.glob(f"logs/dag_id={dag_id}/**/*.log")))


def _free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
