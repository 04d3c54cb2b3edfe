"""The change to a pod's annotations that puts new results on it."""

import logging
import re
from collections.abc import Mapping

import msgspec

from extender.reflector.tables import HISTORY, Tables
from extender.reflector.truncate import CUT, MAX_ANNOTATION_BYTES, fit, size_of
from extender.results import ANNOTATION_PREFIX

log = logging.getLogger(__name__)

VERDICT = "kube-extender/verdict"
"""A digest of why the pod was pending, so that a restarted process does not write the same verdict again."""

_NAME = r"[a-z0-9](?:[-a-z0-9_.]{0,61}[a-z0-9])?"
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_LABEL}(?:\.{_LABEL})*/)?{_NAME}", re.I | re.A)


def annotation_patch(
    current: Mapping[str, str], results: Mapping[str, str], tables: Tables, verdict: str, *, same_attempt: bool
) -> dict[str, str | None]:
    """The results that are on the pod move into the history, unless they are an earlier view of the same attempt."""
    for key in results:
        if not _KEY.fullmatch(key):
            log.warning("the result %r is not put on pods, since its key is not a valid annotation key", key)
    valid = {key: value for key, value in results.items() if _KEY.fullmatch(key)}
    ours = {
        key: value
        for key, value in current.items()
        if key.startswith(ANNOTATION_PREFIX) or key in (CUT, VERDICT, *valid)
    }
    history = _history(ours.get(HISTORY, "[]"))
    if HISTORY in ours and not same_attempt:
        history.append({key: value for key, value in ours.items() if key not in (HISTORY, VERDICT)})
    marks = {VERDICT: verdict} if verdict else {}
    room = MAX_ANNOTATION_BYTES - (size_of(current) - size_of(ours)) - size_of(marks)
    fitted = fit(valid, tables, history, room)
    return {**dict.fromkeys(ours), **fitted, **marks} if fitted else {}


def _history(text: str) -> list[dict[str, str]]:
    try:
        return msgspec.json.decode(text, type=list[dict[str, str]])
    except msgspec.DecodeError:
        return []
