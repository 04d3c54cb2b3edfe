"""gunicorn's threaded worker, with TLS on one listener alone and an end to clients that stall."""

import contextlib
import logging
import select
import socket
import ssl
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gunicorn.workers.gthread import TConn, ThreadWorker

from extender.server.gunicorn.sockets import TimedSocket
from extender.server.gunicorn.tls import Credentials

log = logging.getLogger(__name__)

MOST_PROBES = 64
_LINGER_MILLISECONDS = 100
_SWEEP_SECONDS = 0.5
_HURRIED_SECONDS = 2.0
"""How long a client may stall while no thread is free, or while the worker stops."""


class ProbeSocket(TimedSocket):
    """One that came to the listener for probes."""


class _Connection(TConn):  # type: ignore[misc]
    sock: TimedSocket
    credentials: Credentials | None = None

    def init(self) -> None:
        """Runs before each request."""
        super().init()
        self.sock.begin_request()

    def shake_hands(self, context: ssl.SSLContext) -> bool:
        """gunicorn's own TLS would cover every listener, and load the files every time."""
        try:
            self.sock.setblocking(True)
            secured: Any = context.wrap_socket(self.sock, server_side=True, do_handshake_on_connect=False)
            self.sock = secured
            secured.do_handshake()
        except OSError as error:
            if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):  # Not a mere TCP probe.
                cause = getattr(error, "verify_message", None) or str(error.reason).replace("_", " ").lower()
                log.warning("refused a TLS connection from %s: %s", self.client[0], cause)
            return False
        self.init()
        return True


class ConnectionWorker(ThreadWorker):  # type: ignore[misc]
    """The first of its sockets is the main listener, and a second is for probes."""

    def init_process(self) -> None:
        self._busy: set[_Connection] = set()
        self._next_sweep = 0.0
        # Anyone may reach the probes' port. With threads of its own, neither listener can starve the other.
        self._probe_threads = ThreadPoolExecutor(MOST_PROBES)
        self._probes: deque[_Connection] = deque()
        super().init_process()

    def accept(self, listener: Any) -> None:
        try:
            plain, client = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        self.nr_conns += 1
        main = listener is self.sockets[0]
        timed = (TimedSocket if main else ProbeSocket)(plain.family, plain.type, plain.proto, plain.detach())
        conn = _Connection(self.cfg, timed, client, listener.getsockname())
        if main:
            conn.credentials = self.app.credentials
            self.enqueue_req(conn)
        else:
            self._enqueue_probe(conn)

    def _enqueue_probe(self, conn: _Connection) -> None:
        self._probes = deque(each for each in self._probes if each.sock.fileno() >= 0)
        if len(self._probes) >= MOST_PROBES:
            self._probes.popleft().sock.cut()
        self._probes.append(conn)
        handling = self._probe_threads.submit(self.handle, conn)
        handling.add_done_callback(lambda done: self.method_queue.defer(self.finish_request, conn, done))

    def handle(self, conn: _Connection) -> object:
        self._busy.add(conn)
        try:
            if (kept_alive := self._converse(conn)) is False:
                conn.sock.begin_request()  # However long the answer took, the peer has not stalled.
                # Closing waits up to 2 s for the peer, which in the main loop would hold up every other connection.
                with contextlib.suppress(OSError):
                    conn.close(graceful=True)
                conn.sock.close()
                conn.close = lambda graceful=False: None
        finally:
            self._busy.discard(conn)
        return kept_alive

    def _converse(self, conn: _Connection) -> object:
        """Whether to keep the connection. Clients open spare ones, which must wait without a thread."""
        if not conn.initialized:
            if not conn.credentials:
                conn.init()
            elif not conn.shake_hands(conn.credentials.context()):
                return False
            if not isinstance(conn.sock, ProbeSocket) and not _speaks_soon(conn.sock):
                return True
        # Stay with a busy connection: handing it back to the main loop after each call costs as much as a call.
        while (kept_alive := super().handle(conn)) is True and self.alive and _speaks_soon(conn.sock):
            pass
        return kept_alive

    def handle_request(self, req: Any, conn: _Connection) -> object:
        if isinstance(conn.sock, ProbeSocket):
            req.force_close()
        elif conn.credentials:
            req.scheme = "https"
        if req.method != "POST":
            return super().handle_request(req, conn)
        conn.sock.hold_head()
        try:
            return super().handle_request(req, conn)
        finally:
            conn.sock.flush()

    def _keepalive_after(self, conn: _Connection, keepalive: bool) -> object:
        """A body that was read to its end needs no draining, nor the system calls that bound the time for it."""
        if keepalive and getattr(conn.parser.mesg.body.reader, "length", None) == 0:
            return True
        return super()._keepalive_after(conn, keepalive)

    def murder_pending(self) -> None:
        """The main loop calls this at least once a second, also while it drains."""
        super().murder_pending()
        if (now := time.monotonic()) < self._next_sweep:
            return
        self._next_sweep = now + _SWEEP_SECONDS
        patience = self.app.access.request_seconds
        if len(self._busy) >= self.cfg.threads or not self.alive:
            patience = min(patience, _HURRIED_SECONDS)
        for conn in list(self._busy):
            if conn.sock.waited(now) > patience:
                log.warning("dropped a client at %s that stalled for more than %g s", conn.client[0], patience)
                conn.sock.cut()


def _speaks_soon(connection: socket.socket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    return bool(poller.poll(_LINGER_MILLISECONDS))
