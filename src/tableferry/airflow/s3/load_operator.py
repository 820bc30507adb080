"""In place of the Amazon provider's S3ToRedshiftOperator."""

from __future__ import annotations

import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tableferry.airflow.base import FerryOperator
from tableferry.airflow.connections import AwsSession, End, find_end
from tableferry.airflow.lineage import Flow, Place
from tableferry.endpoint import Endpoint
from tableferry.errors import SourceError, TableferryError, UsageError
from tableferry.progress import Cancel
from tableferry.schema import quoted

if TYPE_CHECKING:
    from tableferry.airflow.s3.warehouse import ByDataApi, BySql
    from tableferry.s3 import S3, Location

_METHODS = ("APPEND", "REPLACE", "UPSERT")
_NAME = re.compile(r'"((?:[^"]|"")+)"|([^."]+)')
_STAGED = "tableferry_upsert"
_PRIMARY_KEY = (
    "SELECT CAST(k.column_name AS VARCHAR) FROM information_schema.table_constraints c "
    "JOIN information_schema.key_column_usage k ON k.constraint_name = c.constraint_name "
    "AND k.constraint_schema = c.constraint_schema AND k.table_name = c.table_name "
    "WHERE c.constraint_type = 'PRIMARY KEY' AND k.table_schema = {} AND k.table_name = {}"
)


