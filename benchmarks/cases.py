"""What is measured. A case is data; runner.py carries it out."""

from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from typing import Literal

from benchmarks import tools
from benchmarks.tools import CONNECTORX, DLT, Tool


@dataclass(frozen=True)
class Case:
    group: str
    source: str
    target: str
    peer: Tool | None
    goal: float | None = None  # the peer's time over ours that we aim for
    variant: str = ""
    shape: str = "lineitem"
    growth: float = 1  # times the rows
    ours: Tool = tools.COMMAND
    options: dict = field(default_factory=dict)
    # What a timed run finds: no table, the table from an earlier run, or that with 1% of the source's rows updated and
    # their cursor moved. "idle" and "edited" read the source of edits.py, with no change since that run and with one.
    start: Literal["empty", "loaded", "changed", "idle", "edited"] = "empty"
    has_new_home: bool = False  # as in a fresh container
    delay: int | None = None  # milliseconds of round trip to each server; 0 only counts the trips
    commits_a_second: int = 0  # of a writer that runs on the MySQL source meanwhile
    cores: int = 0  # 0 is all
    upload_goal: float | None = None  # the most that we aim to upload, as a share of the peer's bytes
    statements_goal: int | None = None  # the most statements that we aim to send to a warehouse
    workload: str = ""  # of logs/workloads.py, in place of a shape. It makes this a case of `--log`
    limits: dict = field(default_factory=dict)  # the most that we aim for, by the name of a measure

    @property
    def name(self):
        shape = "" if self.shape in ("lineitem", "changing") else self.shape.replace("_", "-")
        return "-".join(filter(None, [self.source, self.target, shape, self.variant]))


SOURCES = ["mysql", "sqlite", "postgres"]
QUERY = {
    "query": "SELECT id, l_orderkey, l_extendedprice, l_shipdate, l_comment FROM lineitem WHERE l_quantity > 10",
    "name": "large_items",
}
BY_MONTH = {"partition_by": "month(l_shipdate)"}
MERGE = {"mode": "merge"}
MIRROR = {"mode": "mirror"}
HISTORY = {"mode": "history"}
CURSOR = MERGE | {"cursor": "updated_at"}
TRUSTED_CURSOR = CURSOR | {"trust_cursor": True}
HEADLINE_MIRRORS = [
    "mysql-duckdb-mirror",
    "mysql-duckdb-mirror-dlt",
    "mysql-duckdb-history-dlt",
    "mysql-postgres-mirror",
]


def _paths():
    for source in SOURCES:
        yield Case("headline", source, "duckdb", DLT, 2.5)
    for source in SOURCES:
        yield Case("headline", source, "parquet", CONNECTORX, 2)
    for source in SOURCES:
        yield Case("paths" if source == "postgres" else "headline", source, "postgres", DLT, 2.5)
    for source in SOURCES:
        yield Case("paths", source, "postgres", DLT, 2.5, "replace", start="loaded")
        yield Case("paths", source, "csv", CONNECTORX)
        yield Case("paths", source, "s3", CONNECTORX)
        yield Case("paths", source, "parquet", CONNECTORX, 1.5, "query", options=QUERY)
    for rate in [50, 2000]:  # one leaves pauses in which to share a snapshot, and the other hardly any
        yield Case("paths", "mysql", "parquet", CONNECTORX, 1.5, f"writer-{rate}", commits_a_second=rate)
    yield Case("paths", "parquet", "duckdb", tools.DUCKDB)
    # At the default scale, this is a file of 1 GB.
    yield Case("paths", "csv", "duckdb", tools.DUCKDB, 1 / 1.3, growth=2.6)
    yield Case("paths", "csv", "duckdb", tools.DLT_CSV, 2, "dlt", growth=2.6)


def _partitions():
    for source in SOURCES:
        yield Case("partitions", source, "parquet", tools.PLAIN_COPY, 1 / 1.3, "partitioned", options=BY_MONTH)
    by_day = {"partition_by": "day(l_shipdate)"}
    yield Case("partitions", "sqlite", "parquet", tools.PLAIN_COPY, variant="partitioned-by-day", options=by_day)


