"""Raw JSON calls to an API server. The client's models are far too slow for a whole cluster."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3

from extender.errors import ClusterError, InputError
from extender.kube.credentials import Credential, TokenFile
from extender.kube.kubeconfig import RestConfig, choose_proxy, read_kubeconfig

_UNAUTHORIZED, TOO_MANY_REQUESTS = 401, 429
_SHORTEST_WAIT, _LONGEST_WAIT = 1.0, 60.0

_Result = TypeVar("_Result")

CONNECT_SECONDS = 5.0
CALL_SECONDS = 20.0
_KEPT_CONNECTIONS = 128


class Inconclusive(ClusterError):
    """The request may have been carried out, or may yet be."""

    def __init__(self, message: str, status: int = 0, retry_after: str = "") -> None:
        super().__init__(message, status)
        self.seconds = _wait_for(retry_after) if retry_after else 0.0


class Throttled(ClusterError):
    """The request was not carried out, and may be sent again after `seconds`."""

    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message, TOO_MANY_REQUESTS)
        self.seconds = _wait_for(retry_after)


def _wait_for(retry_after: str) -> float:
    return min(max(float(retry_after) if retry_after.isdecimal() else 0, _SHORTEST_WAIT), _LONGEST_WAIT)


def asked_wait(error: Exception) -> float:
    """The seconds that the API server asked us to stay away, with a 429 or a 5xx."""
    return error.seconds if isinstance(error, Throttled | Inconclusive) else 0.0


def patiently(call: Callable[[], _Result], seconds: float) -> _Result:
    """Repeat a throttled call when the API server says to, if that is within so many seconds of the first try."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return call()
        except Throttled as error:
            if time.monotonic() + error.seconds > deadline:
                raise
            time.sleep(error.seconds)


class ApiClient:
    def __init__(self, config: RestConfig) -> None:
        config.configuration.connection_pool_maxsize = _KEPT_CONNECTIONS
        self.server: str = config.configuration.host.rstrip("/")
        self.namespace = config.namespace
        self._config = config
        self._pool = self._new_pool()
        self._lock = threading.Lock()
        self._certificate = ""
        self._certificate_file: IO[str] | None = None

    @staticmethod
    def from_kubeconfig(path: Path, context: str | None = None) -> "ApiClient":
        return ApiClient(read_kubeconfig(path, context))

    @staticmethod
    def in_cluster() -> "ApiClient":
        from kubernetes import client, config

        if not os.environ.get("KUBERNETES_SERVICE_HOST"):
            raise InputError("--in-cluster works only inside a pod: KUBERNETES_SERVICE_HOST is not set")
        configuration = client.Configuration()
        try:
            config.load_incluster_config(client_configuration=configuration)
        except config.ConfigException as error:
            raise InputError(f"--in-cluster: {error}") from None
        choose_proxy(configuration)
        return ApiClient(RestConfig(configuration, TokenFile(Path(config.incluster_config.SERVICE_TOKEN_FILENAME))))

    def call(self, method: str, path: str, body: object = None, query: Mapping[str, object] | None = None) -> bytes:
        """One call, sent again only after a 401, with renewed credentials. PATCH is a merge patch."""
        with self._translating_errors():
            return self._open(method, path, body, query, CALL_SECONDS, stream=False).data

    def stream(self, path: str, query: Mapping[str, object], silence_seconds: float) -> Iterator[list[bytes]]:
        """The lines of a reply, in the batches that they arrive in."""
        with self._translating_errors():
            reply = self._open("GET", path, None, query, silence_seconds, stream=True)
            try:
                partial = b""
                while chunk := reply.read1(1 << 16):
                    *lines, partial = (partial + chunk).split(b"\n")
                    yield lines
            finally:
                reply.close()
                reply.release_conn()

    def close(self) -> None:
        self._pool.clear()

    def _open(
        self, method: str, path: str, body: object, query: Mapping[str, object] | None, seconds: float, stream: bool
    ) -> urllib3.BaseHTTPResponse:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "kube-extender"}

        def send(credential: Credential | None) -> urllib3.BaseHTTPResponse:
            return self._pool_for(credential).urlopen(
                method,
                self.server + path + (f"?{urlencode(query)}" if query else ""),
                body=None if body is None else msgspec.json.encode(body),
                headers=self._identity(credential) | headers,
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=seconds),
                retries=False,
                redirect=False,
                preload_content=not stream,
            )

        source = self._config.credentials
        reply = send(credential := source.read() if source else None)
        if reply.status == _UNAUTHORIZED:
            self._pool.clear()  # A connection keeps the certificate that it began with.
            if source and (renewed := source.read(credential)) != credential:
                reply.close()
                reply = send(renewed)
        if reply.status >= 300:
            message = status_message(reply.data) or f"HTTP {reply.status}"
            asked = reply.headers.get("Retry-After", "")
            if reply.status == TOO_MANY_REQUESTS:
                raise Throttled(message, asked)
            raise (
                Inconclusive(message, reply.status, asked)
                if reply.status >= 500
                else ClusterError(message, reply.status)
            )
        return reply

    def _identity(self, credential: Credential | None) -> urllib3.HTTPHeaderDict:
        headers = urllib3.HTTPHeaderDict(self._config.impersonation)
        if credential is None:
            settings = self._config.configuration.auth_settings().values()
            headers.update({auth["key"]: auth["value"] for auth in settings if auth["value"]})
        elif credential.token:
            headers["Authorization"] = f"Bearer {credential.token}"
        return headers

    def _pool_for(self, credential: Credential | None) -> urllib3.PoolManager:
        """An exec plugin's new certificate needs new connections, and `ssl` takes it only from a file."""
        pem = f"{credential.client_certificate_data}\n{credential.client_key_data}".strip() if credential else ""
        with self._lock:
            if pem != self._certificate:
                file = self._certificate_file = NamedTemporaryFile("w", suffix=".pem")  # noqa: SIM115
                print(pem, file=file, flush=True)
                self._config.configuration.cert_file = file.name if pem else None
                self._pool.clear()
                self._pool, self._certificate = self._new_pool(), pem
            return self._pool

    def _new_pool(self) -> urllib3.PoolManager:
        from kubernetes.client.rest import RESTClientObject

        pool: urllib3.PoolManager = RESTClientObject(self._config.configuration).pool_manager
        return pool

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            if isinstance(error, urllib3.exceptions.ReadTimeoutError):
                self._pool.clear()  # The idle connections may be as dead, and each would cost a call its timeout.
            unsent = isinstance(error, urllib3.exceptions.ConnectTimeoutError)  # A refused connection is one too.
            message = f"no answer from the API server at {self.server}: {error}"
            raise (ClusterError if unsent else Inconclusive)(message) from None


def status_message(body: bytes) -> str:
    try:
        return str(msgspec.json.decode(body)["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        return body[:200].decode(errors="replace").strip()
