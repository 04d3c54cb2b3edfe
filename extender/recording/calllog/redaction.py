"""Taking likely secrets out of a body before it is stored.

It works on the bytes, so all else stays exactly as it was sent, and a body that is not valid JSON is covered too.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

MARK = b'"[redacted]"'

_PIECE = 1 << 17
_LOWER_CASE = 0x20

# A string may be cut off by the end of the body.
_STRING = rb'"(?:[^"\\]++|\\.?)*+(?:"|\Z)'
_ENV_KEY = re.compile(rb'"[eE][nN][vV]')
_ENV_LIST = re.compile(rb'"env"\s*+:\s*+\[(?:[^\]"]++|%s)*+' % _STRING, re.I | re.S)
_VALUE_OR_OTHER_STRING = re.compile(rb'("value"\s*+:\s*+)(?:%s|[-\d][-+.\w]*+)|%s' % (_STRING, _STRING), re.I | re.S)
_LAST_APPLIED = re.compile(rb'(last-applied-configuration"\s*+:\s*+)%s' % _STRING, re.S)


def redact(body: bytes) -> bytes:
    """Replace literal env values and kubectl's copy of the manifest. A body with neither is returned as it is."""
    return _without_env(_without_applied(body))


def redact_own_call(request: bytes, reply: bytes) -> tuple[bytes, bytes]:
    """The plugins' replies hold no pod, and only the request's nodes, so most need no search."""
    cleaned = _without_applied(request)
    return _without_env(cleaned), reply if cleaned is request else _without_applied(reply)


def _without_applied(body: bytes) -> bytes:
    # Finding one byte is many times faster than finding a word, and most of a long list of names comes after both.
    if body.find(b"last-applied-configuration", 0, body.rfind(b"/") + 32) < 0:
        return body
    return _LAST_APPLIED.sub(lambda found: found[1] + MARK, body)


def _without_env(body: bytes) -> bytes:
    pieces: list[bytes | memoryview] = []
    done = 0
    for start in _possible_env_keys(body):
        if start >= done and (found := _ENV_LIST.match(body, start)):
            pieces += [memoryview(body)[done:start], _without_values(found[0])]
            done = found.end()
    return b"".join([*pieces, memoryview(body)[done:]]) if pieces else body


def _possible_env_keys(body: bytes) -> Iterator[int]:
    """Where `"env` may begin, in any letter case. On megabytes of whole nodes NumPy is the faster by far."""
    end = body.rfind(b"[")
    if end < _PIECE:
        yield from (found.start() for found in _ENV_KEY.finditer(body, 0, end))
        return
    chars = np.frombuffer(body, np.uint8)
    for start in range(3, end, _PIECE):
        at = ((chars[start : start + _PIECE] | _LOWER_CASE) == ord("v")).nonzero()[0] + (start - 3)
        yield from at[(chars[at] == ord('"')) & ((chars[at + 2] | _LOWER_CASE) == ord("n"))].tolist()


@lru_cache(maxsize=8)  # A pod comes with two calls, and the next pod often has the same list.
def _without_values(env_list: bytes) -> bytes:
    return _VALUE_OR_OTHER_STRING.sub(_hide_value, env_list)


def _hide_value(found: re.Match[bytes]) -> bytes:
    return found[1] + MARK if found[1] else found[0]
