"""From Airflow's connections to endpoints. The stock hooks open them, so whatever a hook honours holds here."""

import functools
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote

from airflow.providers.common.compat.sdk import BaseHook

from tableferry import redaction
from tableferry.connect import registry
from tableferry.connect.endpoint import Endpoint, resolve, with_own_parameters
from tableferry.connect.registry import Role
from tableferry.errors import UsageError

# The compatibility provider has `mask_secret` only in releases later than those that Amazon MWAA pins.
_MASKERS = ("airflow.sdk.log", "airflow.sdk.execution_time.secrets_masker", "airflow.utils.log.secrets_masker")
_SECRET_EXTRA = re.compile(r"pass|secret|token$|private_key_content", re.IGNORECASE)
# A hook asks Airflow for its connection over a channel that not every version lets threads share.
_asking_airflow = threading.RLock()


@dataclass(frozen=True)
class End:
    endpoint: Endpoint
    hook: Any = None  # a database's, if one opens it


@functools.cache
def _masker() -> Any:
    """Where Airflow 3.1 and later, 3.0, or else 2 has `mask_secret`."""
    for module in _MASKERS[:-1]:
        with suppress(ImportError, AttributeError):
            return import_module(module).mask_secret
    return import_module(_MASKERS[-1]).mask_secret


def hide(*values: str | None) -> None:
    """From our messages and from Airflow's logs."""
    mask_secret = _masker()
    for value in filter(None, values):
        redaction.remember(value)
        mask_secret(value)
        mask_secret(quote(value, safe=""))


def needs_place(conn_id: str | None) -> bool:
    """Whether a job file's URL is still wanted. With an AWS connection it says where in S3 to go."""
    return not conn_id or BaseHook.get_connection(conn_id).conn_type == "aws"


def find_end(role: Role, conn_id: str | None, place: str | None, hook_params: Mapping[str, Any] | None = None) -> End:
    """`place` is a URL or a path. It stands alone, or says where to go with an `aws` or `fs` connection."""
    if not conn_id:
        if not place:
            raise UsageError(f"Give {role}_conn_id, or a URL or path as {role}.")
        endpoint = resolve(place, role)
        hide(endpoint.password)
        return End(endpoint)
    connection: Any = BaseHook.get_connection(conn_id)
    extras = connection.extra_dejson
    hide(connection.password, *(v for k, v in extras.items() if isinstance(v, str) and _SECRET_EXTRA.search(k)))
    if connection.conn_type == "aws":
        if not (place or "").lower().startswith("s3://"):
            raise UsageError(f"{conn_id!r} is an AWS connection. Say where in S3 with {role}='s3://bucket/prefix/'.")
        return End(replace(resolve(place, role), aws=AwsSession(conn_id)))
    if connection.conn_type == "fs":
        return End(resolve(Path(extras.get("path") or "/", place or ""), role))
    if place:
        raise UsageError(f"{conn_id!r} already names a database. Give either {role}_conn_id or {role}.")
    if "ssh" in extras:
        if hook_params:
            raise UsageError(f"{conn_id!r} has the extra ssh, so no hook opens it. Put the hook's parameters in it.")
        return End(_behind_bastion(connection, extras))
    hook = _hook_of(connection, hook_params)
    return End(_database(connection, hook, role), hook)


def with_name(source: End, name: str) -> End:
    """As `name=` in a URL. It is no extra of the connection, because some hooks pass every extra to their driver."""
    endpoint = replace(source.endpoint, parameters={**source.endpoint.parameters, "name": name})
    return replace(source, endpoint=with_own_parameters(endpoint))


def _hook_of(connection: Any, hook_params: Mapping[str, Any] | None) -> Any:
    try:
        return connection.get_hook(hook_params=dict(hook_params or {}))
    except Exception as error:  # Airflow's class for this has moved between releases
        if "Unknown hook type" not in str(error):
            raise
        raise UsageError(
            f"Airflow has no hook for {connection.conn_id!r}, whose type is {connection.conn_type!r}. "
            "Correct the type, or install its provider, such as apache-airflow-providers-postgres."
        ) from None


def _behind_bastion(connection: Any, extras: Mapping[str, Any]) -> Endpoint:
    """No hook can dial one address and check the certificate of another, so the connection is read as a URL."""
    connector = registry.find(lambda connector: connection.conn_type in connector.airflow_types)
    if connector.default_port is None:
        raise UsageError(
            f"{connection.conn_id!r} has the extra ssh, which works only for MySQL, PostgreSQL, Oracle and Redshift."
        )
    parameters = {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in extras.items()}
    database = connection.schema or ""
    if connector.kind == "oracle" and database and extras.keys() & {"service_name", "sid"}:
        parameters["schema"], database = database, ""
    endpoint = Endpoint(
        connector.kind,
        connector.schemes[0],
        host=connection.host or None,
        port=connection.port or connector.default_port,
        user=connection.login or None,
        password=connection.password or None,
        database=database,
        parameters=parameters,
    )
    return with_own_parameters(endpoint)


