"""Runs a case: the two sides in turn, each as a whole process, and each result checked."""

import shutil
import statistics
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import duckdb

from benchmarks import tools
from benchmarks.checks import difference
from benchmarks.datasets import ChangingDataset, Dataset, SQLiteFile
from benchmarks.distance import Distance
from benchmarks.environment import BENCH, BenchmarkError
from benchmarks.measure import measure, server_cpu
from benchmarks.targets import TARGETS
from benchmarks.warehouses import WAREHOUSES


def run_case(case, scale, runs, sample=None):
    """Medians for each side. A failure or a wrong result of tableferry's raises; a peer's is part of the result."""
    dataset = _dataset(case, scale * case.growth, sample)
    source = dataset.url(case.source) if case.source else ""
    with ExitStack() as stack:
        sides = {"ours": stack.enter_context(Side(case, case.ours, dataset, source))}
        if case.peer:
            sides["peer"] = stack.enter_context(Side(case, case.peer, dataset, source))
        for side in sides.values():
            side.prepare()
        for _ in range(runs):
            if case.start == "changed":
                dataset.change()
            for side in sides.values():
                side.run()
        return {role: side.summary() for role, side in sides.items()}


def _dataset(case, scale, sample):
    if case.shape == "sample":
        return SQLiteFile(sample) if sample else SQLiteFile.demo_shop()
    return ChangingDataset(scale, case.source) if case.shape == "changing" else Dataset(case.shape, scale)


class Side:
    def __init__(self, case, tool, dataset, source):
        self._case, self._tool, self._dataset = case, tool, dataset
        plain = tool is tools.PLAIN_COPY
        self._options = {} if plain else case.options
        self._keeps_target = case.start != "empty" and not plain
        self._source = source
        self._target = None
        self._costs, self._notes = [], {}

    def __enter__(self):
        BENCH.mkdir(exist_ok=True)
        self._root = Path(tempfile.mkdtemp(dir=BENCH, prefix="run-"))
        self._folder = self._root / "work"
        return self

    def __exit__(self, *_):
        if self._target:
            self._target.remove()
        shutil.rmtree(self._root)

    def prepare(self):
        """An untimed run: it loads the target that the case starts from, and warms the source's cache and ours."""
        if self._keeps_target or self._tool.is_ours:
            with self._noting_peer_failure():
                self._empty_target()
                self._launch(tools.COMMAND if self._tool is tools.VERIFY else self._tool)

    def run(self):
        if "failure" in self._notes:
            return
        with self._noting_peer_failure():
            if not self._keeps_target:
                self._empty_target()
            cost = self._launch(self._tool)
            if self._target:
                cost |= {"size": self._target.size(), "rows": self._check()}
            self._costs.append(cost)

    def summary(self):
        measures = self._costs[0] if self._costs else ()
        medians = {name: statistics.median(cost[name] for cost in self._costs) for name in measures}
        return {"tool": self._tool.label, **medians, "walls": [cost["wall"] for cost in self._costs], **self._notes}

    @contextmanager
    def _noting_peer_failure(self):
        try:
            yield
        except BenchmarkError as error:
            if self._tool.is_ours:
                raise
            self._notes["failure"] = str(error)

    def _empty_target(self):
        if self._target:
            self._target.remove()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        kind = self._tool.target or self._case.target
        self._target = (TARGETS | WAREHOUSES)[kind](self._folder) if kind else None

    def _launch(self, tool):
        case, target = self._case, self._target
        self._folder.mkdir(exist_ok=True)
        options = dict(target.options if target else ()) | self._options
        servers = {case.source, target and target.service} & {"mysql", "postgres"}
        distance = Distance(case.delay or 0)
        with ExitStack() as proxies:
            urls = [self._source, target.url if target else ""]
            if case.delay is not None:
                urls = [proxies.enter_context(distance.to(url)) if "@" in url else url for url in urls]
            command = tool.command(tools.Job(*urls, self._dataset.table_names, options, self._folder))
            before = server_cpu(servers)
            cost = measure(command, self._folder, self._variables(), case.cores)
        if (own_account := self._folder / "seconds").exists():  # an Airflow task's, without Airflow's start-up
            cost["wall"] = float(own_account.read_text())
        cost["server_cpu"] = server_cpu(servers) - before
        return cost if case.delay is None else cost | {"round_trips": distance.round_trips}

    def _variables(self):
        home = {"warm": BENCH, "cold": self._folder, "read-only": self._root}[self._case.home] / "home"
        temporary = {}
        if self._case.home == "read-only" and self._tool.is_ours:
            home.touch()  # nothing can be made below a file, not even by root
            (self._root / "tmp").mkdir(exist_ok=True)
            temporary = {"TMPDIR": str(self._root / "tmp")}
        else:
            home.mkdir(exist_ok=True)
        return {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache"), "TABLEFERRY_MASK_KEY": "b" * 32} | temporary

    def _check(self):
        """Compare every table with the truth, and return the number of rows."""
        rows = 0
        with duckdb.connect() as duck:
            duck.execute("SET TimeZone = 'UTC'")
            truths = {name: self._dataset.truth(duck, name) for name in self._dataset.table_names}
            if "query" in self._options:
                [(name, table)] = truths.items()
                table.to_view(name)
                truths = {self._options["name"]: duck.sql(self._options["query"])}
            for name, truth in truths.items():
                rows += truth.aggregate("count(*)").fetchall()[0][0]
                try:
                    fault = difference(truth, self._target.read(duck, name), self._options.get("mask", ()))
                except (duckdb.Error, KeyError) as error:
                    fault = f"a table that cannot be read back ({str(error).splitlines()[0]})"
                if fault and self._tool.is_ours:
                    raise BenchmarkError(f"{name} has {fault}")
                if fault:
                    self._notes["difference"] = f"{name} has {fault}"
        return rows
