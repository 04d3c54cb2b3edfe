"""The routes that forward to other people's extenders."""

from flask import Flask, Response

from extender.schedconfig.extenders import PROXY_PATH
from extender.server.service import Service
from extender.server.verbs import read_body
from extender.wire.answer import VERBS, Answer


class _Untouched(Response):
    """Adds no content type to a reply that had none."""

    default_mimetype = None


def add_routes(app: Flask, service: Service) -> None:
    @app.post(f"{PROXY_PATH}<any({', '.join(VERBS)}):verb>/<int:index>")
    def forward(verb: str, index: int) -> Response:
        if isinstance(body := read_body(), Answer):
            answer = service.refuse(service.proxy.name_of(index), verb, body)
        else:
            answer = service.forward(index, verb, body)
        return _Untouched(answer.body, answer.status, answer.headers)