def _iceberg():
    for source in SOURCES:
        yield Case("iceberg", source, "iceberg", DLT, 2.5)
        yield Case("iceberg", source, "iceberg", tools.PARQUET_COPY, 1 / 1.2, "against-parquet")
    yield Case("iceberg", "mysql", "iceberg", tools.PLAIN_COPY, 1 / 1.3, "partitioned", options=BY_MONTH)
    yield Case("iceberg", "mysql", "iceberg", tools.PLAIN_COPY, variant="mirror", options=MIRROR, start="edited")
    yield Case("growth", "sqlite", "iceberg", None, variant="partitioned-10x", growth=10, options=BY_MONTH)


def _stand_ins():
    """Smaller, since a stand-in is slow. Only the client's cost and the round trips mean anything."""
    yield Case("stand-ins", "oracle", "parquet", tools.ORACLEDB, growth=0.002, options={"tables": ["lineitem"]})
    for target in ["snowflake", "redshift"]:
        yield Case("stand-ins", "sqlite", target, tools.PARQUET_COPY, growth=0.2, delay=0)


def _features():
    for source in SOURCES:
        changed = {"shape": "changing", "start": "changed"}
        yield Case("features", source, "duckdb", tools.PLAIN_COPY, 2, "cursor", options=CURSOR, **changed)
        yield Case("features", source, "duckdb", DLT, 2, "trusted-cursor", options=TRUSTED_CURSOR, **changed)
        yield Case("features", source, "duckdb", tools.PLAIN_COPY, 1 / 3, "verify", ours=tools.VERIFY, start="loaded")
    yield Case("features", "mysql", "duckdb", tools.PLAIN_COPY, 0.9, "merge", options=MERGE, start="loaded")
    edited = {"options": MERGE | {"deletes": "delete"}, "start": "edited"}
    for target in ["duckdb", "postgres"]:
        yield Case("features", "mysql", target, tools.PLAIN_COPY, 0.9, "merge-edited", **edited)
    yield Case("features", "mysql", "duckdb", tools.PLAIN_COPY, 0.7, "mask", options={"mask": {"l_comment": "hash"}})


def _mirrors_and_histories():
    """The cases of one path and mode come together, so that each takes over the loaded target of the one before."""
    for source in SOURCES:
        for target, goal in [("duckdb", 1), ("postgres", 1.5)]:
            for options, rival in [(MIRROR, tools.DLT_MERGE), (HISTORY, tools.DLT_SCD2)]:
                mode = options["mode"]
                for group, peer, times, variant, start in [
                    (mode, tools.PLAIN_COPY, goal, f"{mode}-idle", "idle"),
                    (mode, tools.PLAIN_COPY, goal, mode, "edited"),
                    ("against-dlt", rival, 3, f"{mode}-dlt", "edited"),
                ]:
                    case = Case(group, source, target, peer, times, variant, options=options, start=start)
                    yield replace(case, group="headline") if case.name in HEADLINE_MIRRORS else case


def _other_mirrors():
    for target in ["duckdb", "postgres"]:
        yield Case("mirror", "mysql", target, tools.PLAIN_COPY, variant="mirror-first-load", options=MIRROR)
    edited = {"options": MIRROR, "start": "edited"}
    yield Case("mirror", "mysql", "duckdb", tools.PLAIN_COPY, 1, "mirror-python", ours=tools.PYTHON, **edited)
    yield Case("airflow", "mysql", "duckdb", tools.PLAIN_TASK, 1, "mirror-airflow", ours=tools.TRANSFER_TASK, **edited)
    for shape in ["no_key", "wide", "documents", "ledger", "products"]:
        for target, goal in [("duckdb", 1), ("postgres", 1.5)]:
            yield Case("mirror-shapes", "sqlite", target, tools.PLAIN_COPY, goal, "mirror", shape, **edited)
    yield Case("growth", "sqlite", "duckdb", None, variant="mirror-10x", growth=10, **edited)

    counted = {"group": "stand-ins", "source": "sqlite", "variant": "mirror", "delay": 0}
    yield Case(target="snowflake", peer=tools.PLAIN_COPY, growth=0.2, upload_goal=0.03, **counted, **edited)
    idle = counted | {"variant": "mirror-idle", "shape": "small_tables", "options": MIRROR, "start": "idle"}
    for target in ["snowflake", "redshift"]:
        yield Case(target=target, peer=None, statements_goal=20, **idle)


