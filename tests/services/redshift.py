"""The Redshift stand-in of tests/stand_ins/redshift, which keeps its tables in a database of our PostgreSQL."""

import psycopg

from tests.services import environment, postgres, running, s3, tls
from tests.services.server import HOST, PASSWORD

DATABASE = "dev"
STORAGE = "redshift_stand_in"
ROLE = "arn:aws:iam::123456789012:role/ferry"


def start(server):
    storage, certificates = running("postgres"), tls.files()
    with psycopg.connect(postgres.conninfo(storage), autocommit=True) as connection:
        if not connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [STORAGE]).fetchone():
            connection.execute(f"CREATE DATABASE {STORAGE} TEMPLATE template0 LC_COLLATE 'C'")
    server.launch(
        *(environment.python(), "-m", "tests.stand_ins.redshift", "--port", server.port, "--database", DATABASE),
        *("--postgres", postgres.conninfo(storage, STORAGE), "--s3", s3.endpoint(running("s3"))),
        *("--certificate", certificates.certificate, "--key", certificates.key),
    )


def variables(server):
    options = f"stage=s3://{s3.BUCKET}/redshift-stage&iam_role={ROLE}"
    return {"TABLEFERRY_TEST_REDSHIFT": f"redshift://ferry:{PASSWORD}@{HOST}:{server.port}/{DATABASE}?{options}"}