def _database(connection: Any, hook: Any, role: Role) -> Endpoint:
    if connection.conn_type == "sqlite":
        return resolve(hook.get_uri(), role)  # the hook's own connection would create a missing file
    connector = registry.find(lambda connector: connection.conn_type in connector.airflow_types)
    if connector is registry.GENERIC:
        return _other_database(connection, hook, role)
    kind = connector.kind
    named = Endpoint(kind, kind, host=connection.host or None, port=connection.port, database=connection.schema or "")
    if kind == "mysql":
        from tableferry.airflow import mysql

        return replace(named, opener=_in_turn(lambda: mysql.open_connection(connection, hook, hide)))
    if kind == "oracle":
        return replace(named, opener=_in_turn(lambda: _open_oracle(connection, hook)))
    if kind == "snowflake":
        settings = _snowflake_settings(connection, hook)
        named = replace(named, host=settings["account"], database=f"{settings['database']}/{settings['schema']}")
    return replace(named, opener=_in_turn(hook.get_conn))


def _open_oracle(connection: Any, hook: Any) -> Any:
    """A hook that takes the schema field for the service also makes it the schema, and Oracle answers ORA-01435."""
    opened = hook.get_conn()
    names_service = connection.schema and not any(map(connection.extra_dejson.get, ("service_name", "sid", "dsn")))
    user = opened.proxy_user or opened.username
    if names_service and user and opened.current_schema == connection.schema:
        opened.current_schema = user  # the driver has not sent the hook's choice yet
        with opened.cursor() as cursor:
            if cursor.execute("SELECT 1 FROM all_users WHERE username = UPPER(:1)", [connection.schema]).fetchall():
                opened.current_schema = connection.schema
    return opened


def _snowflake_settings(connection: Any, hook: Any) -> Mapping[str, Any]:
    """The hook has no public way to say where it leads. Without its private one, go by what it is made from."""
    if (private := getattr(hook, "_get_conn_params", None)) is not None:
        settings: Mapping[str, Any] = private() if callable(private) else private  # a property up to provider 6.8
        return settings
    extras = {name.removeprefix("extra__snowflake__"): value for name, value in connection.extra_dejson.items()}
    extras["schema"] = connection.schema
    return {name: getattr(hook, name, None) or extras.get(name) or "" for name in ("account", "database", "schema")}


def _other_database(connection: Any, hook: Any, role: Role) -> Endpoint:
    if not hasattr(hook, "get_sqlalchemy_engine"):
        raise UsageError(f"{connection.conn_id!r} is of the type {connection.conn_type!r}, which is not a database.")
    if role == "source":
        try:
            return resolve(hook.get_sqlalchemy_engine(), role)
        except Exception as error:  # each hook has its own way to say that it has no dialect
            hook.log.info("Without SQLAlchemy (%s), only a query can be copied.", type(error).__name__)
    return resolve(_in_turn(hook.get_conn), role)


def _in_turn(opener: Callable[[], Any]) -> Callable[[], Any]:
    def open_connection() -> Any:
        with _asking_airflow:
            return opener()

    return open_connection


class AwsSession:
    """A boto3 session as far as `S3` needs one, with the hook's client: its endpoint, role and configuration."""

    def __init__(self, conn_id: str | None, verify: bool | str | None = None) -> None:
        try:
            from airflow.providers.amazon.aws.hooks.s3 import S3Hook
        except ModuleNotFoundError:
            raise UsageError("S3 needs Airflow's hook. Run: pip install apache-airflow-providers-amazon") from None
        self._hook = S3Hook(aws_conn_id=conn_id, verify=verify)
        self._client = self._hook.get_conn()
        self.extras: Mapping[str, Any] = self._hook.conn_config.extra_config

    def client(self, service: str, **_: object) -> Any:
        if service == "s3":
            return self._client
        from airflow.providers.amazon.aws.hooks.base_aws import AwsBaseHook

        with _asking_airflow:
            return AwsBaseHook(self._hook.aws_conn_id, self._hook.verify, client_type=service).get_conn()

    def get_credentials(self) -> Any:
        with _asking_airflow:
            found = self._hook.get_session().get_credentials()
            if found:
                hide(*found.get_frozen_credentials()[:3])
        return found
