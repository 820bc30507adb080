"""A statement as a tree: a list of tokens, in which each pair of parentheses is a nested list."""

import re
from typing import NamedTuple

from tests.stand_ins.redshift.errors import Refusal

TOKEN = re.compile(
    r"""(?P<blank>\s+|--[^\n]*|/\*.*?\*/)
    | (?P<string>'(?:[^'\\]|\\.|'')*')
    | (?P<name>"(?:[^"]|"")+")
    | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|\$\d+)
    | (?P<word>[^\W\d][\w$]*)
    | (?P<sign>::|\|\||<>|!=|<=|>=|!~|->|[^'"])""",
    re.VERBOSE | re.DOTALL,
)
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}


class Token(NamedTuple):
    kind: str  # a group of TOKEN, or "sql" for finished PostgreSQL text
    text: str

    @property
    def value(self):
        """The text without its quotes and escapes."""
        if self.kind == "name":
            return self.text[1:-1].replace('""', '"')
        if self.kind == "string":
            return re.sub(r"(?s)''|\\([0-7]{1,3}|.)", _unescape, self.text[1:-1])
        return self.text


def _unescape(match):
    if match[1] is None:
        return "'"
    return chr(int(match[1], 8)) if match[1][0] in "01234567" else ESCAPES.get(match[1], match[1])


def parse(statement):
    open_lists, position = [[]], 0
    while position < len(statement):
        if not (match := TOKEN.match(statement, position)):
            raise Refusal(f'unterminated quoted string at or near "{statement[position:]}"', "42601")
        position = match.end()
        if match[0] == "(":
            open_lists.append([])
        elif match[0] == ")":
            if len(open_lists) == 1:
                raise Refusal('syntax error at or near ")"', "42601")
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        elif match.lastgroup != "blank":
            open_lists[-1].append(Token(match.lastgroup, match[0]))
    if len(open_lists) > 1:
        raise Refusal("syntax error at end of input", "42601")
    items = open_lists[0]
    return items[:-1] if words(items)[-1:] == [";"] else items


def word(item):
    """What patterns see of an item: keywords in upper case, and a mark in place of anything that a user wrote."""
    if isinstance(item, list):
        return "(,)" if Token("sign", ",") in item else "()"
    return {"string": "''", "name": '""', "sql": "?"}.get(item.kind) or item.text.upper()


def words(items):
    return [word(item) for item in items]


def shape(items):
    return " ".join(words(items))


def is_identifier(item):
    return isinstance(item, Token) and item.kind in ("word", "name")


def levels(items):
    """The statement and every list within it."""
    yield items
    for item in items:
        if isinstance(item, list):
            yield from levels(item)


def split(items, separator=","):
    parts = [[]]
    for item in items:
        if word(item) == separator:
            parts.append([])
        else:
            parts[-1].append(item)
    return parts


def name_end(items, start):
    """The position after the dotted name that begins at `start`."""
    end = start + 1
    while words(items[end : end + 1]) == ["."]:
        end += 2
    return end


def sql(text):
    return Token("sql", text)
