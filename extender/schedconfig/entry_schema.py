"""What an `extenders` entry may hold, in a KubeSchedulerConfiguration of any version or in a Policy."""

import base64
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from marshmallow import Schema, ValidationError, fields, pre_load, validate, validates_schema

from extender.errors import InputError, suggestion
from extender.model.duration import parse_duration

VERBS = ("filter", "prioritize", "preempt", "bind")
_MILLISECOND = 10**6


def spelling(values: Mapping[str, Any], *names: str) -> str:
    """The key that `values` uses for the field with these names, in any letter case; else the first name."""
    wanted = {name.lower() for name in names}
    return next((key for key in values if key.lower() in wanted), names[0])


def url_problem(url: str) -> str:
    """Why nothing can be sent to this URL, or nothing."""
    if re.search(r"\$[{(]?\w", url):
        return f"{url!r} has a variable that nothing has filled in"
    if re.search(r"\s", url):
        return f"{url!r} has white space in it"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return ""
    except ValueError:
        pass
    return f"{url!r} is not a URL such as http://host:8080 or https://host/path"


def _timeout(value: object) -> float:
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        if 0 < value < _MILLISECOND:
            raise ValidationError(f"a bare number counts nanoseconds; for seconds write {value:g}s")
        if abs(value) >= 2**63:
            raise ValidationError("longer than the longest duration, 292 years")
        seconds = value / 1e9
    else:
        try:
            seconds = parse_duration(str(value))
        except InputError as error:
            raise ValidationError(str(error)) from None
    if seconds < 0:
        raise ValidationError(f"{value} is negative")
    return seconds


def _base64(value: object) -> bytes:
    try:
        if isinstance(value, str):
            return base64.b64decode(re.sub(r"[\r\n]", "", value), validate=True)
    except ValueError:
        pass
    raise ValidationError("not base64; give the PEM text encoded, as by `base64 -w0`")


def _flag(key: str) -> fields.Boolean:
    return fields.Boolean(
        data_key=key, truthy={True}, falsy={False}, error_messages={"invalid": "expected true or false, without quotes"}
    )


def _file(key: str) -> fields.String:
    return fields.String(data_key=key, validate=validate.ContainsNoneOf("\0", error="a path cannot hold a NUL"))


class _GoStruct(Schema):
    error_messages = {"type": "expected a mapping"}  # noqa: RUF012 (marshmallow's own class-level table)

    @pre_load
    def _known_keys(self, data: Any, **_: object) -> Any:
        """As Go reads a Policy: any letter case, null as absent, unknown keys skipped. A near miss is a typo."""
        if not isinstance(data, Mapping):
            return data
        known = {(each.data_key or name).lower(): each.data_key or name for name, each in self.fields.items()}
        kept = {}
        for key, value in data.items():
            name = known.get(key.lower())
            if name in kept:
                raise ValidationError({key: [f"repeats {name}"]})
            if name:
                kept[name] = value
            elif nearest := suggestion(key, known.values()):
                raise ValidationError({key: [f"unknown field{nearest}"]})
        return {name: value for name, value in kept.items() if value is not None}


class _Tls(_GoStruct):
    insecure = _flag("insecure")
    server_name = fields.String(data_key="serverName")
    ca_file = _file("caFile")
    cert_file = _file("certFile")
    key_file = _file("keyFile")
    ca_data = fields.Function(deserialize=_base64, data_key="caData")
    cert_data = fields.Function(deserialize=_base64, data_key="certData")
    key_data = fields.Function(deserialize=_base64, data_key="keyData")


class _Resource(_GoStruct):
    name = fields.String(required=True)
    ignored = _flag("ignoredByScheduler")


class EntrySchema(_GoStruct):
    url_prefix = fields.String(data_key="urlPrefix")
    filter = fields.String(data_key="filterVerb")
    prioritize = fields.String(data_key="prioritizeVerb")
    preempt = fields.String(data_key="preemptVerb")
    bind = fields.String(data_key="bindVerb")
    weight = fields.Integer(
        strict=True,
        validate=validate.Range(-(2**63), 2**63 - 1, error="does not fit in 64 bits"),
        error_messages={"invalid": "expected a whole number, without quotes"},
    )
    enable_https = _flag("enableHTTPS")
    tls = fields.Nested(_Tls, data_key="tlsConfig")
    timeout = fields.Function(deserialize=_timeout, data_key="httpTimeout")
    node_cache_capable = _flag("nodeCacheCapable")
    ignorable = _flag("ignorable")
    managed_resources = fields.List(fields.Nested(_Resource), data_key="managedResources")

    @validates_schema
    def _can_be_called(self, data: Mapping[str, Any], **_: object) -> None:
        # An entry without verbs is never called: some exist only to have their `managedResources` ignored.
        if any(data.get(verb) for verb in VERBS):
            url = data.get("url_prefix")
            if problem := url_problem(url) if url else "missing, so the verbs lead nowhere":
                raise ValidationError(problem, "urlPrefix")