def _doors():
    yield Case("doors", "mysql", "duckdb", DLT, 2.5, "python", ours=tools.PYTHON)
    yield Case("doors", "mysql", "duckdb", DLT, 2.5, "job-file", ours=tools.JOB_FILE)
    # Each mode through each door, on a small and a large table of a shape that nothing was tuned on.
    doors = {"command": tools.COMMAND, "python": tools.PYTHON, "airflow": tools.TRANSFER_TASK}
    for growth in [0.01, 1]:
        for options in [MIRROR, HISTORY]:
            for door, tool in doors.items():
                variant = "-".join(filter(None, [options["mode"], door, "small" if growth < 1 else ""]))
                yield Case("doors", "sqlite", "duckdb", None, None, variant, "ledger", growth, tool, options, "edited")
    for target in ["s3", "s3-csv"]:
        yield Case("airflow", "mysql", target, tools.STOCK_OPERATOR, 12, "airflow", ours=tools.OPERATOR)


def _shapes():
    keys = ["gaps", "text_key", "no_key"]
    for shape in ["sparse", "unicode", "readings", "wide", "documents", "links", "requests", "visits", *keys]:
        for source in SOURCES:
            yield Case("shapes", source, "duckdb", DLT, 2.5, shape=shape)
            peer = tools.CONNECTORX_UNSPLIT if shape == "text_key" else CONNECTORX
            yield Case("shapes", source, "parquet", peer, 1.5, shape=shape)
    for shape in ["ledger", "products"]:
        for source in SOURCES:
            yield Case("untuned", source, "duckdb", DLT, 2.5, shape=shape)
            yield Case("untuned", source, "parquet", CONNECTORX, 1.5, shape=shape)


def _small():
    yield Case("small", "sqlite", "duckdb", DLT, 4, shape="sample")
    for source in SOURCES:
        yield Case("small", source, "duckdb", DLT, 4, shape="small_tables")
    yield Case("small", "mysql", "postgres", DLT, 4, shape="small_tables")
    for source, target in [("mysql", "duckdb"), ("postgres", "duckdb"), ("mysql", "postgres")]:
        yield Case("distance", source, target, DLT, 4, "20ms", shape="small_tables", delay=20)


def _start_up():
    yield Case("start-up", "", "", tools.BARE_PYTHON, variant="help", ours=tools.HELP)
    yield Case("start-up", "sqlite", "duckdb", DLT, 4, "first-run", shape="sample", has_new_home=True)
    for source in SOURCES:
        yield Case("start-up", source, "parquet", CONNECTORX, variant="first-run", has_new_home=True)


def _growth():
    for source in SOURCES:
        for target in ["duckdb", "parquet"]:
            yield Case("growth", source, target, None, variant="10x", growth=10)
    for target in ["duckdb", "parquet"]:  # from SQLite, where no server works on the other cores
        yield Case("growth", "sqlite", target, None, variant="one-core", cores=1)


def _change_logs():
    def case(group, source, target, workload, peer=None, goal=None, suffix="", growth=1, **limits):
        words = ["log", "" if workload == "backlog" else workload.replace("_", "-"), suffix]
        if target == "duckdb":
            limits["memory"] = 600e6
        variant = "-".join(filter(None, words))
        return Case(group, source, target, peer, goal, variant, growth=growth, workload=workload, limits=limits)

    yield case("log", "postgres", "duckdb", "backlog", tools.DEBEZIUM, 3)
    yield case("log", "postgres", "duckdb", "backlog", tools.RIVET, 3, suffix="rivet")
    yield case("log", "postgres", "postgres", "backlog", tools.SUBSCRIPTION)
    yield case("log", "mysql", "duckdb", "backlog", tools.BINLOG_DECODER, 15)
    for source in ["postgres", "mysql"]:
        yield case("log-latency", source, "postgres", "follow", lag=2)
        yield case("log-latency", source, "duckdb", "idle", wall=1)
        yield case("growth", source, "duckdb", "idle", suffix="30x", growth=30, wall=1)
        for workload in ["one_row", "wide", "many_tables", "hot_rows"]:
            yield case("log-shapes", source, "duckdb", workload)


CASES = [
    *_paths(),
    *_partitions(),
    *_iceberg(),
    *_stand_ins(),
    *_features(),
    *_mirrors_and_histories(),
    *_other_mirrors(),
    *_change_logs(),
    *_doors(),
    *_shapes(),
    *_small(),
    *_start_up(),
    *_growth(),
]


def select(patterns):
    """The cases whose name or group matches any of the globs."""
    return [case for case in CASES if any(fnmatch(case.name, p) or fnmatch(case.group, p) for p in patterns)]
