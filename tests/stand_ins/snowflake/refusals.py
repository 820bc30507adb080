"""Snowflake's errors, with its own codes."""

from snowflake.connector.errors import ProgrammingError


def refusal(code, state, message):
    return ProgrammingError(msg=message, errno=code, sqlstate=state)


def compilation(message, code=1003, state="42000"):
    return refusal(code, state, f"SQL compilation error:\n{message}")


def missing(kind, *name):
    state = "42S02" if kind == "Table" else "02000"
    return compilation(f"{kind} '{'.'.join(name)}' does not exist or not authorized.", 2003, state)


def exists(name):
    return compilation(f"Object '{name}' already exists.", 2002, "42710")


def cancelled():
    return refusal(604, "57014", "SQL execution canceled")
