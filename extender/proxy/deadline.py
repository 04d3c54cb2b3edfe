"""Connections whose timeout covers the whole reply. A socket's own starts again with every byte that trickles in."""

import http.client
import io
import socket
import time
from typing import Any

import urllib3


class _Reader(io.RawIOBase):
    def __init__(self, connection: socket.socket, raw: Any) -> None:
        self._connection = connection
        self._raw = raw
        # urllib3 has just set the socket's timeout to what is left of the total.
        self._deadline = time.monotonic() + (connection.gettimeout() or 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        self._connection.settimeout(left)
        return int(self._raw.readinto(buffer))

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **keywords: Any) -> None:
        super().__init__(sock, *args, **keywords)
        self.fp = io.BufferedReader(_Reader(sock, self.fp.detach()), 1 << 16)


class _HttpConnection(urllib3.connection.HTTPConnection):
    response_class = _Response


class _HttpsConnection(urllib3.connection.HTTPSConnection):
    response_class = _Response


class HttpPool(urllib3.HTTPConnectionPool):
    ConnectionCls = _HttpConnection


class HttpsPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _HttpsConnection

    def _validate_conn(self, conn: Any) -> None:
        """Connect, without urllib3's warning on every unverified call: that is said once, at start-up."""
        if conn.is_closed:
            conn.connect()
