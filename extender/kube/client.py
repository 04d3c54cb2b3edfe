"""Raw JSON calls to an API server. The client's models are far too slow for a whole cluster."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
import urllib3

from extender.documents import parse_documents, read_file
from extender.errors import ClusterError, InputError

TOO_MANY_REQUESTS = 429
_SHORTEST_WAIT, _LONGEST_WAIT = 1.0, 60.0

_Result = TypeVar("_Result")

CONNECT_SECONDS = 5.0
CALL_SECONDS = 20.0
_KEPT_CONNECTIONS = 128


class Inconclusive(ClusterError):
    """The request may have been carried out, or may yet be."""


class Throttled(ClusterError):
    """The request was not carried out, and may be sent again after `seconds`."""

    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message, TOO_MANY_REQUESTS)
        asked = float(retry_after) if retry_after.isdecimal() else 0
        self.seconds = min(max(asked, _SHORTEST_WAIT), _LONGEST_WAIT)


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


class TokenFile:
    """It is read for each call. The `kubernetes` client reads a kubeconfig's only once, and a pod's once a minute."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._token = ""
        if not self.read():
            raise InputError(f"{path}: the token file must hold one token and nothing else")

    def read(self) -> str:
        """While the file is being replaced, and is missing or empty, the last token stands."""
        with suppress(OSError, ValueError):
            [self._token] = self._path.read_text("ascii").split()
        return self._token


class ApiClient:
    def __init__(self, configuration: Any, token_file: TokenFile | None = None) -> None:
        from kubernetes.client.rest import RESTClientObject

        configuration.connection_pool_maxsize = _KEPT_CONNECTIONS
        if urlsplit(configuration.host).hostname in ("localhost", "127.0.0.1", "::1"):
            configuration.proxy = None  # as in kubectl, which never sends loopback traffic to $HTTPS_PROXY
        self.server: str = configuration.host.rstrip("/")
        self._configuration = configuration
        self._token_file = token_file
        self._pool: urllib3.PoolManager = RESTClientObject(configuration).pool_manager

    @staticmethod
    def from_kubeconfig(path: Path) -> "ApiClient":
        from kubernetes import client, config

        documents = parse_documents(read_file(path), str(path))
        if not documents or not isinstance(documents[0], dict) or "clusters" not in documents[0]:
            raise InputError(f"{path}: not a kubeconfig: it has no `clusters`")
        configuration = client.Configuration()
        try:
            loader = config.kube_config.KubeConfigLoader(documents[0], config_base_path=str(path.absolute().parent))
            loader.load_and_set(configuration)
            token_file = _token_file(
                documents[0], loader.current_context["context"].get("user"), path.absolute().parent
            )
        except Exception as error:  # The loader lets out whatever an odd file makes it trip over.
            raise InputError(f"{path}: not a usable kubeconfig: {error}") from None
        return ApiClient(configuration, token_file)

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
        return ApiClient(configuration, TokenFile(Path(config.incluster_config.SERVICE_TOKEN_FILENAME)))

    def call(self, method: str, path: str, body: object = None, query: Mapping[str, object] | None = None) -> bytes:
        """One call, never retried. PATCH is a merge patch."""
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
        reply = self._pool.urlopen(
            method,
            self.server + path + (f"?{urlencode(query)}" if query else ""),
            body=None if body is None else msgspec.json.encode(body),
            headers=headers | self._credentials(),
            timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=seconds),
            retries=False,
            redirect=False,
            preload_content=not stream,
        )
        if reply.status >= 300:
            message = status_message(reply.data) or f"HTTP {reply.status}"
            if reply.status == TOO_MANY_REQUESTS:
                raise Throttled(message, reply.headers.get("Retry-After", ""))
            raise (Inconclusive if reply.status >= 500 else ClusterError)(message, reply.status)
        return reply

    def _credentials(self) -> dict[str, str]:
        if self._token_file:
            return {"Authorization": f"Bearer {self._token_file.read()}"}
        # Asked for each time, since that is when the client renews a token.
        return {auth["key"]: auth["value"] for auth in self._configuration.auth_settings().values() if auth["value"]}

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


def _token_file(kubeconfig: Mapping[str, Any], user_name: str | None, folder: Path) -> TokenFile | None:
    users = (each.get("user") or {} for each in kubeconfig.get("users") or () if each["name"] == user_name)
    name = next(users, {}).get("tokenFile")
    return TokenFile(folder / name) if name else None


def status_message(body: bytes) -> str:
    try:
        return str(msgspec.json.decode(body)["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        return body[:200].decode(errors="replace").strip()
