"""What kube-scheduler refuses while it decodes its configuration, which it does strictly."""

import base64
import json
import re
from collections.abc import Iterator, Mapping

from extender.analysis.doctor.findings import Finding, Place
from extender.analysis.doctor.shapes import ARGUMENTS, CONFIGURATION, Shape
from extender.analysis.text import shortened
from extender.errors import InputError, suggestion
from extender.model.duration import format_duration, parse_duration
from extender.schedconfig.profiles import KIND
from extender.schedconfig.reading import POLICY

API_VERSION = "kubescheduler.config.k8s.io/v1"
_MILLISECOND = 10**6
_GONE = {
    "algorithmSource": "Remove it, and move the Policy's extenders to `extenders`, in this file.",
    "healthzBindAddress": "Remove it, and use the flags --bind-address and --secure-port.",
    "metricsBindAddress": "Remove it, and use the flags --bind-address and --secure-port.",
    "extenders": "Move it to the top level; check its indentation.",
}
_EXPECTED = {
    "string": "a string, in quotes",
    "bool": "true or false, without quotes",
    "int32": "a whole number of at most 32 bits, without quotes",
    "int64": "a whole number, without quotes",
    "float": "a number, without quotes",
    "duration": "a duration with its unit, such as 30s",
    "bytes": "the PEM text in base64, as from `base64 -w0`",
}


def decoding_refusals(top: Place) -> Iterator[Finding]:
    if top.config.address[-1] != (0,):
        cause = "The configuration is not the first document of its file, and nothing else in a file is read."
        yield top.error("not-first", cause, "Give it a file, or a ConfigMap's key, of its own.")
    if top.config.kind == POLICY:
        yield top.refusal(
            "api-version",
            "This is a scheduler Policy, which kube-scheduler has not read since 1.23.",
            f"Move the extenders to a {KIND} of {API_VERSION}. There, enableHttps is enableHTTPS, "
            "and httpTimeout is a duration such as 30s.",
        )
        return
    for key, wanted in (("apiVersion", API_VERSION), ("kind", KIND)):
        if (given := (top / key).value) != wanted:
            cause = f"{key} is {_shown(given) if given else 'missing'}, and only {wanted} is read."
            yield (top / key).refusal("api-version", cause, f"Write `{key}: {wanted}`.")
    yield from _check(top, CONFIGURATION)
    for profile in (top / "profiles").items():
        for entry in (profile / "pluginConfig").items():
            yield from _check(entry / "args", ARGUMENTS.get(str((entry / "name").value), "any"))


def _check(place: Place, shape: Shape) -> Iterator[Finding]:
    value = place.value
    if shape == "any" or (value is None and shape != "duration"):
        return
    if isinstance(shape, str):
        if not _is(shape, value):
            yield _wrong_type(place, _EXPECTED[shape], _as_duration(value) if shape == "duration" else "")
    elif isinstance(shape, list):
        if not isinstance(value, list):
            yield _wrong_type(place, "a list, with `- ` before each item")
        for item in place.items():
            yield from _check(item, shape[0])
    elif not isinstance(value, dict):
        yield _wrong_type(place, "a mapping")
    else:
        for key in value:
            yield from _check(place / key, shape[key]) if key in shape else [_unknown(place / key, key, shape)]


def _is(kind: str, value: object) -> bool:
    if kind in ("int32", "int64"):
        limit = 2 ** (int(kind.removeprefix("int")) - 1)
        return type(value) is int and -limit <= value < limit
    if kind in ("bool", "float"):
        return type(value) in ((bool,) if kind == "bool" else (int, float))
    if kind == "bytes" and isinstance(value, list):
        return all(type(each) is int and 0 <= each < 256 for each in value)
    if not isinstance(value, str):
        return False
    try:
        if kind == "duration":
            parse_duration(value)
        elif kind == "bytes":
            base64.b64decode(re.sub(r"[\r\n]", "", value), validate=True)
    except (InputError, ValueError):
        return False
    return True


def _as_duration(value: object) -> str:
    """A large number is a Policy's nanoseconds, and a small one was meant as seconds."""
    if type(value) is not int or not 0 <= value < 2**63:
        return ""
    return format_duration(value / 1e9) if value >= _MILLISECOND else f"{value}s"


def _wrong_type(place: Place, expected: str, example: str = "") -> Finding:
    shown = "This value" if place.steps[-1] == "keyData" else _shown(place.value)
    return place.refusal("wrong-type", f"{shown} is not what this field takes.", f"Write {example or expected}.")


def _unknown(place: Place, key: str, known: Mapping[str, Shape]) -> Finding:
    nearest = suggestion(key, known).removeprefix("; did you mean ").removesuffix("?")
    fix = _GONE.get(key) or (f"Write {nearest}." if nearest else f"Remove it. The fields here are {', '.join(known)}.")
    return place.refusal("unknown-field", f"There is no field {key} here.", fix)


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "A mapping" if isinstance(value, dict) else "A list"
    return shortened(json.dumps(value, ensure_ascii=False), 60)
