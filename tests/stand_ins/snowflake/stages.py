"""Internal stages, PUT, and COPY from Parquet. The files lie in fakesnow's bucket."""

import hashlib
import re
import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote as url_quote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fakesnow.dialect import parse_one
from fakesnow.transforms.stage import LOCAL_BUCKET_PATH
from sqlglot import exp

from tests.stand_ins.snowflake import changes, results
from tests.stand_ins.snowflake.catalog import quote
from tests.stand_ins.snowflake.refusals import compilation, exists, missing, refusal
from tests.stand_ins.snowflake.translation import to_duckdb

NAME = r'(?:"(?:[^"]|"")*"|[\w$]+)'
LOCATION = re.compile(rf"@({NAME}(?:\.{NAME}){{0,2}})(?:/(.*))?")
COPY_OPTIONS = {"FILES", "FILE_FORMAT", "FORCE", "PURGE", "ON_ERROR", "MATCH_BY_COLUMN_NAME"}
FORMAT_DEFAULTS = {
    "TYPE": "CSV",
    "COMPRESSION": "AUTO",
    "BINARY_AS_TEXT": True,
    "USE_LOGICAL_TYPE": False,
    "USE_VECTORIZED_SCANNER": False,
    "TRIM_SPACE": False,
    "REPLACE_INVALID_CHARACTERS": False,
    "NULL_IF": ["\\N"],
}
TRANSFORMS = (exp.Cast, exp.JSONExtract, exp.ParseJSON, exp.ToBinary, exp.If, exp.Case, exp.Nullif, exp.Coalesce)
LOADED = ["file", "status", "rows_parsed", "rows_loaded", "error_limit", "errors_seen", "first_error"]


@dataclass
class Stage:
    path: tuple[str, str, str]
    temporary: bool
    folder: Path = field(default_factory=lambda: Path(LOCAL_BUCKET_PATH, uuid.uuid4().hex))

    def files(self, prefix):
        names = (str(file.relative_to(self.folder)) for file in self.folder.rglob("*") if file.is_file())
        return sorted(name for name in names if name.startswith(prefix))

    def shown(self, name):
        return f"{self.path[2].lower()}/{name}"

    def empty(self):
        shutil.rmtree(self.folder, ignore_errors=True)


def create(session, statement):
    stage = Stage(session.path(statement.this), temporary=bool(statement.find(exp.TemporaryProperty)))
    session.existing_schema(stage.path[:2])
    home = session.stages if stage.temporary else session.account.stages
    if stage.path not in home or statement.args.get("replace"):
        home[stage.path] = stage
    elif not statement.args.get("exists"):
        raise exists(stage.path[2])
    return results.status(f"Stage area {stage.path[2]} successfully created.")


def locate(session, written):
    """The stage and the path within it, from `@name/path`, which needs quotes if it holds a space."""
    text = parse_one(written).name if written.startswith("'") else written
    if not (found := LOCATION.fullmatch(text)) or (text == written and " " in text):
        raise compilation(f"syntax error: unexpected '{written}'.")
    path = session.path(session.name(found[1]))
    if not (stage := session.stages.get(path) or session.account.stages.get(path)):
        raise missing("Stage", *path)
    return stage, found[2] or ""


def put(session, statement):
    """Tell the connector where to upload. Google's signed URLs are the one way that it will use plain HTTP."""
    stage, folder = locate(session, statement.args["target"].name)
    options = _options(statement.args.get("properties") or [])
    source = statement.name.removeprefix("file://")
    file = stage.folder / folder / Path(source).name
    url = f"{session.origin}/fs_bucket/{url_quote(str(file.relative_to(LOCAL_BUCKET_PATH)))}"
    url += "?X-Goog-SignedHeaders=host;x-goog-if-generation-match;x-goog-meta-sfc-digest"
    return {
        "command": "UPLOAD",
        "src_locations": [source],
        "parallel": int(options.get("PARALLEL", 4)),
        "autoCompress": options.get("AUTO_COMPRESS", True),
        "sourceCompression": options.get("SOURCE_COMPRESSION", "auto_detect").lower(),
        "overwrite": options.get("OVERWRITE", False),
        "stageInfo": {
            "locationType": "GCS",
            "location": "stage/",
            "region": "",
            "creds": {},
            "presignedUrl": url,
            # Should the connector lose that URL, it turns to this, and otherwise to Google.
            "endPoint": session.origin.partition("://")[2],
        },
    }


def list_files(session, location):
    stage, prefix = locate(session, location)
    rows = [(stage.shown(name), (stage.folder / name).stat().st_size) for name in stage.files(prefix)]
    return results.listing(["name", "size"], rows)


def remove_files(session, location):
    stage, prefix = locate(session, location)
    names = stage.files(prefix)
    for name in names:
        (stage.folder / name).unlink()
    return results.listing(["name", "result"], [(stage.shown(name), "removed") for name in names])


