"""moto, standing in for S3. It keeps objects in memory, so a restart empties it."""

from http.client import HTTPConnection

from tests.services import DUMMY_AWS, environment
from tests.services.server import HOST, ServiceError

BUCKET = "tableferry"


def start(server):
    server.launch(environment.python(), "-m", "moto.server", "--host", HOST, "--port", server.port)
    connection = HTTPConnection(HOST, server.port)
    connection.request("PUT", f"/{BUCKET}")
    if (status := connection.getresponse().status) != 200:
        raise ServiceError(f"moto answered {status} when asked for a bucket. See {server.log}.")
    connection.close()


def variables(server):
    return {"TABLEFERRY_TEST_S3": f"s3://{BUCKET}/", "AWS_ENDPOINT_URL": endpoint(server), **DUMMY_AWS}


def endpoint(server):
    return f"http://{HOST}:{server.port}"
