"""The Airflow provider. Airflow imports this module in every process, so it imports nothing."""


def get_provider_info() -> dict[str, str]:
    return {
        "package-name": "tableferry",
        "name": "tableferry",
        "description": "Copy tables from operational databases into warehouses and files.",
    }
