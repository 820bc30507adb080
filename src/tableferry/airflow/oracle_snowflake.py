"""The operators of airflow-oracle-snowflake-plugin, and the SnowflakeOperator that its DAGs use."""

from typing import Any

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator

from tableferry.airflow.transfer import TransferOperator


class SnowflakeOperator(SQLExecuteQueryOperator):
    """Runs SQL on Snowflake. The Snowflake provider no longer has an operator of this name."""

    def __init__(
        self,
        *,
        snowflake_conn_id: str = "snowflake_default",
        warehouse: str | None = None,
        database: str | None = None,
        role: str | None = None,
        schema: str | None = None,
        authenticator: str | None = None,
        session_parameters: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        session = {"warehouse": warehouse, "database": database, "role": role, "schema": schema}
        session_only = {"authenticator": authenticator, "session_parameters": session_parameters}
        given = {name: value for name, value in {**session, **session_only}.items() if value}
        kwargs["hook_params"] = given | (kwargs.get("hook_params") or {})
        super().__init__(**{"conn_id": snowflake_conn_id, **kwargs})


class OracleToSnowflake(TransferOperator):
    """Loads a statement's rows into `destination_schema.destination_table`. `schema` is only the session's."""

    def __init__(
        self,
        *,
        source_schema: str,
        source_table: str,
        destination_schema: str,
        destination_table: str,
        fill_table_statement: str | None = None,
        warehouse: str | None = "LANDING",
        database: str | None = "LANDING_DEV",
        role: str | None = "ACCOUNTADMIN",
        schema: str | None = "PUBLIC",
        recreate_table: bool = False,
        oracle_conn_id: str = "ORACLE",
        snowflake_conn_id: str = "SNOWFLAKE",
        **kwargs: Any,
    ) -> None:
        translated: dict[str, Any] = {
            "source_conn_id": oracle_conn_id,
            "target_conn_id": snowflake_conn_id,
            "target_hook_params": {"warehouse": warehouse, "database": database, "role": role, "schema": schema},
            "query": fill_table_statement,
            "tables": None if fill_table_statement else [f"{source_schema}.{source_table}"],
            "name": destination_table,
            "schema": destination_schema,
        }
        kwargs.setdefault("mode", "replace" if recreate_table else "append")
        super().__init__(**kwargs | translated)