def copy(session, statement):
    table, columns = changes.destination(session, statement.this)
    options = _options(statement.args.get("params") or [])
    file_format = FORMAT_DEFAULTS | options.get("FILE_FORMAT", {})
    if unknown := (options.keys() - COPY_OPTIONS) | (file_format.keys() - FORMAT_DEFAULTS.keys()):
        raise compilation(f"invalid parameter '{unknown.pop()}'", 1008, "22023")
    select = _transform(statement.args["files"][0], options, file_format)
    source = select.args["from_"].this.this
    stage, prefix = locate(session, source.sql("snowflake"))
    select.set("from_", None)

    session.start_change(table, lock=False)
    report, loaded = [], {}
    for name in _chosen_files(stage, prefix, options):
        file = stage.folder / name
        identity = (stage.path, name, hashlib.md5(file.read_bytes()).digest())
        if identity not in table.loaded_files or options.get("FORCE"):
            count = _load(session, table, columns, select, _read(file, file_format))
            report.append((stage.shown(name), "LOADED", count, count, 1, 0, None))
            loaded[identity] = file
        elif "FILES" in options:
            report.append((stage.shown(name), "LOAD_SKIPPED", 0, 0, None, 1, "File was loaded before."))
    table.loaded_files |= loaded.keys()
    if options.get("PURGE"):
        for file in loaded.values():
            file.unlink()
    return results.listing(LOADED, report) if report else results.status("Copy executed with 0 files processed.")


def _options(nodes):
    return {node.name.upper(): _option(node) for node in nodes}


def _option(node):
    if node.expressions:
        return _options(node.expressions)
    value = node.args.get("value") or node.expression
    if isinstance(value, exp.Tuple | exp.Paren):
        return [literal.name for literal in value.find_all(exp.Literal)]
    return value.this if isinstance(value, exp.Boolean) else value.name.upper()


def _transform(source, options, file_format):
    if file_format["TYPE"] != "PARQUET" or not isinstance(source, exp.Subquery):
        raise compilation("This stand-in loads only Parquet, through a SELECT.", 2019, "0A000")
    if "MATCH_BY_COLUMN_NAME" in options:
        raise compilation("match_by_column_name is not supported with copy transform.", 2098, "0A000")
    select = source.this
    if any(select.args.get(clause) for clause in ("where", "joins", "limit", "order", "group")):
        raise compilation("COPY statement only supports simple SELECT from stage statements for import.", 2098, "0A000")
    for function in select.find_all(exp.Func):
        if not isinstance(function, TRANSFORMS):
            raise compilation(f"Function '{function.sql_name()}' not supported within a COPY", 2300, "0A000")
    return select


def _chosen_files(stage, prefix, options):
    if "FILES" not in options:
        return stage.files(prefix)
    if len(options["FILES"]) > 1000:
        raise compilation("FILES takes at most 1000 names.")
    names = [prefix + name for name in options["FILES"]]  # joined as they are, without a slash
    for name in names:
        if not (stage.folder / name).is_file():
            raise refusal(100112, "22000", f"Remote file '{stage.shown(name)}' was not found.")
    return names


def _read(file, file_format):
    """The file's columns as the format options make Snowflake see them."""
    table, vectorized = pq.read_table(file, use_threads=False), file_format["USE_VECTORIZED_SCANNER"]
    columns = {}
    for name, values in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_temporal(values.type) and not pa.types.is_date(values.type):
            if not (vectorized or file_format["USE_LOGICAL_TYPE"]):
                values = values.cast(pa.int64())
        elif values.type in (pa.binary(), pa.large_binary()) and file_format["BINARY_AS_TEXT"] and not vectorized:
            values = values.cast(pa.string())
        elif values.type == pa.uint64():
            values = values.cast(pa.int64())
        if values.type in (pa.string(), pa.large_string()) and file_format["NULL_IF"]:
            values = pc.if_else(pc.is_in(values, pa.array(file_format["NULL_IF"])), None, values)
        columns[name] = values
    return columns


def _load(session, table, columns, select, values):
    select = select.copy()
    for field_ in list(select.find_all(exp.JSONExtract)):
        name = field_.expression.expressions[-1].name
        column = f'"{list(values).index(name)}"' if name in values else "NULL"  # a missing field is no error
        field_.replace(exp.Var(this=column if isinstance(field_.parent, exp.Cast) else f"to_json({column})"))
    session.duck.register("STAGED_FILE", pa.table({str(index): each for index, each in enumerate(values.values())}))
    query = f"{to_duckdb(session, select)} FROM {quote('STAGED_FILE')}"
    count = session.change(changes.insertion_sql(session, table, columns, query))
    session.duck.unregister("STAGED_FILE")
    return count
