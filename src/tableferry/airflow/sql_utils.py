"""The two statements that DAGs written for airflow-oracle-snowflake-plugin build from their `CONFIG`.

Names and types are SQL and go in as they are, so a name that needs quotes must carry them.
"""

from collections.abc import Sequence

ColumnsDefinition = Sequence[Sequence[str]]  # (name, type) pairs


def get_create_statement(table_name: str, columns_definition: ColumnsDefinition) -> str:
    columns = ", ".join(f"{name} {declared}" for name, declared in columns_definition)
    return f"CREATE TABLE IF NOT EXISTS {table_name} ({columns})"


def get_select_statement(
    table_name: str, schema_name: str, columns_definition: ColumnsDefinition, sql_server_syntax: bool = False
) -> str:
    def spelled(name: str) -> str:
        return f"[{name.replace(']', ']]')}]" if sql_server_syntax else name

    columns = ", ".join(spelled(name) for name, _ in columns_definition)
    return f"SELECT {columns} FROM {spelled(schema_name)}.{spelled(table_name)}"
