"""Results as Snowflake sends them: Arrow for queries, JSON for everything else."""

from base64 import b64encode

import pyarrow as pa
import pyarrow.compute as pc
from fakesnow.arrow import to_ipc

from tests.stand_ins.snowflake.catalog import LENGTHS, Type, decode

WIRE_NAMES = {"NUMBER": "fixed", "FLOAT": "real"}


def listing(names, rows):
    rows = [list(row) for row in rows]
    counted = [any(type(row[index]) is int for row in rows) for index in range(len(names))]
    types = [Type.of_result("BIGINT" if count else "VARCHAR") for count in counted]
    return {
        "queryResultFormat": "json",
        "rowtype": [_describe(name, type_) for name, type_ in zip(names, types, strict=True)],
        "rowset": [[None if value is None else str(value) for value in row] for row in rows],
        "total": len(rows),
        "returned": len(rows),
    }


def status(text="Statement executed successfully."):
    return listing(["status"], [[text]])


def of_query(relation):
    columns = [(decode(name), Type.of_result(str(stored))) for name, stored, *_ in relation.description]
    table = relation.to_arrow_table()
    rowtype = [_describe(*column) for column in columns]
    arrays = [_encode(array.combine_chunks(), type_) for array, (_, type_) in zip(table.columns, columns, strict=True)]
    schema = pa.schema(_field(column, array) for column, array in zip(rowtype, arrays, strict=True))
    encoded = b64encode(to_ipc(pa.Table.from_arrays(arrays, schema=schema))).decode() if len(table) else ""
    return {"queryResultFormat": "arrow", "rowtype": rowtype, "rowsetBase64": encoded, "total": len(table)}


def _describe(name, type_):
    length = type_.size if type_.kind in LENGTHS else None
    precision, scale = (type_.size, type_.scale) if type_.kind == "NUMBER" else (0, type_.second_digits)
    return {
        "name": name,
        "type": WIRE_NAMES.get(type_.kind, type_.kind.lower()),
        "nullable": True,
        "length": length,
        "byteLength": length,
        "precision": None if scale is None else precision,
        "scale": scale,
    }


def _field(column, array):
    sizes = {"precision": column["precision"] or 38, "scale": column["scale"] or 0, "charLength": column["length"] or 0}
    metadata = {"logicalType": column["type"].upper(), **{key: str(size) for key, size in sizes.items()}}
    return pa.field(column["name"], array.type, metadata=metadata)


def _encode(array, type_):
    if type_.kind == "NUMBER":
        return _narrowest(array.cast(pa.decimal128(38, type_.scale)))
    if type_.kind.startswith("TIMESTAMP") and type_.size == 9:
        nanoseconds = array.cast(pa.int64())
        fraction = pc.subtract(
            nanoseconds, pc.floor_temporal(nanoseconds.cast("timestamp[ns]"), 1, "second").cast("i8")
        )
        seconds = pc.divide(pc.subtract(nanoseconds, fraction), 10**9)
        parts = [seconds.fill_null(0), fraction.cast(pa.int32()).fill_null(0)]
        return pa.StructArray.from_arrays(parts, ["epoch", "fraction"], mask=array.is_null())
    if type_.kind.startswith("TIME"):
        return array.cast(pa.int64())
    return array.cast(pa.string()) if type_.kind in ("TEXT", "VARIANT") else array


def _narrowest(decimals):
    """A number travels without its point, in the smallest integer that holds every value of the chunk."""
    digits = decimals.view(pa.decimal128(38, 0))
    largest = max(abs(int(bound or 0)) for bound in pc.min_max(digits).as_py().values())
    bits = next((bits for bits in (8, 16, 32, 64) if largest < 2 ** (bits - 1)), None)
    return digits.cast(f"int{bits}") if bits else decimals
