"""The files given to `call`, which hold manifests, a ready request, or both."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from extender.cluster.manifests import Manifest, manifests_in, read_manifests
from extender.documents import json_documents, read_file, to_utf8
from extender.errors import InputError
from extender.wire.envelope import members
from extender.wire.requests import RequestReader

_OF_A_REQUEST = {"pod", "podname", "nodes", "nodenames", "nodenametovictims", "nodenametometavictims"}


class Inputs(NamedTuple):
    manifests: list[Manifest]
    request: bytes | None


def read_inputs(verb: str, paths: Sequence[Path]) -> Inputs:
    """`-` is standard input."""
    manifests: list[Manifest] = []
    requests = []
    for path in paths:
        if str(path) != "-" and path.is_dir():
            manifests += read_manifests([path])
            continue
        source = "standard input" if str(path) == "-" else str(path)
        content = to_utf8(sys.stdin.buffer.read(), source) if str(path) == "-" else read_file(path)
        if not (documents := json_documents(content, source)):
            raise InputError(f"{source} is empty")
        for number, document in enumerate(documents, start=1):
            origin = f"{source}, document {number}" if documents[1:] else source
            if _is_request(document, origin):
                requests.append(_checked(verb, bytes(document), origin))
            else:
                manifests += manifests_in(document, origin)
    if requests[1:]:
        raise InputError(f"the files hold {len(requests)} requests; give one")
    return Inputs(manifests, requests[0] if requests else None)


def _is_request(document: msgspec.Raw, origin: str) -> bool:
    keys = members(document, origin).keys() if bytes(memoryview(document)[:1]) == b"{" else set()
    return "kind" not in keys and bool(keys & _OF_A_REQUEST)


def _checked(verb: str, request: bytes, origin: str) -> bytes:
    reader = RequestReader()
    try:
        {"preempt": reader.preempt_args, "bind": reader.bind_args}.get(verb, reader.nodes_args)(request)
    except InputError as error:
        raise InputError(f"{origin}: not a {verb} request: {error}") from None
    return request
