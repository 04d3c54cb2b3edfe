"""One POST to an extender, exactly once. All that reaches into requests and urllib3 is here."""

import http.client
import io
import logging
import socket
import time
from typing import Any
from urllib.parse import urljoin

import requests
import urllib3
from requests.adapters import HTTPAdapter

from extender.errors import InputError
from extender.proxy.tls import client_context, identity_version
from extender.schedconfig.extenders import ExtenderConfig
from extender.wire.protocol import MAX_BODY_BYTES, Failure, Reply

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


class TlsAdapter(HTTPAdapter):
    """Trusts what kube-scheduler would with this `tlsConfig`, and none of the roots that requests brings."""

    def __init__(self, config: ExtenderConfig) -> None:
        super().__init__(pool_maxsize=_KEPT_CONNECTIONS)
        self._config = config
        self._secure = config.url_prefix.lower().startswith("https:")
        self._identity = identity_version(config.tls)
        self._settings = self._tls_settings()

    def build_connection_pool_key_attributes(self, *args: Any, **keywords: Any) -> Any:
        if (identity := identity_version(self._config.tls)) != self._identity:
            self._identity = identity
            try:
                self._settings = self._tls_settings()
            except InputError as error:  # Perhaps only one of the two files has been renewed so far.
                log.warning("keeping the old client certificate: %s", error)
        host, _ = super().build_connection_pool_key_attributes(*args, **keywords)
        return host, self._settings

    def cert_verify(self, *args: Any, **keywords: Any) -> None:
        """The context has it all."""

    def _tls_settings(self) -> dict[str, object]:
        if not self._secure:
            return {}
        context, name = client_context(self._config), self._config.tls.server_name or None
        return {"ssl_context": context, "cert_reqs": context.verify_mode.name, "server_hostname": name}


class Transport(TlsAdapter):
    """An adapter with no session: so no redirects, cookies, proxies from the environment or .netrc."""

    def __init__(self, config: ExtenderConfig) -> None:
        try:
            self._templates = {
                verb: requests.Request("POST", f"{config.url_prefix.rstrip('/')}/{path}", _HEADERS).prepare()
                for verb, path in config.verbs.items()
            }
            origin = urllib3.util.parse_url(config.url_prefix)
        except (requests.RequestException, urllib3.exceptions.LocationParseError):
            origin = urllib3.util.Url()
        if origin.scheme not in ("http", "https") or not origin.host:
            raise InputError("urlPrefix must be a URL that starts with http:// or https://")
        super().__init__(config)
        self.poolmanager.pool_classes_by_scheme = {"http": HttpPool, "https": HttpsPool}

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
        return Reply(raw.status, content, headers=headers)

    def build_response(self, req: requests.PreparedRequest, resp: Any) -> requests.Response:
        response = requests.Response()
        response.raw = resp
        return response

    def _failure(self, error: BaseException) -> ExtenderError:
        chain = causes_of(error)
        cause = str(chain[-1]) or type(chain[-1]).__name__
        if any(isinstance(each, TimeoutError | urllib3.exceptions.ReadTimeoutError) for each in chain):
            return ExtenderError(
                Failure.TIMEOUT, 504, f"no whole reply within its httpTimeout of {self._config.timeout:g} s"
            )
        if any(isinstance(each, urllib3.exceptions.NewConnectionError) for each in chain):
            return ExtenderError(Failure.UNREACHABLE, 502, f"cannot connect: {cause}")
        if any(isinstance(each, urllib3.exceptions.SSLError) for each in chain):
            return ExtenderError(Failure.TLS, 502, f"TLS failed: {cause}")
        return ExtenderError(Failure.DROPPED, 502, f"the connection ended before a whole reply: {cause}")


def _read_all(raw: urllib3.BaseHTTPResponse) -> bytes:
    chunks, size = [], 0
    while chunk := raw.read(1 << 22, decode_content=False):
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_BODY_BYTES:
            raise ExtenderError(
                Failure.TOO_LARGE, 502, f"the reply is larger than the limit of {MAX_BODY_BYTES >> 20} MiB"
            )
    return b"".join(chunks)


def causes_of(error: BaseException) -> list[BaseException]:
    """The error and those that it wraps, outermost first."""
    inner = (
        error.__cause__ or error.__context__ or next((each for each in error.args if isinstance(each, OSError)), None)
    )
    return [error, *causes_of(inner)] if inner else [error]
