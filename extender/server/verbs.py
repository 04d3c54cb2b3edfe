"""The routes that kube-scheduler calls."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, Response, request
from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.http import HTTP_STATUS_CODES

from extender.schedconfig.extenders import PROXY_PATH
from extender.server.api import JSON
from extender.service.serve import ServeProcess
from extender.wire.protocol import EXTENDER_NAME, MAX_BODY_BYTES, VERBS, Answer

_TOO_LARGE = Answer.refusal(413, f"the request is larger than the limit of {MAX_BODY_BYTES >> 20} MiB")


def add_routes(app: Flask, service: ServeProcess) -> None:
    def answer(verb: str) -> Response:
        given = _answer(service, verb, read_body())
        return Response(given.body, given.status, content_type=JSON)

    for verb in VERBS:
        app.add_url_rule(f"/{verb}", verb, answer, methods=["POST"], defaults={"verb": verb})
    app.wsgi_app = _with_shortcut(app.wsgi_app, service)  # type: ignore[method-assign,assignment]


def _with_shortcut(routes: WSGIApplication, service: ServeProcess) -> WSGIApplication:
    """Answer a call in kube-scheduler's own form without a request context, which costs a sixth of a pod's time."""
    verbs = {f"/{verb}": verb for verb in VERBS}

    def respond(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        verb, length = verbs.get(environ["PATH_INFO"]), environ.get("CONTENT_LENGTH", "")
        if not (verb and environ["REQUEST_METHOD"] == "POST" and length.isdecimal() and int(length) <= MAX_BODY_BYTES):
            return routes(environ, start_response)
        given = _answer(service, verb, _whole(environ["wsgi.input"].read(int(length)), int(length)))
        headers = [("Content-Type", JSON), ("Content-Length", str(len(given.body)))]
        start_response(f"{given.status} {HTTP_STATUS_CODES[given.status]}", headers)
        return [given.body]

    return respond


def read_body() -> bytes | Answer:
    """The body, or its refusal. A declared length over the limit is refused without reading anything."""
    if (length := request.content_length) is not None:
        return _TOO_LARGE if length > MAX_BODY_BYTES else _whole(request.input_stream.read(length), length)
    try:
        body = request.get_data(cache=False)
    except RequestEntityTooLarge:
        return _TOO_LARGE
    return body if len(body) < MAX_BODY_BYTES else _TOO_LARGE


def _whole(body: bytes, length: int) -> bytes | Answer:
    if len(body) < length:
        return Answer.refusal(400, f"the request ended after {len(body)} of its {length} bytes")
    return body


def _answer(service: ServeProcess, verb: str, body: bytes | Answer) -> Answer:
    return service.refuse(EXTENDER_NAME, verb, body) if isinstance(body, Answer) else service.call(verb, body)


class _Untouched(Response):
    """Adds no content type to a reply that had none."""

    default_mimetype = None


def add_proxy_routes(app: Flask, service: ServeProcess) -> None:
    @app.post(f"{PROXY_PATH}<any({', '.join(VERBS)}):verb>/<int:index>")
    def forward(verb: str, index: int) -> Response:
        if isinstance(body := read_body(), Answer):
            answer = service.refuse(service.proxy.name_of(index), verb, body)
        else:
            answer = service.forward(index, verb, body)
        return _Untouched(answer.body, answer.status, answer.headers)
