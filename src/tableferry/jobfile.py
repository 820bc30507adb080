"""Job files: YAML that holds the arguments of `copy`, with `${VARIABLES}` from the environment."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
import yaml

from tableferry import secrets
from tableferry.errors import UsageError, suggest
from tableferry.job import Options, Pick, Settings, TableOptions, make_job

FORMAT_VERSION = 1
LARGEST_FILE_BYTES = 1 << 20
DEEPEST_NESTING = 12
MOST_VALUES = 200_000  # with aliases followed

_KEYS = ("version", "source", "target", "defaults", *Options.__annotations__)
_VARIABLE = re.compile(r"\$(\$)(?=\{)|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_SECRET_VARIABLE = re.compile(r"pass|pwd|secret|token|key", re.IGNORECASE)
_LOCAL_URL = re.compile(r"((?:sqlite|duckdb)(?:\+\w+)?:///)(.*)", re.DOTALL)
_SWITCHES = {"verify", "trust_cursor", "allow_empty_source", "full_refresh"}
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keyword arguments for `copy`, `plan` or `verify`. Relative paths in the file start from its folder."""
    if "://" in os.fspath(path) or Path(path).suffix.lower() in (".db", ".sqlite", ".sqlite3", ".duckdb"):
        raise UsageError("The target is missing. Give a SOURCE and a TARGET, or one job file.")
    try:
        arguments = _arguments(_parse(Path(path)), Path(path).absolute().parent)
        make_job({name: value for name, value in arguments.items() if name not in ("source", "target")})
    except UsageError as error:
        # A job file spells an option its own way.
        message = re.sub(r"(?<![\w'-])--([a-z-]+)", lambda match: _as_key(match[1]), str(error))
        raise UsageError(f"{os.fspath(path)}: {message}") from None
    return arguments


def json_schema() -> dict[str, Any]:
    """For editors. `read` is the judge."""
    _, parts = msgspec.json.schema_components([Settings, TableOptions, Pick])
    for part in parts.values():
        for name, shape in part["properties"].items():
            shape.pop("default", None)
            if shape.get("type") == "array":
                shape["type"] = ["array", "string"]
            if name == "mask":
                shape["additionalProperties"] = {"enum": ["hash", "null", None]}
    pick = {"$ref": "#/$defs/table"}
    tables = [{"type": "array", "items": {"anyOf": [{"type": "string"}, pick]}}]
    tables += [{"type": "object", "additionalProperties": {"anyOf": [{"type": ["string", "null"]}, pick]}}]
    own = {
        "version": {"const": FORMAT_VERSION},
        "source": {"type": "string"},
        "target": {"type": "string"},
        "defaults": {"$ref": "#/$defs/defaults"},
        "tables": {"anyOf": [{"type": "string"}, *tables]},
    }
    anywhere = {name: shape for name, shape in parts["Pick"]["properties"].items() if name != "table"}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "tableferry job",
        "type": "object",
        "required": ["source", "target"],
        "additionalProperties": False,
        "properties": own | parts["Settings"]["properties"] | anywhere,
        "$defs": {"defaults": parts["TableOptions"], "table": parts["Pick"]},
    }


