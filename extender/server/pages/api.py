"""What `explain --url` and `calls --url` ask."""

from collections.abc import Callable, Iterator
from functools import wraps
from itertools import chain, islice
from typing import Any

from flask import Flask, Response, request
from marshmallow import EXCLUDE, Schema, ValidationError, fields, validate

from extender.analysis.explain.pods import NotRecorded, PodHistory
from extender.analysis.sources import EXPLAIN_PATH, EXPORT_PATH, JSON_LINES
from extender.calllog.lines import to_line
from extender.calllog.reader import LARGEST_ID, CallReader
from extender.calllog.transfer import export_lines
from extender.errors import InputError, field_errors
from extender.server.responses import error_response, json_response
from extender.wire.answer import VERBS


class _ExplainQuery(Schema):
    namespace = fields.String(load_default="default")
    pod = fields.String(required=True)
    attempt = fields.Integer(load_default=-1)
    node = fields.String(load_default="")


class _ExportQuery(Schema):
    namespace = fields.String()
    pod = fields.String()
    verb = fields.String(validate=validate.OneOf(VERBS))
    extender = fields.String()
    failed = fields.Boolean()
    since = fields.Float()
    after = fields.Integer(validate=validate.Range(0, LARGEST_ID - 1))
    before = fields.Integer(validate=validate.Range(0, LARGEST_ID))


class _SummariesQuery(_ExportQuery):
    limit = fields.Integer(validate=validate.Range(1, 100_000))
    newest = fields.Boolean()


def add_routes(app: Flask, reader: CallReader) -> None:
    @app.get(EXPLAIN_PATH)
    @_answering
    def explain() -> Response:
        query = _query(_ExplainQuery())
        history = PodHistory(reader, query["namespace"], query["pod"])
        return json_response(history.explain(query["attempt"], query["node"]))

    @app.get(EXPORT_PATH)
    @_answering
    def export() -> Response:
        if "brief" in request.args:
            lines: Iterator[str] = map(to_line, reader.calls(**_query(_SummariesQuery())))
        else:
            lines = export_lines(reader, **_query(_ExportQuery()))
        # The first line is read here, while a failure can still change the status.
        response = Response(chain(list(islice(lines, 1)), lines), content_type=JSON_LINES)
        response.headers["Content-Disposition"] = "attachment; filename=calls.jsonl"
        return response


def _query(schema: Schema) -> Any:
    return schema.load({key: value for key, value in request.args.items() if value}, unknown=EXCLUDE)


def _answering(view: Callable[[], Response]) -> Callable[[], Response]:
    @wraps(view)
    def respond() -> Response:
        try:
            return view()
        except ValidationError as error:
            return error_response(400, field_errors(error.messages))
        except InputError as error:
            return error_response(404 if isinstance(error, NotRecorded) else 503, str(error))

    return respond
