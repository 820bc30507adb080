"""A TCP proxy on loopback that cuts or stalls a connection at a chosen moment."""

import contextlib
import re
import select
import socket
import threading
from dataclasses import dataclass, field
from urllib.parse import parse_qs, urlsplit

HOST = "127.0.0.1"


@dataclass
class Fault:
    """Strikes when `is_due(data, from_client)` first holds. With `on_reply`, the server acts, and its reply is hit."""

    is_due: object
    action: str = "cut"  # or "stall", or bytes to answer with in the server's place
    on_reply: bool = False
    times: float = 1
    struck: threading.Event = field(default_factory=threading.Event)


def asking(pattern):
    return lambda data, from_client: from_client and re.search(pattern, data)


def after_bytes(count):
    """Each time that the server has sent this many more."""
    sent = 0

    def is_due(data, from_client):
        nonlocal sent
        sent += 0 if from_client else len(data)
        is_reached, sent = sent >= count, sent * (sent < count)
        return is_reached

    return is_due


def at_request(number):
    """Counted from 0, over all connections."""
    requests = iter(range(10**9))
    return lambda data, from_client: from_client and next(requests) >= number


class Proxy:
    def __init__(self, url, tls=None):
        """With an SSL context, it offers TLS in front of a server that has none."""
        self._tls = tls
        self._port = int(parse_qs(urlsplit(url).query).get("port", [0])[0]) or urlsplit(url).port
        assert HOST in url, "the faults need a server on this machine"
        self._listener = socket.create_server((HOST, 0))
        self.url = re.sub(rf"(?<=[:=]){self._port}\b", str(self._listener.getsockname()[1]), url)
        self.fault = None
        self.requests = 0
        self._lock = threading.Lock()
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def arm(self, *arguments, **options):
        self.fault = Fault(*arguments, **options)
        return self.fault

    def reset(self):
        """Pass everything again, and end the connections so far."""
        with self._lock:
            self.fault, sockets, self._sockets = None, self._sockets, []
        for each in sockets:
            _shut(each)

    def refuse(self):
        """As a server that is down."""
        _shut(self._listener)
        self.reset()

    def close(self):
        self.refuse()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
            client = opened.enter_context(self._tls.wrap_socket(client, server_side=True) if self._tls else client)
            server = opened.enter_context(socket.create_connection((HOST, self._port)))
            self._sockets += (client, server)
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            waiting = None
            while True:
                poller = select.poll()
                for each in (client, server):
                    poller.register(each, select.POLLIN)
                from_client = poller.poll()[0][0] == client.fileno()
                sender, receiver = (client, server) if from_client else (server, client)
                if not (data := sender.recv(1 << 16)):
                    return
                fault = self._due(data, from_client) if waiting is None else None
                if fault and fault.on_reply:
                    waiting, fault = fault, None
                elif waiting and not from_client and not data.startswith(b"HTTP/1.1 100"):
                    fault = waiting
                if fault:
                    self._strike(fault, client)
                    return
                receiver.sendall(data)

    def _due(self, data, from_client):
        with self._lock:
            self.requests += from_client
            if (fault := self.fault) and fault.times and fault.is_due(data, from_client):
                fault.times -= 1
                return fault
        return None

    def _strike(self, fault, client):
        fault.struck.set()
        if fault.action == "cut":
            return
        if fault.action != "stall":
            client.sendall(fault.action)
        while client.recv(1 << 16):  # until the client gives up
            pass


def _shut(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def s3_error(status, code, message="as arranged"):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return f"HTTP/1.1 {status} {code}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()
