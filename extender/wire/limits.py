"""How large and how deep a message may be."""

import numpy as np

from extender.errors import InputError

MAX_BODY_BYTES = 128 << 20
MAX_DEPTH = 100

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def check_depth(json: bytes, path: str) -> None:
    """Refuse valid JSON that is nested deeper than the limit, before any Python code recurses into it."""
    if json.count(b"{") + json.count(b"[") <= MAX_DEPTH:
        return
    marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_DEPTH_CHANGE, _NOT_STRUCTURE)
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    if np.frombuffer(outside_strings, np.int8).cumsum().max(initial=0) > MAX_DEPTH:
        raise InputError(f"{path}: nested more than {MAX_DEPTH} levels deep")
