"""The stock SqlToS3Operator's pandas and polars options, as what they ask of the files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tableferry.airflow.s3.marks import Dialect
from tableferry.errors import UsageError

_ANY = object()
_GZIP = (None, "infer", "gzip")
# For each option, the values that have an equivalent.
_WRITE_OPTIONS: dict[str, dict[str, Any]] = {
    "csv": {
        "columns": _ANY,
        "compression": _GZIP,
        "doublequote": (True,),
        "encoding": (None, "utf-8", "utf8", "UTF-8"),
        "header": (True, False),
        "index": (False, None),
        "lineterminator": (None, "\n"),
        "na_rep": _ANY,
        "quotechar": ('"',),
        "sep": (",", "\t", "|", ";"),
    },
    "json": {
        "compression": _GZIP,
        "date_format": ("iso",),
        "force_ascii": (False,),
        "index": (False, None),
        "lines": (True, False),
        "orient": ("columns", "records"),
    },
    "parquet": {
        "compression": (None, "snappy", "gzip", "zstd", "brotli", "lz4"),
        "engine": ("auto", "pyarrow"),
        "index": (False, None),
    },
}
_POLARS_NAMES = {"include_header": "header", "separator": "sep", "null_value": "na_rep"}
# These ask for what is always so here: that no value passes through a float.
_READ_OPTIONS = {"coerce_float": (False,), "dtype_backend": ("pyarrow", "numpy_nullable")}
_GROUP_OPTIONS = {"by": _ANY, "dropna": (True, False), "observed": (True, False), "sort": (True, False)}


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    null_is_chosen: bool  # by the user, so that no other marker may take its place
    columns: tuple[str, ...]
    codec: str | None  # Parquet's
    json_shape: str  # "columns", "records" or "lines"
    rows_a_file: int
    first_label: str  # of a file of that many rows
    group_by: tuple[str, ...]
    drops_null_groups: bool


def make_layout(
    file_format: str,
    *,
    df_type: str,
    read_kwargs: Mapping[str, Any],
    df_kwargs: Mapping[str, Any],
    groupby_kwargs: Mapping[str, Any],
    max_rows_per_file: int,
    page_size: int,
) -> Layout:
    form: Any = file_format.lower()
    if form not in _WRITE_OPTIONS:
        raise UsageError(f"file_format must be csv, json or parquet, not {file_format!r}.")
    if df_type not in ("pandas", "polars"):
        raise UsageError(f"df_type must be pandas or polars, not {df_type!r}.")
    if sum(map(bool, (max_rows_per_file, page_size, groupby_kwargs))) > 1 or min(max_rows_per_file, page_size) < 0:
        raise UsageError("Give only one of max_rows_per_file, page_size and groupby_kwargs, and no negative size.")
    given = {_POLARS_NAMES.get(name, name) if df_type == "polars" else name: v for name, v in df_kwargs.items()}
    _require_equivalents("df_kwargs", given, _WRITE_OPTIONS[form])
    _require_equivalents("read_kwargs", read_kwargs, _READ_OPTIONS)
    _require_equivalents("groupby_kwargs", groupby_kwargs, _GROUP_OPTIONS)
    null = given.get("na_rep", r"\N")
    if not isinstance(null, str) or not re.fullmatch(r"[\w\\<>#/@-]{0,18}", null, re.ASCII):
        raise UsageError(r"df_kwargs: na_rep must be at most 18 letters, digits or signs among \ < > # / @ - _.")
    if re.fullmatch(r"[-\da-f]+|true|false|-?inf|nan", null):
        raise UsageError(f"df_kwargs: na_rep={null!r} is how a value is written too. Choose another, such as 'NULL'.")
    orient = given.get("orient", "records" if df_type == "polars" else "columns")
    if given.get("lines") and orient != "records":
        raise UsageError("df_kwargs: lines=True needs orient='records'.")
    is_gzip = form != "parquet" and given.get("compression") == "gzip"
    return Layout(
        Dialect(
            format=form,
            gzip=is_gzip,
            header=bool(given.get("header", True)),
            delimiter=given.get("sep", ","),
            null=null,
        ),
        null_is_chosen="na_rep" in given,
        columns=_names("df_kwargs: columns", given["columns"]) if given.get("columns") is not None else (),
        codec=given.get("compression", "snappy"),
        json_shape="lines" if given.get("lines") else orient,
        rows_a_file=max_rows_per_file or page_size,
        first_label="0" if page_size else "",
        group_by=_names("groupby_kwargs: by", groupby_kwargs.get("by")) if groupby_kwargs else (),
        drops_null_groups=bool(groupby_kwargs.get("dropna")),
    )


def _require_equivalents(argument: str, given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if name not in known:
            raise UsageError(
                f"{argument}: {name} has no equivalent here, since no data frame is built. Remove it, or do its work "
                f"in the query. These are supported: {', '.join(known)}."
            )
        if known[name] is not _ANY and value not in known[name]:
            choices = " or ".join(map(repr, known[name]))
            raise UsageError(f"{argument}: {name}={value!r} has no equivalent here. Use {choices}, or remove it.")


def _names(option: str, given: object) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{option} must be a column's name or a list of them. Compute anything else in the query.")
    return names
