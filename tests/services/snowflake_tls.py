"""HTTPS in front of `snowflake_landing`, since Airflow's hook cannot ask for plain HTTP."""

import asyncio
import ssl
import sys
from contextlib import suppress

from tests.services import running, tls
from tests.services.server import HOST


def start(server):
    certificates = tls.files()
    behind = running("snowflake_landing").port
    server.launch(sys.executable, "-m", __name__, server.port, behind, certificates.certificate, certificates.key)


async def _serve(port, behind, certificate, key):
    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                # The stand-in gives out plain HTTP addresses for uploads, on the host that it was asked as.
                writer.write(data.replace(f"Host: {HOST}:{port}".encode(), f"Host: {HOST}:{behind}".encode()))
                await writer.drain()
        writer.close()

    async def relay(client_reader, client_writer):
        reader, writer = await asyncio.open_connection(HOST, behind)
        await asyncio.gather(pipe(client_reader, writer), pipe(reader, client_writer))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    await (await asyncio.start_server(relay, HOST, port, ssl=context)).serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
