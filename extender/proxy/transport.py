"""One POST to an extender, exactly once. All that reaches into requests and urllib3 is here."""

import http.client
import io
import logging
import socket
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urljoin

import requests
import urllib3
from requests.adapters import HTTPAdapter

from extender.errors import InputError
from extender.proxy.tls import client_context, identity_version
from extender.schedconfig.extenders import ExtenderConfig
from extender.wire.protocol import MAX_BODY_BYTES

log = logging.getLogger(__name__)

_KEPT_CONNECTIONS = 128
_HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "kube-extender"}
_PASSED_HEADERS = ("Content-Type", "Content-Encoding", "Location")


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


class ExtenderError(Exception):
    """A call failed. `kind` says how, in the call log's word, and `status` is what the proxy answers with."""

    def __init__(self, kind: str, status: int, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: Mapping[str, str]


class Transport(HTTPAdapter):
    """An adapter with no session: so no redirects, cookies, proxies from the environment or .netrc."""

    def __init__(self, config: ExtenderConfig) -> None:
        super().__init__()
        self._config = config
        try:
            self._templates = {
                verb: requests.Request("POST", f"{config.url_prefix.rstrip('/')}/{path}", _HEADERS).prepare()
                for verb, path in config.verbs.items()
            }
            self._origin = urllib3.util.parse_url(config.url_prefix)
        except (requests.RequestException, urllib3.exceptions.LocationParseError):
            self._origin = urllib3.util.Url()
        if self._origin.scheme not in ("http", "https") or not self._origin.host:
            raise InputError("urlPrefix must be a URL that starts with http:// or https://")
        self._identity = identity_version(config.tls)
        self._pool = self._new_pool()

    def post(self, verb: str, body: bytes) -> Reply:
        request = self._templates[verb].copy()
        request.body, request.headers["Content-Length"] = body, str(len(body))
        timeout: Any = urllib3.Timeout(total=self._config.timeout)
        try:
            raw = self.send(request, stream=True, timeout=timeout).raw
            try:
                content = _read_all(raw)
            except BaseException:
                raw.close()
                raise
            finally:
                raw.release_conn()
        except (requests.RequestException, urllib3.exceptions.HTTPError, OSError) as error:
            raise self._failure(error) from None
        headers = {name: raw.headers[name] for name in _PASSED_HEADERS if name in raw.headers}
        if "Location" in headers:  # kube-scheduler follows it itself, as it would have without us.
            headers["Location"] = urljoin(request.url or "", headers["Location"])
        return Reply(raw.status, content, headers)

    def get_connection_with_tls_context(self, *args: Any, **keywords: Any) -> urllib3.HTTPConnectionPool:
        if (identity := identity_version(self._config.tls)) != self._identity:
            self._identity = identity
            try:
                self._pool = self._new_pool()
            except InputError as error:  # Perhaps only one of the two files has been renewed so far.
                log.warning("keeping the old client certificate: %s", error)
        return self._pool

    def cert_verify(self, *args: Any, **keywords: Any) -> None:
        """requests would add certifi's roots to the extender's own CA."""

    def build_response(self, req: requests.PreparedRequest, resp: Any) -> requests.Response:
        response = requests.Response()
        response.raw = resp
        return response

    def close(self) -> None:
        self._pool.close()
        super().close()

    def _new_pool(self) -> urllib3.HTTPConnectionPool:
        host, port = self._origin.host or "", self._origin.port
        if self._origin.scheme == "http":
            return HttpPool(host, port, maxsize=_KEPT_CONNECTIONS)
        context, name = client_context(self._config), self._config.tls.server_name or None
        return HttpsPool(
            host,
            port,
            maxsize=_KEPT_CONNECTIONS,
            ssl_context=context,
            cert_reqs=context.verify_mode.name,
            server_hostname=name,
        )

    def _failure(self, error: BaseException) -> ExtenderError:
        chain = _causes(error)
        cause = str(chain[-1]) or type(chain[-1]).__name__
        if any(isinstance(each, TimeoutError | urllib3.exceptions.ReadTimeoutError) for each in chain):
            return ExtenderError("timeout", 504, f"no whole reply within its httpTimeout of {self._config.timeout:g} s")
        if any(isinstance(each, urllib3.exceptions.NewConnectionError) for each in chain):
            return ExtenderError("unreachable", 502, f"cannot connect: {cause}")
        if any(isinstance(each, urllib3.exceptions.SSLError) for each in chain):
            return ExtenderError("tls", 502, f"TLS failed: {cause}")
        return ExtenderError("dropped", 502, f"the connection ended before a whole reply: {cause}")


def _read_all(raw: urllib3.BaseHTTPResponse) -> bytes:
    chunks, size = [], 0
    while chunk := raw.read(1 << 22, decode_content=False):
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_BODY_BYTES:
            raise ExtenderError("too-large", 502, f"the reply is larger than the limit of {MAX_BODY_BYTES >> 20} MiB")
    return b"".join(chunks)


def _causes(error: BaseException) -> list[BaseException]:
    """The error and those that it wraps, outermost first."""
    inner = error.__cause__ or error.__context__
    return [error, *_causes(inner)] if inner else [error]
