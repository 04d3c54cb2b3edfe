"""Templates, in which every value is text."""

from datetime import UTC, datetime
from functools import cache
from typing import Any

from flask import Response, url_for
from jinja2 import Environment, PackageLoader, StrictUndefined

from extender.analysis import text

# No script runs and nothing comes from elsewhere, even if some text should escape as markup.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def page(template: str, status: int = 200, **values: Any) -> Response:
    return Response(_environment().get_template(template).render(values), status, _HEADERS)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("extender.server.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(url_for=url_for, percent=_percent)
    environment.filters.update(
        counted=text.counted,
        ms=text.milliseconds,
        number=text.number,
        shortened=text.shortened,
        some=text.some,
        moment=_moment,
    )
    return environment


def _visible(value: object) -> object:
    return text.visible(value, "\n") if type(value) is str else value


def _percent(part: float, whole: float) -> str:
    """The length of a bar."""
    return f"{min(max(100 * part / whole, 0), 100) if whole > 0 else 0:.2f}%"


def _moment(time: float | datetime) -> datetime:
    return time if isinstance(time, datetime) else datetime.fromtimestamp(time, UTC)