class S3ToRedshiftOperator(FerryOperator):
    """COPY into an existing table, in one transaction. Objects that `SqlToS3Operator` wrote load exactly."""

    template_fields: Sequence[str] = (
        "s3_bucket",
        "s3_key",
        "schema",
        "table",
        "column_list",
        "copy_options",
        "redshift_conn_id",
        "method",
        "redshift_data_api_kwargs",
        "aws_conn_id",
    )

    def __init__(
        self,
        *,
        table: str,
        s3_bucket: str,
        s3_key: str,
        schema: str | None = None,
        redshift_conn_id: str = "redshift_default",
        aws_conn_id: str | None = "aws_default",
        verify: bool | str | None = None,
        column_list: Sequence[str] | None = None,
        copy_options: Sequence[str] | None = None,
        autocommit: bool = False,
        method: str = "APPEND",
        upsert_keys: Sequence[str] | None = None,
        redshift_data_api_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.table = table
        self.s3_bucket = s3_bucket
        self.s3_key = s3_key
        self.schema = schema
        self.redshift_conn_id = redshift_conn_id
        self.aws_conn_id = aws_conn_id
        self.verify = verify
        self.column_list = column_list
        self.copy_options = copy_options or []
        self.autocommit = autocommit  # either way a load commits once, at its end
        self.method = method
        self.upsert_keys = upsert_keys
        self.redshift_data_api_kwargs = redshift_data_api_kwargs or {}

    def work(self, context: Any, cancel: Cancel) -> None:
        from tableferry.airflow.s3.warehouse import ByDataApi, BySql
        from tableferry.s3 import S3

        if self.method not in _METHODS:
            raise UsageError(f"method must be one of {', '.join(_METHODS)}, not {self.method!r}.")
        warehouse: ByDataApi | BySql
        if api := self.redshift_data_api_kwargs:
            cluster = api.get("cluster_identifier") or api.get("workgroup_name")
            target = End(Endpoint("redshift", host=cluster, database=api.get("database") or ""))
            warehouse = ByDataApi(self.redshift_conn_id, api, cancel)
        else:
            target = find_end("target", self.redshift_conn_id, None)
            if target.endpoint.kind == "postgresql":  # the stock operator takes such a connection for Redshift's
                target = self._as_redshift(target)
            warehouse = BySql(target, cancel)
        names = [*_names(self.schema or ""), *_names(self.table)]
        table, aws = ".".join(map(quoted, names)), AwsSession(self.aws_conn_id, self.verify)
        before, after = self._around_the_copy(warehouse, names, table)
        with ExitStack() as manifests:
            copies = self._copies(S3(aws, SourceError), aws, _STAGED if self.method == "UPSERT" else table, manifests)
            warehouse.transact([*before, *copies, *after])
        self.log.info("Loaded %s (%s).", table, self.method)
        bucket, place = Place(End(Endpoint("s3", host=self.s3_bucket))), Place(target, ["", *names][-2].lower())
        self._flows = [Flow(bucket, self.s3_key, place, names[-1].lower(), replaces=self.method == "REPLACE")]

    def _as_redshift(self, target: End) -> End:
        from airflow.providers.amazon.aws.hooks.redshift_sql import RedshiftSQLHook

        hook = RedshiftSQLHook(redshift_conn_id=self.redshift_conn_id)
        return End(replace(target.endpoint, kind="redshift", opener=hook.get_conn), hook)

    def _around_the_copy(
        self, warehouse: ByDataApi | BySql, names: Sequence[str], table: str
    ) -> tuple[list[str], list[str]]:
        from tableferry.targets.redshift.connection import literal

        if self.method != "UPSERT":
            return [f"DELETE FROM {table}"] * (self.method == "REPLACE"), []
        schema = literal(names[-2].lower()) if names[1:] else "current_schema()"
        keys = [name for key in self.upsert_keys or () for name in _names(key)]
        keys = keys or warehouse.texts(_PRIMARY_KEY.format(schema, literal(names[-1].lower())))
        if not keys:
            raise UsageError(f"{table} has no primary key. Name its key columns in upsert_keys.")
        same = " AND ".join(f"{quoted(names[-1])}.{key} = {_STAGED}.{key}" for key in map(quoted, keys))
        return [f"CREATE TEMP TABLE {_STAGED} (LIKE {table} INCLUDING DEFAULTS)"], [
            f"DELETE FROM {table} USING {_STAGED} WHERE {same}",
            f"INSERT INTO {table} SELECT * FROM {_STAGED}",
            f"DROP TABLE {_STAGED}",
        ]

    def _copies(self, s3: S3, aws: AwsSession, table: str, manifests: ExitStack) -> list[str]:
        from tableferry.airflow.s3.objects import has_option, plan_batches
        from tableferry.s3 import Location
        from tableferry.targets.redshift.connection import literal
        from tableferry.targets.redshift.staging import FOLDER, manifest_of

        key, options = Location(self.s3_bucket, self.s3_key), " ".join(self.copy_options)
        if self.column_list:
            table += f" ({', '.join(quoted(name) for column in self.column_list for name in _names(column))})"
        allowed = "" if has_option(options, "IAM_ROLE|CREDENTIALS|ACCESS_KEY_ID") else _authorization(s3, aws)
        copies = []
        for batch in plan_batches(s3, key, options):
            origin, described = key, batch.options
            if batch.entries is not None:
                origin = Location(key.bucket, f"{FOLDER}/{uuid.uuid4().hex}.manifest")  # clear of any load by prefix
                s3.put(origin, manifest_of((entry.location, entry.size) for entry in batch.entries))
                manifests.callback(self._remove, s3, origin)
            if (region := aws.extras.get("region")) and not has_option(described, "REGION|PARQUET|ORC"):
                described += f" REGION {literal(region)}"
            self.log.info("COPY %s FROM %s %s", table, origin, described if allowed else "with copy_options")
            copies.append(f"COPY {table} FROM {literal(str(origin))} {allowed} {described}")
        return copies

    def _remove(self, s3: S3, manifest: Location) -> None:
        try:
            s3.delete([manifest])
        except TableferryError as error:  # must neither fail a good load nor hide why a bad one failed
            self.log.warning("%s", error)


def _authorization(s3: S3, aws: AwsSession) -> str:
    from tableferry.targets.redshift.staging import authorization

    if role := aws.extras.get("role_arn"):
        return authorization(role)
    if (keys := s3.credentials()) is None:
        raise UsageError("The AWS connection has neither keys nor a role_arn. Add one, or IAM_ROLE to copy_options.")
    return authorization(None, keys.access_key, keys.secret_key, keys.token)


def _names(typed: str) -> list[str]:
    """The parts of a name as SQL reads it, which is how the stock operator passes it on."""
    return [inside.replace('""', '"') or bare.strip().lower() for inside, bare in _NAME.findall(typed)]
