"""One POST to an extender, exactly once."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urljoin

import requests
import urllib3
from requests.adapters import HTTPAdapter

from extender.errors import InputError
from extender.proxy.deadline import HttpPool, HttpsPool
from extender.proxy.tls import client_context, identity_version
from extender.schedconfig.extenders import ExtenderConfig
from extender.wire.limits import MAX_BODY_BYTES

log = logging.getLogger(__name__)

_KEPT_CONNECTIONS = 128
_HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "kube-extender"}
_PASSED_HEADERS = ("Content-Type", "Content-Encoding", "Location")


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