def _as_key(flag: str) -> str:
    return {"as": "name", "table": "tables", "type": "types"}.get(flag, flag.replace("-", "_"))


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read this job file: {error.strerror}.") from None
    if len(data) > LARGEST_FILE_BYTES:
        raise UsageError(f"a job file holds at most {LARGEST_FILE_BYTES:,} bytes. Use globs, or several files.")
    try:
        _require_shallow(data)
        return _Builder().build(yaml.compose(data, yaml.CSafeLoader), 0)
    except yaml.reader.ReaderError:
        raise UsageError("this is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        # Its own message quotes the line, which may hold a password.
        line = error.problem_mark.line if error.problem_mark else 0
        has_tab = b"\t" in b"".join(data.splitlines()[line : line + 1])
        advice = "Indent with spaces, not tabs." if has_tab else "Check its indentation, and put odd text in 'quotes'."
        raise UsageError(f"line {line + 1} is not valid YAML ({error.problem}). {advice}") from None


def _require_shallow(data: bytes) -> None:
    depth = 0
    for event in yaml.parse(data, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > DEEPEST_NESTING:
            raise UsageError(f"it is nested more than {DEEPEST_NESTING} levels deep, which no job needs.")


class _Builder:
    """Keeps every scalar as text, so that a table may be called `no` or `2024`. The job's model reads the rest."""

    def __init__(self) -> None:
        self._values = 0

    def build(self, node: yaml.Node | None, depth: int, key: str = "") -> Any:
        self._values += 1
        if self._values > MOST_VALUES or depth > DEEPEST_NESTING:
            raise UsageError(f"its aliases make more than {MOST_VALUES:,} values or {DEEPEST_NESTING} levels.")
        match node:
            case yaml.MappingNode():
                return self._mapping(node, depth, key)
            case yaml.SequenceNode():
                return [self.build(item, depth + 1, key + "[]") for item in node.value]
            case yaml.ScalarNode() if node.tag.endswith(":null") and key == "mask{}":
                return node.value.lower()
            case yaml.ScalarNode() if not node.tag.endswith(":null") or key.endswith("[]"):
                text = _substitute(node)
                return _WORDS.get(text.lower(), text) if key in _SWITCHES else text
        return None

    def _mapping(self, node: yaml.MappingNode, depth: int, key: str) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value in node.value:
            line = name_node.start_mark.line + 1
            if name_node.tag.endswith(":merge"):
                for base in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(base, yaml.MappingNode):
                        raise UsageError(f"line {line}: << takes the alias of a set of keys.")
                    inherited |= self.build(base, depth + 1, key)
                continue
            if not isinstance(name_node, yaml.ScalarNode):
                raise UsageError(f"line {line}: a key must be plain text. Put it in 'quotes'.")
            name = _substitute(name_node)
            if name in own:
                raise UsageError(f"line {line}: {name!r} is there twice. Keep one.")
            # The keys of these are users' own names, and say nothing about their values.
            own[name] = self.build(value, depth + 1, key + "{}" if key in ("mask", "types", "tables") else name)
        return inherited | own


def _substitute(node: yaml.ScalarNode) -> str:
    def value_of(match: re.Match[str]) -> str:
        dollar, name, default = match.groups()
        if dollar:
            return dollar
        value = os.environ.get(name) or default
        if value is None:
            raise UsageError(f"line {node.start_mark.line + 1}: the environment variable {name} is not set. Export it.")
        if _SECRET_VARIABLE.search(name):
            secrets.remember(value)
        # A password is itself, whatever it would mean in a URL.
        is_password = (
            re.search(r"://[^:/@]*:$", match.string[: match.start()]) and match.string[match.end() :][:1] == "@"
        )
        return "".join(f"%{byte:02X}" for byte in os.fsencode(value)) if is_password else value

    return _VARIABLE.sub(value_of, node.value)


def _arguments(document: Any, folder: Path) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise UsageError("a job file needs `source:` and `target:` at its top level.")
    if (version := document.pop("version", None)) not in (None, str(FORMAT_VERSION)):
        raise UsageError(f"version {version!r} is not known. Write `version: {FORMAT_VERSION}`, or upgrade tableferry.")
    # Keys that start with x- are the user's own, for anchors.
    arguments = {name: value for name, value in document.items() if not name.startswith("x-")}
    for name in arguments:
        if name not in _KEYS:
            raise UsageError(f"there is no key {name!r}.{suggest(name, _KEYS)}")
    defaults = arguments.pop("defaults", None) or {}
    if not isinstance(defaults, dict):
        raise UsageError("`defaults:` takes options, such as `mode: merge`.")
    if twice := defaults.keys() & arguments.keys():
        raise UsageError(f"{min(twice)!r} is both under `defaults:` and at the top level. Keep one.")
    if "tables" in arguments and arguments["tables"] is None:
        arguments["tables"] = []
    for end in ("source", "target"):
        if not isinstance(arguments.get(end), str):
            raise UsageError(f"`{end}:` needs a URL or a path.")
        arguments[end] = _from_folder(arguments[end], folder)
    return defaults | arguments


def _from_folder(location: str, folder: Path) -> str:
    if local := _LOCAL_URL.fullmatch(location):
        return local[1] + _from_folder(local[2], folder)
    return location if ":" in location else os.fspath(folder / Path(location).expanduser())
