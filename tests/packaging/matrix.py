"""Too slow for every commit, and so not named test_*. `make test-packaging` runs it."""

import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

pytestmark = pytest.mark.timeout(3600)

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
PYTHONS = [line.split()[-1] for line in PROJECT["classifiers"] if line.startswith("Programming Language :: Python")]
# The tests of all that uses a dependency.
SUITES = ["tests/decode", "tests/doors", "tests/engine", "tests/sources", "tests/targets", "tests/test_convert.py"]
# Before version 5, Snowflake's connector cannot be made to skip a file on the stand-in's stage.
NEEDS_NEWER = "tests/targets/test_snowflake.py::test_a_part_that_is_skipped_fails_the_load"


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_main_job_runs_on_the_newest_dependencies(new_environment, wheel, python, origin):
    environment = new_environment(python)
    environment.install(
        f"tableferry[all] @ {wheel.as_uri()}" if origin == "wheel" else f"git+{environment.checkout.as_uri()}"
    )
    assert environment.run("python", "--version").startswith(f"Python {python}.")
    environment.check_main_job()

    # Large enough for the tuned reader, which is compiled on the user's machine.
    with closing(sqlite3.connect(environment.folder / "large.db")) as source:
        source.executescript("""
            CREATE TABLE t (id INTEGER PRIMARY KEY, a INTEGER, b INTEGER, c REAL, d TEXT, e TEXT);
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 600000)
            INSERT INTO t SELECT i, i, -i, i / 4.0, 'd', 'e' || i FROM n;
        """)
    assert '"rows": 600000' in environment.run("tableferry", "copy", "large.db", "out", "--json")
    assert list(environment.folder.glob("cache/tableferry/*"))


def test_the_suites_pass_on_the_oldest_dependencies(new_environment):
    environment = new_environment(PYTHONS[0])
    project = environment.checkout / "pyproject.toml"
    environment.install("--resolution", "lowest-direct", "--editable", f"{environment.checkout}[all]")
    environment.install("--group", f"{project}:dev")

    extras = [lines for extra, lines in PROJECT["optional-dependencies"].items() if extra != "airflow"]
    needed = [Requirement(line) for lines in (PROJECT["dependencies"], *extras) for line in lines]
    floors = {each.name: Version(next(iter(each.specifier)).version) for each in needed if each.name != "tableferry"}
    script = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    assert (
        dict(zip(floors, map(Version, environment.run("python", "-c", script, *floors).split()), strict=True)) == floors
    )

    options = ("-q", "-m", "not slow", "--deselect", NEEDS_NEWER, "--basetemp", environment.folder / "tests")
    environment.run("pytest", *options, *SUITES, cwd=environment.checkout)
