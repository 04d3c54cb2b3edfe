"""What kube-scheduler refuses in a configuration that it could decode. A value of the wrong type is passed over."""

import re
from collections.abc import Iterable, Iterator

from extender.analysis.doctor.findings import Finding, Place
from extender.errors import InputError
from extender.model.duration import format_duration, parse_duration

SAMPLE = "percentageOfNodesToScore"
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_EXTENDED_RESOURCE = re.compile(
    rf"(?!requests\.|.*kubernetes\.io/)(?=[^/]{{1,244}}/){_LABEL}(?:\.{_LABEL})*/"
    r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
)
_LEASE_DEFAULTS = {"leaseDuration": 15.0, "renewDeadline": 10.0, "retryPeriod": 2.0}


def validation_refusals(top: Place) -> Iterator[Finding]:
    yield from _extenders((top / "extenders").items())
    yield from _profiles((top / "profiles").items())
    yield from _leader_election(top / "leaderElection")
    yield from _within(top / SAMPLE, 0, 100)
    yield from _within(top / "parallelism", 1)
    yield from _within(top / "clientConnection" / "burst", 0)
    yield from _within(top / "podInitialBackoffSeconds", 1)
    first, longest = _number(top / "podInitialBackoffSeconds", 1), _number(top / "podMaxBackoffSeconds", 10)
    if longest < first:
        cause = f"podMaxBackoffSeconds ({longest}) is less than podInitialBackoffSeconds ({first})."
        yield (top / "podMaxBackoffSeconds").refusal("invalid-value", cause, f"Set it to {first} or more.")


def _extenders(entries: list[Place]) -> Iterator[Finding]:
    for entry in entries:
        weight = (entry / "weight").value or 0
        if (entry / "prioritizeVerb").value and type(weight) is int and weight <= 0:
            yield (entry / "weight").refusal(
                "missing-weight",
                "An extender with a prioritizeVerb needs a positive weight.",
                "Add `weight: 1`, with which its scores count like those of a built-in plugin of weight 1.",
            )
    binders = [entry for entry in entries if (entry / "bindVerb").value]
    for entry in binders[1:]:
        cause = f"extenders[{binders[0].steps[-1]}] has a bindVerb too, and only one extender may bind."
        yield (entry / "bindVerb").refusal("two-binders", cause, "Remove the bindVerb of all but one.")
    names = [resource / "name" for entry in entries for resource in (entry / "managedResources").items()]
    for name in names:
        if isinstance(name.value or "", str) and not _EXTENDED_RESOURCE.fullmatch(name.value or ""):
            cause = f"{name.value or 'An empty name'} is not the name of an extended resource."
            yield name.refusal("invalid-value", cause, "Use a name in a domain of your own, as in example.com/gpu.")
    yield from _unique(names, "Let one extender manage it, once.")


def _profiles(profiles: list[Place]) -> Iterator[Finding]:
    for profile in profiles:
        yield from _within(profile / SAMPLE, 0, 100)
        yield from _unique((each / "name" for each in (profile / "pluginConfig").items()), "Merge the two entries.")
        name = profile / "schedulerName"
        if name.value == "" or (name.value is None and profiles[1:]):
            fix = "Give it one; pods that name no scheduler go to default-scheduler."
            yield name.refusal("invalid-value", "The profile has no schedulerName.", fix)
    yield from _unique((profile / "schedulerName" for profile in profiles), "Give each profile a name of its own.")


def _leader_election(election: Place) -> Iterator[Finding]:
    if (election / "leaderElect").value is False:
        return
    if (lock := election / "resourceLock").value not in (None, "", "leases"):
        yield lock.refusal("invalid-value", "The only kind of lock is leases.", "Remove resourceLock.")
    try:
        seconds = {
            key: parse_duration(str((election / key).value or 0)) or usual for key, usual in _LEASE_DEFAULTS.items()
        }
    except InputError:
        return
    for key in (key for key, value in seconds.items() if value < 0):
        yield (election / key).refusal("invalid-value", f"{key} is negative.", "Remove it, for the default.")
    if 0 < seconds["leaseDuration"] <= seconds["renewDeadline"]:
        fix = f"Make it longer than {format_duration(seconds['renewDeadline'])}."
        yield (election / "leaseDuration").refusal("invalid-value", "The lease does not outlast renewDeadline.", fix)


def _number(place: Place, default: int) -> int:
    return place.value if type(place.value) is int else default


def _within(place: Place, least: int, most: int | None = None) -> Iterator[Finding]:
    if (value := _number(place, least)) < least or (most is not None and value > most):
        allowed = f"{least} or more" if most is None else f"a number from {least} to {most}"
        yield place.refusal("invalid-value", f"{value} is out of range.", f"Write {allowed}.")


def _unique(names: Iterable[Place], fix: str) -> Iterator[Finding]:
    seen = []
    for name in names:
        if name.value and name.value in seen:
            yield name.refusal("invalid-value", f"{name.value} is listed twice.", fix)
        seen.append(name.value)
