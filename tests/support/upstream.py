"""Someone else's extender, which can also misbehave on request."""

import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Received(NamedTuple):
    path: str
    body: bytes
    headers: dict
    client: str | None
    """The common name of the client's certificate."""


class Upstream(ThreadingHTTPServer):
    """`routes` maps a path to a function of the request's JSON. Give `Raw` to control the bytes."""

    daemon_threads = True

    def __init__(self, routes, identity=None, client_ca=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes = routes
        self.received = []
        self.closing = threading.Event()
        self.url = f"{'https' if identity else 'http'}://127.0.0.1:{self.server_port}"
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*identity)
            if client_ca:
                context.load_verify_locations(client_ca)
                context.verify_mode = ssl.CERT_REQUIRED
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Failed handshakes and broken pipes are what some tests are about."""


class Raw(NamedTuple):
    """A route whose function is given the handler, and writes what it likes."""

    write: object

    @staticmethod
    def reply(body, status=200, **headers):
        return Raw(lambda handler: handler.reply(body, status, headers))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        certificate = self.connection.getpeercert() if isinstance(self.connection, ssl.SSLSocket) else None
        client = certificate["subject"][0][0][1] if certificate else None
        self.server.received.append(Received(self.path, body, dict(self.headers), client))
        route = self.server.routes[self.path]
        if isinstance(route, Raw):
            with contextlib.suppress(OSError):
                route.write(self)
        else:
            self.reply(json.dumps(route(json.loads(body))).encode(), 200, {"Content_Type": "application/json"})

    def reply(self, body, status, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
