"""Any extender's messages, read as kube-scheduler reads them: keys in any letter case, and null for anything."""

import json
import re
from collections.abc import Container
from typing import Any, NamedTuple, TypeAlias

import msgspec

from extender.errors import InputError
from extender.model import schema
from extender.wire.decoding import members

_REPLY = "the reply"
_BY_NODE = ("failednodes", "failedandunresolvablenodes", "nodenametometavictims", "nodenametovictims")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_SOUND_OR_LONE = re.compile(rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f][0-9a-f]{2}", re.I)


class ExtenderFilterResult(NamedTuple):
    names: list[str] | None
    """From `NodeNames`; None if that is absent."""
    whole_names: list[str] | None
    """From `Nodes`; None if that is absent."""
    failed: dict[str, str]
    unresolvable: dict[str, str]
    error: str

    def feasible(self, node_cache_capable: bool) -> list[str]:
        """Names alone count only if names were sent. With no list that counts, nothing fits."""
        return self.names if node_cache_capable and self.names is not None else self.whole_names or []


class HostPriorityList(NamedTuple):
    scores: list[tuple[str, int]]
    error: str = ""


class MetaVictims(NamedTuple):
    uids: list[str]
    pdb_violations: int


class ExtenderPreemptionResult(NamedTuple):
    victims: dict[str, MetaVictims]
    error: str = ""


class ExtenderBindingResult(NamedTuple):
    error: str


Result: TypeAlias = ExtenderFilterResult | HostPriorityList | ExtenderPreemptionResult | ExtenderBindingResult


class _HostPriority(msgspec.Struct, rename="pascal", forbid_unknown_fields=True, gc=False):
    host: str
    score: schema.Int64


def read_result(verb: str, body: bytes) -> Result:
    """Raises InputError for a reply that kube-scheduler could not decode."""
    value = first_value(body)
    if verb == "prioritize":
        return HostPriorityList(_scores(value))
    fields = _object(value, _REPLY)
    if verb == "preempt":
        by_node = _field(fields, "NodeNameToMetaVictims", dict[str, msgspec.Raw]) or {}
        return ExtenderPreemptionResult(
            {node: _victims(each, f"NodeNameToMetaVictims.{node}") for node, each in by_node.items()}
        )
    error = _field(fields, "Error", str) or ""
    if verb == "bind":
        return ExtenderBindingResult(error)
    whole = None if fields.get("nodes") is None else node_names(fields["nodes"])
    failed, unresolvable = (_reasons(fields, key) for key in ("FailedNodes", "FailedAndUnresolvableNodes"))
    return ExtenderFilterResult(_field(fields, "NodeNames", list[str]), whole, failed, unresolvable, error)


def nodes_named(result: Result) -> list[str]:
    match result:
        case ExtenderFilterResult(names, whole_names, failed, unresolvable):
            return [*(names or ()), *(whole_names or ()), *failed, *unresolvable]
        case HostPriorityList(scores):
            return [host for host, _ in scores]
        case ExtenderPreemptionResult(victims):
            return list(victims)
    return []


def only_about(reply: Any, kept: Container[str], field: str = "") -> Any:
    """A reply's JSON values, in its own spelling, without the other nodes. A whole node is cut down to its name."""
    if isinstance(reply, list):
        named = ((_name_of(each), each) for each in reply)
        return [{"metadata": {"name": name}} if field == "items" else each for name, each in named if name in kept]
    if not isinstance(reply, dict):
        return reply
    if field in _BY_NODE:
        return {node: each for node, each in reply.items() if node in kept}
    return {key: only_about(each, kept, key.lower()) for key, each in reply.items()}


def _name_of(entry: object) -> str:
    if not isinstance(entry, dict):
        return str(entry)
    return next((_name_of(each) for key, each in entry.items() if key.lower() in ("host", "metadata", "name")), "")


def read_subject(verb: str, body: bytes) -> tuple[str, str, str]:
    """The namespace, name and UID of the pod that a request is about; empty if it cannot be told."""
    try:
        fields = members(body, "the request")
        keys = ("PodNamespace", "PodName", "PodUID")
        if verb != "bind":
            fields, keys = (
                _object(_object(fields.get("pod"), "Pod").get("metadata"), "metadata"),
                ("namespace", "name", "uid"),
            )
        namespace, name, uid = (_field(fields, key, str) or "" for key in keys)
    except InputError:
        return "", "", ""
    return (namespace or "default", name, uid) if name else ("", "", "")


