"""Keeping web pages out. A browser reaches loopback, and shows a client certificate, for whatever page it has open."""

import ipaddress
import logging
import re
from collections.abc import Iterable
from functools import lru_cache
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from extender.server.access import Access
from extender.wire.protocol import error_reply

log = logging.getLogger(__name__)

PROBE_PATHS = ("/healthz", "/readyz", "/metrics")
_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+?)\.?)(?::[0-9]*)?")
_NOT_PUBLIC = (".localhost", ".svc", ".svc.cluster.local")
_READING = ("GET", "HEAD")


class Guard:
    """WSGI middleware, since the verbs are answered without Flask's request hooks."""

    def __init__(self, app: WSGIApplication, access: Access) -> None:
        self._app = app
        self._access = access
        self._knows = lru_cache(maxsize=64)(self._is_ours)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if objection := self._objection(environ):
            log.warning("refused a request: %s", objection)
            return _refuse(start_response, HTTPStatus.FORBIDDEN, objection)
        return self._app(environ, start_response)

    def _objection(self, environ: WSGIEnvironment) -> str:
        host, origin = environ.get("HTTP_HOST", ""), environ.get("HTTP_ORIGIN")
        reading = environ["REQUEST_METHOD"] in _READING
        # A browser sends an Origin with every POST, and none of our own pages posts.
        if origin is not None and not (reading and origin in (f"http://{host}", f"https://{host}")):
            return f"it comes from a web page, at {origin[:200]!r}"
        if environ.get("HTTP_SEC_FETCH_SITE") in ("cross-site", "same-site") and not (
            reading and environ.get("HTTP_SEC_FETCH_DEST") == "document"
        ):
            return "it comes from another site's web page, which may only link here"
        # So this POST is no browser's, and a scheduler on another host may know us by any name.
        if self._knows(host) or (self._access.insecure and not reading):
            return ""
        return f"the host {host[:200]!r} is not known to be this service; if it is, add its name with --allow-host"

    def _is_ours(self, host: str) -> bool:
        """Whether no stranger could have pointed this name at us, to make a page of theirs our origin."""
        if not host or self._access.authenticates:
            return True
        if not (parts := _HOST.fullmatch(host.lower())):
            return False
        name = parts["name"] or parts["address"]
        if name == "localhost" or name.endswith(_NOT_PUBLIC) or name in self._access.allowed_hosts:
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return self._access.insecure and "." not in name
        return True


def probes_only(app: WSGIApplication) -> WSGIApplication:
    def respond(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] in PROBE_PATHS:
            return app(environ, start_response)
        return _refuse(start_response, HTTPStatus.NOT_FOUND, f"this port serves only {', '.join(PROBE_PATHS)}")

    return respond


def _refuse(start_response: StartResponse, status: HTTPStatus, message: str) -> list[bytes]:
    body = error_reply(message)
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    start_response(f"{status.value} {status.phrase}", headers)
    return [body]
