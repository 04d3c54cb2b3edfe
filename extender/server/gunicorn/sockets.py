"""Sockets that show when their peer has kept a thread waiting too long.

A socket timeout would cost each call several system calls, and would not stop a peer that sends a byte now and then.
"""

import contextlib
import math
import socket
import ssl
import time
from typing import Any

_CHEAP_TO_COPY = 1 << 19


class TimedSocket(socket.socket):
    _held: bytes | None = None
    _request_began = math.inf
    _waiting_since = math.inf

    def begin_request(self) -> None:
        self._request_began = time.monotonic()

    def recv(self, size: int = 1024, flags: int = 0) -> bytes:
        self._waiting_since = self._request_began
        try:
            return super().recv(size, flags)
        finally:
            self._waiting_since = math.inf

    def hold_head(self) -> None:
        """Send the next reply's head together with what follows it, so that the peer wakes once and not twice."""
        self._held = b""

    def flush(self) -> None:
        held, self._held = self._held, None
        if held:
            self.sendall(held)

    def sendall(self, data: Any, flags: int = 0) -> None:
        if self._held == b"":
            self._held = data
            return
        if self._held and len(data) <= _CHEAP_TO_COPY:
            data, self._held = self._held + data, None
        self.flush()
        self._waiting_since = time.monotonic()
        try:
            super().sendall(data, flags)
        finally:
            self._waiting_since = math.inf

    def waited(self, now: float) -> float:
        """Seconds for which a handshake, a whole request or a piece of a reply has been awaited, if one is."""
        return now - self._waiting_since

    def cut(self) -> None:
        """Wake the thread that is waiting, which then closes the socket."""
        self._waiting_since = math.inf
        with contextlib.suppress(OSError):
            # An SSLSocket's own shutdown would let that thread go on without encryption.
            socket.socket.shutdown(self, socket.SHUT_RDWR)


class TimedTlsSocket(TimedSocket, ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        self._waiting_since = time.monotonic()
        try:
            super().do_handshake(block)
        finally:
            self._waiting_since = math.inf
