"""Oracle to Snowflake, as written for airflow-oracle-snowflake-plugin but for the imports, and as mapped tasks."""

from datetime import datetime

from airflow.providers.common.compat.sdk import DAG

from tableferry.airflow import sql_utils
from tableferry.airflow.operators import OracleToSnowflake, SnowflakeOperator, transfer_tables

CONFIG = [
    {
        "source_schema": "SALES",
        "source_table": "CUSTOMERS",
        "destination_schema": "ORACLE",
        "destination_table": "CUSTOMERS",
        "columns": [("ID", "varchar"), ("FULL_NAME", "varchar"), ("JOINED", "varchar"), ("BALANCE", "number(12,2)")],
    },
    {
        "source_schema": "SALES",
        "source_table": "REGIONS",
        "destination_schema": "ORACLE",
        "destination_table": "SALES_REGIONS",
        "columns": [("ID", "varchar"), ("TITLE", "varchar")],
    },
]

with DAG("oracle_to_snowflake", schedule=None, start_date=datetime(2025, 1, 1)):
    for config in CONFIG:
        create = SnowflakeOperator(
            task_id=f"create_{config['destination_table']}",
            snowflake_conn_id="SNOWFLAKE",
            sql=sql_utils.get_create_statement(
                table_name=config["destination_table"], columns_definition=config["columns"]
            ),
            warehouse="LANDING",
            database="LANDING_DEV",
            role="ACCOUNTADMIN",
            schema=config["destination_schema"],
        )
        fill = OracleToSnowflake(
            task_id=f"fill_{config['destination_table']}",
            source_schema=config["source_schema"],
            source_table=config["source_table"],
            destination_schema=config["destination_schema"],
            destination_table=config["destination_table"],
            fill_table_statement=sql_utils.get_select_statement(
                table_name=config["source_table"],
                schema_name=config["source_schema"],
                columns_definition=config["columns"],
                sql_server_syntax=False,
            ),
            recreate_table=True,
        )
        create >> fill

with DAG("oracle_to_snowflake_mapped", schedule=None, start_date=datetime(2025, 1, 1)):
    transfer_tables(
        source_conn_id="ORACLE",
        target_conn_id="SNOWFLAKE",
        target_hook_params={"warehouse": "LANDING", "database": "LANDING_DEV"},
        tables=CONFIG,
        mode="replace",
    )
