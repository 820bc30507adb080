"""fakesnow's web application, with its routes for signing in and for statements taken over."""

import asyncio
import gzip
import json
import logging
import secrets
import uuid
from pathlib import Path

import uvicorn
from fakesnow import server as fakesnow
from fakesnow.converter import from_binding
from fakesnow.expr import normalise_ident
from fakesnow.transforms.stage import LOCAL_BUCKET_PATH
from snowflake.connector.errors import Error
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.stand_ins.snowflake.account import WAREHOUSES
from tests.stand_ins.snowflake.session import Session

REMEMBERED_REPLIES = 4
TOKEN_SECONDS, MASTER_TOKEN_SECONDS = 3600, 4 * 3600


class Server:
    def __init__(self, account, host, port):
        self._account = account
        self._sessions, self._replies = {}, {}
        self._renewed_at = {}  # by each session's own clock
        routes = {
            "/session/v1/login-request": self._sign_in,
            "/session": self._sign_out,
            "/session/token-request": self._renew,
            "/session/heartbeat": self._acknowledge,
            "/telemetry/send": self._telemetry,
            "/queries/v1/query-request": self._query,
            "/queries/v1/abort-request": self._abort,
        }
        upload = Route("/fs_bucket/{path:path}", _upload, methods=["PUT"])
        app = Starlette(routes=[*(Route(*each, methods=["POST"]) for each in routes.items()), upload, *fakesnow.routes])
        # Idle connections stay open, so that a closed one means that its client has gone.
        self._uvicorn = uvicorn.Server(uvicorn.Config(app, host, port, timeout_keep_alive=3600, log_level="warning"))

    def run(self):
        self._uvicorn.run()

    async def _sign_in(self, request):
        login = (await _body(request))["data"]
        role, warehouse, database, schema = (
            normalise_ident(name) if (name := request.query_params.get(key)) else None
            for key in ("roleName", "warehouse", "databaseName", "schemaName")
        )
        if not self._account.admits(login):
            if login.get("AUTHENTICATOR") == "SNOWFLAKE_JWT":
                return _failure(390144, "JWT token is invalid.")
            return _failure(390100, "Incorrect username or password was specified.")
        if role and role not in self._account.roles:
            return _failure(390189, f"Role '{role}' specified in the connect string does not exist or not authorized.")
        context = role or "SYSADMIN", warehouse or WAREHOUSES[0], database, schema or "PUBLIC"
        session = await run_in_threadpool(Session, self._account, login["LOGIN_NAME"].upper(), *context)
        for name, value in (login.get("SESSION_PARAMETERS") or {}).items():
            session.set_parameter(name.upper(), value)
        token = secrets.token_urlsafe()
        self._sessions[token], self._replies[token] = session, {}
        self._renewed_at[token] = 0
        info = {"databaseName": session.database, "schemaName": session.schema}
        info |= {"warehouseName": session.warehouse, "roleName": session.role}
        data = {"token": token, "masterToken": token, "validityInSeconds": TOKEN_SECONDS}
        data |= {"masterValidityInSeconds": MASTER_TOKEN_SECONDS}
        data |= {"sessionId": session.id, "serverVersion": fakesnow.SERVER_VERSION, "sessionInfo": info}
        heartbeat = {"name": "CLIENT_SESSION_KEEP_ALIVE_HEARTBEAT_FREQUENCY", "value": 3600}  # connector 4 needs it
        return _success(data | {"parameters": [*_parameters(session), heartbeat]})

    async def _sign_out(self, request):
        token = fakesnow.to_token(request)
        if request.query_params.get("delete") and token in self._sessions:
            del self._replies[token], self._renewed_at[token]
            await run_in_threadpool(self._sessions.pop(token).close)
        return _success(None)

    async def _renew(self, request):
        token = fakesnow.to_token(request)
        if self._age(token) >= MASTER_TOKEN_SECONDS:
            return _failure(390114, "Authentication token has expired. The user must authenticate again.")
        session = self._sessions[token]
        self._renewed_at[token] = session.clock
        data = {"sessionToken": token, "masterToken": token, "sessionId": session.id}
        return _success(data | {"validityInSecondsST": TOKEN_SECONDS, "validityInSecondsMT": MASTER_TOKEN_SECONDS})

    def _age(self, token):
        return self._sessions[token].clock - self._renewed_at[token]

    async def _acknowledge(self, request):
        return _success(None)

    async def _telemetry(self, request):
        session = self._sessions.get(fakesnow.to_token(request))
        if session and not session.parameters["CLIENT_TELEMETRY_ENABLED"]:
            logging.warning("Session %s sent telemetry, though it had turned that off", session.id)
        return _success(None)

    async def _abort(self, request):
        self._sessions[fakesnow.to_token(request)].cancel()
        return _success(None)

    async def _query(self, request):
        token = fakesnow.to_token(request)
        if not (session := self._sessions.get(token)):
            return _failure(390111, "Session no longer exists. New login required to access the service.")
        if self._age(token) >= TOKEN_SECONDS:
            return _failure(390112, "Your session has expired. Please login again.")
        session.origin = f"{request.url.scheme}://{request.url.netloc}"
        client, connections = request.scope["client"], self._uvicorn.server_state.connections
        session.is_connected = lambda: any(connection.client == client for connection in list(connections))

        # A request that the connector sends again gets the first answer, and does not run twice.
        replies, request_id = self._replies[token], request.query_params["requestId"]
        body = await _body(request)
        if request_id not in replies:
            replies[request_id] = asyncio.ensure_future(run_in_threadpool(_answer, session, body))
            for old in list(replies)[:-REMEMBERED_REPLIES]:
                del replies[old]
        return await asyncio.shield(replies[request_id])


async def _upload(request):
    """Without OVERWRITE the connector asks that the file be new, and reports the refusal as SKIPPED."""
    must_be_new = request.headers.get("x-goog-if-generation-match") == "0"
    if must_be_new and Path(LOCAL_BUCKET_PATH, request.path_params["path"]).exists():
        return Response(status_code=412)
    return await fakesnow.bucket_upload(request)


def _answer(session, body):
    bindings = [each["value"] and from_binding(each) for _, each in sorted(_numbered(body.get("bindings") or {}))]
    query_id = str(uuid.uuid4())
    try:
        result = session.execute(body["sqlText"], bindings)
    except Error as error:
        return _failure(error.errno, error.raw_msg, {"sqlState": error.sqlstate, "queryId": query_id})
    except Exception as error:  # not HTTP 500, which the connector would retry without end
        logging.exception("The stand-in failed on %s", body["sqlText"][:2000])
        return _failure(9999, f"The stand-in failed: {error!r}", {"sqlState": "0A000", "queryId": query_id})
    context = {"finalDatabaseName": session.database, "finalSchemaName": session.schema}
    context |= {"finalWarehouseName": session.warehouse, "finalRoleName": session.role}
    return _success({"queryId": query_id, "parameters": _parameters(session), **context, **result})


def _numbered(bindings):
    return [(int(position), binding) for position, binding in bindings.items()]


def _parameters(session):
    return [{"name": name, "value": value} for name, value in session.parameters.items()]


async def _body(request):
    body = await request.body()
    return json.loads(gzip.decompress(body) if request.headers.get("Content-Encoding") == "gzip" else body)


def _success(data):
    return JSONResponse({"success": True, "data": data, "code": None, "message": None})


def _failure(code, message, data=None):
    return JSONResponse({"success": False, "data": data or {}, "code": f"{code:06d}", "message": message})
