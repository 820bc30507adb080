"""The default number of workers follows the container's limits, as each version of cgroups shows them."""

import os
import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

import tableferry
from tableferry.job.options import default_workers
from tableferry.support import container

MB = 1 << 20
VERSION_1 = "4:memory:/pods/a\n2:cpu,cpuacct:/pods/a\n1:name=systemd:/\n0::/\n"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """On a machine of 16 cores and 64 GiB."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16))
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 16 * MB, "SC_PAGE_SIZE": 4096}.get)
    monkeypatch.setattr(container, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(container, "_MOUNT", tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n" if name != "membership" else text)

    return write


def version_1(group, quota, memory):
    cpu = {f"cpu/{group}cpu.cfs_quota_us": quota, f"cpu/{group}cpu.cfs_period_us": 100_000}
    return {"membership": VERSION_1, **cpu, f"memory/{group}memory.limit_in_bytes": memory}


def version_2(group, quota, memory, own="/"):
    return {"membership": f"0::{own}\n", f"{group}cpu.max": f"{quota} 100000", f"{group}memory.max": memory}


@pytest.mark.parametrize(
    ("files", "cores", "megabytes"),
    [
        ({}, 16, 65_536),
        (version_2("", "max", "max"), 16, 65_536),
        (version_2("", 50_000, 512 * MB), 1, 512),
        (version_2("pods/", 250_000, 900 * MB) | version_2("pods/a/", "max", 950 * MB, own="/pods/a"), 3, 900),
        (version_1("pods/a/", -1, 9223372036854771712), 16, 65_536),
        (version_1("pods/a/", 200_000, 700 * MB), 2, 700),
        (version_1("", 100_000, 512 * MB), 1, 512),
    ],
    ids=["none", "2 unlimited", "2 container", "2 parent", "1 unlimited", "1 host", "1 container"],
)
def test_the_tightest_limit_holds(cgroups, files, cores, megabytes):
    cgroups(files)
    assert (container.usable_cores(), container.usable_memory()) == (cores, megabytes * MB)


@pytest.mark.parametrize(
    ("quota", "megabytes", "workers"),
    [("max", 256, 1), ("max", 512, 1), ("max", 1024, 4), ("max", 8192, 8), (200_000, 8192, 2)],
)
def test_workers_fit_both_limits(cgroups, quota, megabytes, workers):
    cgroups(version_2("", quota, megabytes * MB))
    assert default_workers() == workers


@pytest.mark.parametrize(("megabytes", "is_small"), [(512, True), (1024, False)])
def test_a_small_container_gets_the_allocator_that_keeps_less(cgroups, tmp_path, request, megabytes, is_small):
    usual = pa.default_memory_pool()
    request.addfinalizer(lambda: pa.set_memory_pool(usual))
    cgroups(version_2("", "max", megabytes * MB))
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.execute("CREATE TABLE t (id INTEGER)")

    tableferry.copy(tmp_path / "shop.db", tmp_path / "out")

    assert pa.default_memory_pool().backend_name == ("system" if is_small else usual.backend_name)
