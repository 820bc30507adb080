"""Oracle's SQL that seerdb does not translate, turned into SQL that it does."""

import re

from seerdb.server.backends.postgres import _ORACLE_RESERVED_WORDS

LITERAL_OR_NAME = re.compile(r"""'(?:[^']|'')*'|"[^"]*\"""")
PLAIN_NAME = re.compile(r"[A-Z][A-Z0-9_]*")
# Names in Oracle, and keywords in PostgreSQL.
KEYWORDS = {"ARRAY", "BINARY", "BOTH", "CASE", "END", "FULL", "LEFT", "LIMIT", "OFFSET", "ONLY", "RIGHT", "WINDOW"}

REWRITES = [
    (r"\b(all_objects|all_tables|all_tab_cols)\b", r"oracle.mended_\1"),
    (r"\bTO_CHAR\(((?:[^(),]|\((?:[^()]|\([^()]*\))*\))+),\s*'TM9'\)", r"oracle.shortest_text(\1)"),
    (r"\bXMLSERIALIZE\(CONTENT (\S+) AS CLOB\)", r"TO_CLOB(oracle.xml_text(\1))"),
    (r"\bSAMPLE BLOCK \(", "TABLESAMPLE SYSTEM ("),
    (r"\bTO_CHAR\(([^(),]+), 'SYYYY-MM-DD HH24:MI:SS\.FF(\d)'\)", r"oracle.signed_text(\1, \2)"),
]


def translate(sql):
    for pattern, replacement in REWRITES:
        sql = re.sub(pattern, replacement, sql, flags=re.IGNORECASE)
    return LITERAL_OR_NAME.sub(_unquote, sql)


def _unquote(match):
    """To Oracle "ID" and id are one name. seerdb stores id in lower case, and would look for "ID" as it is."""
    name = match[0][1:-1]
    plain = match[0][0] == '"' and PLAIN_NAME.fullmatch(name)
    return name if plain and name not in _ORACLE_RESERVED_WORDS and name not in KEYWORDS else match[0]
