"""Taking likely secrets out of a body before it is stored.

It works on the bytes, so all else stays exactly as it was sent, and a body that is not valid JSON is covered too.
"""

import re

MARK = b'"[redacted]"'

# A string may be cut off by the end of the body.
_STRING = rb'"(?:[^"\\]++|\\.?)*+(?:"|\Z)'
_ENV_LIST = re.compile(rb'"env"\s*+:\s*+\[(?:[^\]"]++|%s)*+' % _STRING, re.I | re.S)
_VALUE_OR_OTHER_STRING = re.compile(rb'("value"\s*+:\s*+)(?:%s|[-\d][-+.\w]*+)|%s' % (_STRING, _STRING), re.I | re.S)
_LAST_APPLIED = re.compile(rb'(last-applied-configuration"\s*+:\s*+)%s' % _STRING, re.S)


def redact(body: bytes) -> bytes:
    """Replace literal env values and kubectl's copy of the manifest. A body with neither is returned as it is."""
    # Finding one byte is many times faster than finding a word, and most of a long list of names comes after both.
    if body.find(b"last-applied-configuration", 0, body.rfind(b"/") + 32) >= 0:
        body = _LAST_APPLIED.sub(lambda found: found[1] + MARK, body)
    if b'"env"' in body[: body.rfind(b"[") + 1].lower():
        body = _ENV_LIST.sub(lambda found: _VALUE_OR_OTHER_STRING.sub(_hide_value, found[0]), body)
    return body


def _hide_value(found: re.Match[bytes]) -> bytes:
    return found[1] + MARK if found[1] else found[0]
