"""The pages."""

from pathlib import Path

from flask import Blueprint, Response, send_from_directory
from marshmallow import Schema, ValidationError, fields, validate

from extender.errors import InputError, field_errors
from extender.explain.overview import recent_pods, recent_traffic
from extender.explain.pods import NotRecorded, PodHistory
from extender.recording.calllog.reader import LARGEST_ID, CallReader
from extender.server.api import read_query
from extender.server.pages import views
from extender.server.pages.views import page

_STATIC = Path(__file__).with_name("static")


class _Query(Schema):
    q = fields.String()
    before = fields.Integer(validate=validate.Range(0, LARGEST_ID))
    attempt = fields.Integer()
    node = fields.String()
    rejection = fields.Integer(validate=validate.Range(min=0))
    page = fields.Integer(validate=validate.Range(min=1))


def blueprint(reader: CallReader) -> Blueprint:
    routes = Blueprint("pages", __name__)

    @routes.get("/")
    def pods_page() -> Response:
        query = read_query(_Query())
        search, before = query.get("q", ""), query.get("before", 0)
        traffic = [] if search or before else recent_traffic(reader)
        charts = [(each, views.Chart.of(each)) for each in traffic]
        return page("pods.html", found=recent_pods(reader, search, before), charts=charts, search=search, before=before)

    @routes.get("/pods/<namespace>/<path:pod>")
    def pod_page(namespace: str, pod: str) -> Response:
        query, history = read_query(_Query()), PodHistory(reader, namespace, pod)
        found = history.explain(query.get("attempt", -1), query.get("node", ""))
        attempts = views.attempts_around(history, found.attempt)
        table = views.NodeTable.of(found, query.get("rejection"), query.get("page", 1))
        return page("pod.html", found=found, attempts=attempts, table=table)

    @routes.get(f"/calls/<int(max={LARGEST_ID - 1}):call_id>")
    def call_page(call_id: int) -> Response:
        if (found := reader.call(call_id)) is None:
            raise NotRecorded(f"there is no call {call_id}; it may have been pruned")
        call, payload = found
        attempts = reader.attempts(call.namespace, call.pod) if call.pod else []
        attempt = next((number for number, each in enumerate(attempts, 1) if call_id in each.ids), None)
        return page("call.html", call=call, attempt=attempt, parts=views.sections_of(payload))

    @routes.get("/static/<name>")
    def page_asset(name: str) -> Response:
        return send_from_directory(_STATIC, name)

    @routes.errorhandler(ValidationError)
    def bad_address(error: ValidationError) -> Response:
        return page("error.html", 400, title="Bad address", message=field_errors(error.messages), matches=[])

    @routes.errorhandler(NotRecorded)
    def not_recorded(error: NotRecorded) -> Response:
        return page("error.html", 404, title="Not on record", message=error.message, matches=error.matches)

    @routes.errorhandler(InputError)
    def unreadable(error: InputError) -> Response:
        return page("error.html", 503, title="The call log cannot be read", message=str(error), matches=[])

    return routes
