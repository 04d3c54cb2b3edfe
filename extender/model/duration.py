"""Go durations, such as `1m30s`."""

import re
from fractions import Fraction

from extender.errors import InputError

_NANOSECONDS = {
    "ns": 1,
    "us": 10**3,
    "\N{MICRO SIGN}s": 10**3,
    "\N{GREEK SMALL LETTER MU}s": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_TERM = re.compile(rf"([0-9]{{1,20}}(?:\.[0-9]{{0,20}})?|\.[0-9]{{1,20}})({'|'.join(_NANOSECONDS)})")
_DURATION = re.compile(rf"[+-]?(?:0|(?:{_TERM.pattern})+)")


def parse_duration(text: str) -> float:
    """The duration in seconds."""
    if not _DURATION.fullmatch(text):
        raise InputError(f"{text!r} is not a duration such as 500ms, 30s or 1h30m")
    nanoseconds = sum(int(Fraction(number) * _NANOSECONDS[unit]) for number, unit in _TERM.findall(text))
    if nanoseconds >= 2**63:
        raise InputError(f"{text!r} is longer than the longest duration, 292 years")
    return (-nanoseconds if text.startswith("-") else nanoseconds) / 1e9


def format_duration(seconds: float) -> str:
    """The text that Go prints for this many seconds."""
    nanoseconds = round(seconds * 1e9)
    if nanoseconds < 0:
        return "-" + format_duration(-seconds)
    if 0 < nanoseconds < 10**9:
        unit = next(unit for unit in ("ms", "\N{MICRO SIGN}s", "ns") if nanoseconds >= _NANOSECONDS[unit])
        return _decimal(nanoseconds, unit)
    minutes, rest = divmod(nanoseconds, _NANOSECONDS["m"])
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else "") + _decimal(rest, "s")


def _decimal(nanoseconds: int, unit: str) -> str:
    whole, part = divmod(nanoseconds, _NANOSECONDS[unit])
    digits = len(str(_NANOSECONDS[unit])) - 1
    return f"{whole}.{part:0{digits}}".rstrip("0").rstrip(".") + unit
