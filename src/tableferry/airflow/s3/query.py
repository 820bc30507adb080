"""A user's query, made ready to be read as a subquery, which takes no bound parameters."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from itertools import pairwise
from typing import Any, cast

from tableferry.connect.endpoint import Endpoint
from tableferry.errors import SourceError, UsageError
from tableferry.support.sql_tokens import Dialect, substitute, tokenize

_PLACEHOLDER = re.compile(r"\?\d*|(?<![\w:])[:@$]\w+")  # but not a ::cast, or Oracle's table@link
# ORDER BY, and what may follow it besides a LIMIT.
_MYSQL_CLAUSES = {("ORDER", "BY"), ("FETCH", "FIRST"), ("FETCH", "NEXT"), ("FOR", "UPDATE"), ("LOCK", "IN")}


def prepare(query: str, parameters: Any, source: Endpoint) -> str:
    query = query.rstrip("; \t\r\n")
    if source.kind == "mysql" and _ends_with_order_by(query):
        query += f"\nLIMIT {2**64 - 1}"  # without one, the server may drop a subquery's order
    if not parameters:
        return query
    if source.kind in ("sqlite", "oracle"):
        return _with_literals(query, parameters, source.kind)
    if source.kind not in ("mysql", "postgresql") or source.opener is None:
        raise UsageError("parameters work with MySQL, PostgreSQL, Oracle and SQLite. Put the values into the query.")
    return _by_the_driver(query, parameters, source)


def _ends_with_order_by(query: str) -> bool:
    if "ORDER" not in query.upper():  # which spares loading the tokenizer
        return False
    last_clause = None
    for token, following in pairwise(tokenize(query, "mysql")):
        is_count = following.kind == "number" or following.symbol == "%"  # which starts a placeholder
        is_limit = token.keyword in ("LIMIT", "OFFSET") and is_count
        if is_limit or (token.keyword, following.keyword) in _MYSQL_CLAUSES:
            last_clause = token.keyword
    return last_clause == "ORDER"


def _by_the_driver(query: str, parameters: Any, source: Endpoint) -> str:
    assert source.opener is not None
    try:
        with closing(cast(Any, source.opener())) as connection:
            cursor = connection.cursor()
            if not hasattr(cursor, "mogrify"):
                from psycopg import ClientCursor

                cursor = ClientCursor(connection)
            bound = cursor.mogrify(query, parameters)
    except Exception as error:
        raise SourceError(f"Cannot put the parameters into the query: {error}") from None
    return bound.decode() if isinstance(bound, bytes) else str(bound)


def _with_literals(query: str, parameters: Any, kind: str) -> str:
    """For the drivers that bind only in the server."""
    seen: list[str] = []
    literals = []
    for start, end in _placeholders(query, "oracle" if kind == "oracle" else "sqlite"):
        mark = query[start:end]
        takes_the_next = mark == "?" or kind == "oracle"
        if takes_the_next or mark not in seen:
            seen.append(mark)
        key: str | int
        if isinstance(parameters, Mapping):
            key = mark[1:]
        elif mark.startswith("?") and mark[1:].isdigit():
            key = int(mark[1:]) - 1
        elif takes_the_next:
            key = len(seen) - 1
        else:
            key = seen.index(mark)
        try:
            literals.append((start, end, _literal(parameters[key], kind)))
        except LookupError:
            raise UsageError(f"parameters has no value for the query's {mark}.") from None
    return substitute(query, literals)


def _placeholders(query: str, dialect: Dialect) -> Iterator[tuple[int, int]]:
    """The start and end of each ?, ?1, :name, @name and $name."""
    for token in tokenize(query, dialect):
        if token.kind in ("symbol", "word") and (mark := _PLACEHOLDER.match(query, token.start)):
            yield mark.span()


def _literal(value: object, kind: str) -> str:
    match value:
        case None:
            return "NULL"
        case int() | float() | Decimal() if math.isfinite(value):
            return f"({value + 0})" if isinstance(value, bool) else f"({value})"  # lest a minus start a comment
        case str() if "\0" not in value:
            return "'" + value.replace("'", "''") + "'"
        case bytes():
            return f"X'{value.hex()}'" if kind == "sqlite" else f"HEXTORAW('{value.hex()}')"
        case datetime():
            return f"TIMESTAMP '{value.isoformat(' ')}'" if kind == "oracle" else f"'{value.isoformat(' ')}'"
        case date():
            return f"DATE '{value.isoformat()}'" if kind == "oracle" else f"'{value.isoformat()}'"
    raise UsageError(f"parameters holds a {type(value).__name__} that cannot be written as SQL. Pass it as text.")