def read_bind_node(body: bytes) -> str:
    try:
        return _field(members(body, "the request"), "Node", str) or ""
    except InputError:
        return ""


def victim_uids(victims: msgspec.Raw, whole: bool) -> list[str]:
    """Of one node's entry in a preempt request."""
    pods = [_object(pod, "Pods") for pod in _field(_object(victims, "Victims"), "Pods", list[msgspec.Raw]) or []]
    return [_field(_object(pod.get("metadata"), "metadata") if whole else pod, "UID", str) or "" for pod in pods]


def node_names(node_list: msgspec.Raw | None) -> list[str]:
    items = _field(_object(node_list, "Nodes"), "items", list[msgspec.Raw]) or []
    return [
        _field(_object(_object(item, "Nodes.items").get("metadata"), "metadata"), "name", str) or "" for item in items
    ]


def first_value(body: bytes) -> msgspec.Raw:
    """Go's decoder stops after one JSON value, and lets invalid Unicode through."""
    body = _valid_unicode(body)
    try:
        return schema.decode(body, msgspec.Raw, _REPLY)
    except InputError:
        if not body.strip():
            raise InputError("the reply has no body") from None
        text = body.decode(errors="replace").lstrip(" \t\r\n")
        try:
            _, end = json.JSONDecoder(parse_int=str).raw_decode(text)
        except (ValueError, RecursionError):
            raise InputError(f"the reply is not JSON: {text[:100]!r}") from None
        return schema.decode(text[:end].encode(), msgspec.Raw, _REPLY)


def is_cut_short(body: bytes) -> bool:
    """Whether Go's decoder would wait for more, having met neither the end of a value nor a mistake."""
    try:
        # To msgspec half a number is a mistake.
        msgspec.json.decode(_valid_unicode(body).rstrip(b"+-.0123456789eE"), type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        return "truncated" in str(error)
    return False


def _valid_unicode(body: bytes) -> bytes:
    """With U+FFFD for invalid UTF-8 and for a lone surrogate's escape."""
    body = body if body.isascii() else body.decode(errors="replace").encode()
    if b"\\" in body and _SURROGATE.search(body):
        return _SOUND_OR_LONE.sub(lambda found: found[1] or rb"\ufffd", body)
    return body


def _object(value: msgspec.Raw | None, path: str) -> dict[str, msgspec.Raw | None]:
    return {} if value is None or value == msgspec.Raw(b"null") else members(value, path)


def _field(fields: dict[str, msgspec.Raw | None], key: str, kind: Any, path: str = "") -> Any:
    value = fields.get(key.lower())
    return None if value is None else schema.decode(value, kind, path + key)


def _reasons(fields: dict[str, msgspec.Raw | None], key: str) -> dict[str, str]:
    return dict(schema.strings(_field(fields, key, dict[str, str | None])))


def _scores(value: msgspec.Raw) -> list[tuple[str, int]]:
    try:
        return [(each.host, each.score) for each in msgspec.json.decode(value, type=list[_HostPriority])]
    except msgspec.ValidationError:
        entries = _field({_REPLY: None if value == msgspec.Raw(b"null") else value}, _REPLY, list[msgspec.Raw]) or []
    scores = []
    for index, entry in enumerate(entries):
        fields = _object(entry, f"[{index}]")
        host, score = _field(fields, "Host", str, f"[{index}]."), _field(fields, "Score", schema.Int64, f"[{index}].")
        scores.append((host or "", score or 0))
    return scores


def _victims(value: msgspec.Raw, path: str) -> MetaVictims:
    fields = _object(value, path)
    pods = _field(fields, "Pods", list[msgspec.Raw], f"{path}.") or []
    uids = [_field(_object(pod, f"{path}.Pods"), "UID", str, f"{path}.Pods.") or "" for pod in pods]
    return MetaVictims(uids, _field(fields, "NumPDBViolations", schema.Int64, f"{path}.") or 0)
