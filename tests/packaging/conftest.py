"""Clean environments outside the checkout, into which the project is installed as a user would."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from uv import find_uv_bin

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, cwd=cwd, env=environment | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


class Environment:
    checkout = CHECKOUT

    def __init__(self, folder, python=sys.executable):
        self.folder = folder
        self.programs = folder / "venv/bin"
        # uv looks on the PATH, where pyenv shows only one version, and downloads a Python that it cannot find.
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv").glob("versions/*/bin")
        search = os.pathsep.join([*map(str, pyenv), os.environ["PATH"]])
        run(find_uv_bin(), "venv", "--python", python, "venv", cwd=folder, PATH=search)

    def install(self, *arguments):
        run(find_uv_bin(), "pip", "install", "--python", "venv", *arguments, cwd=self.folder)

    def run(self, program, *arguments, cwd=None):
        return run(self.programs / program, *arguments, cwd=cwd or self.folder)

    def run_tests(self, *arguments):
        """The checkout's quick tests, on what is installed here."""
        options = ("-q", "-m", "not slow", "--basetemp", self.folder / "tests")
        self.run("pytest", *options, *arguments, cwd=self.checkout)

    def check_main_job(self):
        """The demo, and then a job file that brings a change across and proves it."""
        self.run("tableferry", "demo", "shop")
        with closing(sqlite3.connect(self.folder / "shop/shop.db")) as source, source:
            source.execute("UPDATE orders SET total = 0.07, updated_at = '2030-01-01 00:00:00' WHERE id = 5")
        (self.folder / "shop/ferry.yaml").write_text(
            "{source: shop.db, target: shop.duckdb, tables: [orders], mode: merge, cursor: updated_at, verify: true}"
        )
        assert json.loads(self.run("tableferry", "run", "shop/ferry.yaml", "--json"))["ok"]
        with duckdb.connect(self.folder / "shop/shop.duckdb") as target:
            found = target.sql("SELECT count(*), (sum(total) FILTER (id = 5))::TEXT FROM orders").fetchall()
        assert found == [(20_000, "0.07")]
        assert self.run("python", "-c", "import tableferry; print(tableferry.__file__)").startswith(str(self.folder))


@pytest.fixture(scope="session")
def new_environment(tmp_path_factory):
    return lambda *python: Environment(tmp_path_factory.mktemp("installed"), *python)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that a file which either lacks is missed."""
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))
