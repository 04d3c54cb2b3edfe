"""What kube-scheduler makes of a reply: the outcome that it acts on, and what is amiss."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from extender.analysis.text import some
from extender.errors import InputError
from extender.model import schema
from extender.wire import readings
from extender.wire.envelope import members

MAX_SCORE = 10
_ANSWERED = ("", "error", "unparsable", "status", "bad-request")
"""The call log's kinds of failure in which the reply is the extender's own."""


class Response(NamedTuple):
    status: int
    body: bytes
    failure: str = ""
    """As in the call log."""
    error: str = ""


class Offer(NamedTuple):
    nodes: Sequence[str]
    names_only: bool
    """As with `nodeCacheCapable`."""


class Rejection(NamedTuple):
    reason: str
    unresolvable: bool


class Oddity(NamedTuple):
    """Something that the extender's author cannot have meant."""

    code: str
    text: str
    harmful: bool


@dataclass(frozen=True)
class Reception:
    failure: str = ""
    """The call log's word, `fractional-score` or `unknown-node`. After a failure nothing else in the reply counts."""
    error: str = ""
    status: int = 200
    feasible: Sequence[str] = ()
    rejected: Mapping[str, Rejection] = field(default_factory=dict)
    scores: Mapping[str, int] = field(default_factory=dict)
    """Of every offered node."""
    victims: Mapping[str, readings.VictimUids] = field(default_factory=dict)
    oddities: Sequence[Oddity] = ()


def read_offer(verb: str, request: bytes) -> Offer:
    """Raises InputError for a request that cannot be read."""
    if verb == "bind":
        return Offer([readings.read_bind_node(request)], True)
    given = members(request, "the request")
    if verb == "preempt":
        whole = given.get("nodenametovictims")
        victims = whole or given.get("nodenametometavictims") or b"{}"
        return Offer(list(schema.decode(victims, dict[str, msgspec.Raw], "the victims")), whole is None)
    names, nodes = given.get("nodenames"), readings.node_names(given.get("nodes"))
    if nodes or names is None:
        return Offer(nodes, False)
    return Offer(schema.decode(names, list[str], "NodeNames"), True)


def receive(verb: str, offer: Offer, response: Response) -> Reception:
    if response.failure not in _ANSWERED:
        return Reception(response.failure, response.error, response.status)
    if response.status != 200:
        said = f"status {response.status}"
        message = response.error if response.error.startswith(said) else f"{said}: {response.error}"
        return Reception("status", message.removesuffix(": "), response.status)
    try:
        reading = readings.read_reply(verb, response.body)
    except InputError as error:
        if verb == "prioritize" and (score := _fractional_score(response.body)) is not None:
            return Reception("fractional-score", f"the score {score} is not written as a whole number")
        return Reception("unparsable", str(error))
    if reading.error:
        return Reception("error", reading.error)
    match reading:
        case readings.FilterReading():
            return _filtered(offer, reading)
        case readings.PrioritizeReading():
            return _scored(offer, reading.scores)
        case readings.PreemptReading():
            return _preempted(offer, reading, response.body)
    return Reception()


def _filtered(offer: Offer, reading: readings.FilterReading) -> Reception:
    feasible = dict.fromkeys(reading.feasible(offer.names_only))
    by_name = offer.names_only and reading.names is not None
    oddities = list(_wrong_form(offer, reading, by_name))
    if strangers := _not_offered(offer, feasible):
        if by_name:
            return Reception("unknown-node", f"the reply passes {some(strangers)}, which the request did not offer")
        text = f"the reply passes {some(strangers)}, which the request did not offer; whole nodes are not checked"
        oddities.append(Oddity("unknown-node", f"{text}, so the pod can land there", True))
    if strangers := _not_offered(offer, reading.failed | reading.unresolvable):
        text = f"the reply rejects {some(strangers)}, which the request did not offer"
        oddities.append(Oddity("unknown-node", text, False))
    if both := [name for name in reading.failed | reading.unresolvable if name in feasible]:
        text = f"the reply both passes and rejects {some(both)}, which counts as passing"
        oddities.append(Oddity("passed-and-rejected", text, True))
    rejected = {
        name: Rejection(reading.unresolvable.get(name, reading.failed.get(name, "")), name in reading.unresolvable)
        for name in offer.nodes
        if name not in feasible
    }
    return Reception(feasible=list(feasible), rejected=rejected, oddities=oddities)


def _wrong_form(offer: Offer, reading: readings.FilterReading, by_name: bool) -> Iterator[Oddity]:
    if reading.whole_names and by_name and not reading.names:
        yield Oddity("node-form", "names were sent, so the reply's empty NodeNames counts and its Nodes do not", True)
    elif reading.whole_names and offer.names_only and not by_name:
        yield Oddity("node-form", "names were sent and whole Nodes came back, which 1.34 scores as if empty", False)
    elif reading.names and not offer.names_only and not reading.whole_names:
        yield Oddity("node-form", "whole nodes were sent and only NodeNames came back, so nothing fits", True)
    elif reading.names is None and reading.whole_names is None:
        judged = reading.failed | reading.unresolvable
        if unjudged := [name for name in offer.nodes if name not in judged]:
            text = f"the reply has neither NodeNames nor Nodes, so {some(unjudged)} cannot pass, though not rejected"
            yield Oddity("node-form", text, True)


def _scored(offer: Offer, entries: Sequence[tuple[str, int]]) -> Reception:
    totals: Counter[str] = Counter()
    for host, score in entries:
        totals[host] += score
    oddities = []
    if strangers := _not_offered(offer, totals):
        text = f"the reply scores {some(strangers)}, which the request did not offer; those scores are ignored"
        oddities.append(Oddity("unknown-node", text, False))
    scores = {name: totals[name] for name in offer.nodes}
    if outside := [f"{name} ({score})" for name, score in scores.items() if not 0 <= score <= MAX_SCORE]:
        text = f"scores outside 0-{MAX_SCORE} are not capped, and can outweigh every other plugin: {some(outside)}"
        oddities.append(Oddity("score-range", text, False))
    return Reception(scores=scores, oddities=oddities)


def _preempted(offer: Offer, reading: readings.PreemptReading, body: bytes) -> Reception:
    oddities = []
    if strangers := _not_offered(offer, reading.victims):
        text = f"the reply has victims on {some(strangers)}, which the request did not offer"
        oddities.append(Oddity("unknown-node", text, False))
    value = readings.first_value(body)
    if not reading.victims and bytes(value) != b"null" and members(value, "the reply").get("nodenametovictims"):
        text = "the reply has NodeNameToVictims, but only NodeNameToMetaVictims is read, so nothing is preempted"
        oddities.append(Oddity("node-form", text, True))
    return Reception(victims=reading.victims, oddities=oddities)


def _not_offered(offer: Offer, names: Iterable[str]) -> list[str]:
    offered = set(offer.nodes)
    return [name or '""' for name in names if name not in offered]


def _fractional_score(body: bytes) -> float | None:
    """Go refuses even `5.0` for an integer."""
    try:
        entries = schema.decode(readings.first_value(body), list[dict[str, object] | None])
    except InputError:
        return None
    scores = (value for entry in entries for key, value in (entry or {}).items() if key.lower() == "score")
    return next((score for score in scores if isinstance(score, float)), None)
