"""What kube-scheduler makes of a reply: the outcome that it acts on, and what is amiss."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import NamedTuple

import msgspec

from extender.errors import InputError
from extender.model import schema
from extender.model.frozen import FrozenDict
from extender.text import some
from extender.wire.decoding import members
from extender.wire.protocol import MAX_EXTENDER_SCORE, Failure, Reply
from extender.wire.results import (
    ExtenderFilterResult,
    ExtenderPreemptionResult,
    HostPriorityList,
    MetaVictims,
    Result,
    first_value,
    node_names,
    read_bind_node,
    read_result,
    victim_uids,
)

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Offer(NamedTuple):
    nodes: Sequence[str]
    names_only: bool
    """As with `nodeCacheCapable`."""
    placed: Mapping[str, str] = FrozenDict()
    """The node of each pod that is known, by UID. A request tells only of its victims."""
    every_pod: bool = False
    """Whether `placed` is the whole cluster."""

    def within(self, cluster: Mapping[str, str]) -> "Offer":
        """With a cluster's placed pods. One that lacks the offered victims is not what the request is about."""
        is_whole = bool(self.placed) and self.placed.items() <= cluster.items()
        return self._replace(placed=cluster, every_pod=True) if is_whole else self


class FailedNode(NamedTuple):
    reason: str
    unresolvable: bool


class ProtocolWarning(NamedTuple):
    """Something that the extender's author cannot have meant."""

    code: str
    text: str
    harmful: bool


@dataclass(frozen=True)
class CallOutcome:
    failure: Failure = Failure.NONE
    """After a failure nothing else in the reply counts."""
    error: str = ""
    status: int = 200
    feasible: Sequence[str] = ()
    rejected: Mapping[str, FailedNode] = field(default_factory=dict)
    scores: Mapping[str, int] = field(default_factory=dict)
    """Of every offered node."""
    victims: Mapping[str, MetaVictims] = field(default_factory=dict)
    warnings: Sequence[ProtocolWarning] = ()


def read_offer(verb: str, request: bytes) -> Offer:
    """Raises InputError for a request that cannot be read."""
    if verb == "bind":
        return Offer([read_bind_node(request)], True)
    given = members(request, "the request")
    if verb == "preempt":
        whole = given.get("nodenametovictims")
        victims = whole or given.get("nodenametometavictims") or b"{}"
        by_node = schema.decode(victims, dict[str, msgspec.Raw], "the victims")
        placed = {uid: node for node, each in by_node.items() for uid in victim_uids(each, whole is not None)}
        return Offer(list(by_node), whole is None, placed)
    names, nodes = given.get("nodenames"), node_names(given.get("nodes"))
    if nodes or names is None:
        return Offer(nodes, False)
    return Offer(schema.decode(names, list[str], "NodeNames"), True)


def read_outcome(verb: str, offer: Offer, reply: Reply) -> CallOutcome:
    if not reply.failure.has_reply:
        return CallOutcome(reply.failure, reply.error, reply.status)
    if reply.status != 200:
        said = f"status {reply.status}"
        message = reply.error if reply.error.startswith(said) else f"{said}: {reply.error}"
        return CallOutcome(Failure.STATUS, message.removesuffix(": "), reply.status)
    try:
        result = read_result(verb, reply.body)
    except InputError as error:
        if verb == "prioritize" and (score := _fractional_score(reply.body)) is not None:
            return CallOutcome(Failure.FRACTIONAL_SCORE, f"the score {score} is not written as a whole number")
        return CallOutcome(Failure.UNPARSABLE, str(error))
    if result.error:
        return CallOutcome(Failure.ERROR, result.error)
    if refused := _refused(offer, result):
        return refused
    match result:
        case ExtenderFilterResult():
            return _filtered(offer, result)
        case HostPriorityList():
            return _scored(offer, result.scores)
        case ExtenderPreemptionResult():
            return _preempted(offer, result, reply.body)
    return CallOutcome()


def judged(verb: str, request: bytes, reply: Reply, result: Result | None) -> Reply:
    """The reply, marked as failed if kube-scheduler decodes it to `result` and then refuses that."""
    # Reading the offer of whole nodes is slow, and kube-scheduler checks only names and victims.
    checked = result.names if isinstance(result, ExtenderFilterResult) else isinstance(result, ExtenderPreemptionResult)
    if reply.failure or result is None or not checked:
        return reply
    try:
        refused = _refused(read_offer(verb, request), result)
    except InputError:
        return reply
    return reply._replace(failure=refused.failure, error=refused.error) if refused else reply


def _refused(offer: Offer, result: Result) -> CallOutcome | None:
    match result:
        case ExtenderFilterResult(names) if offer.names_only and (strangers := _not_offered(offer, names or ())):
            text = f"the reply passes {some(list(dict.fromkeys(strangers)))}, which the request did not offer"
            return CallOutcome(Failure.UNKNOWN_NODE, text)
        case ExtenderPreemptionResult(victims):
            if absent := _victims_where(offer, victims, placed=False):
                text = f"the reply names a victim by a UID that no pod on its node has: {some(absent)}"
                return CallOutcome(Failure.UNKNOWN_VICTIM, text)
            if spared := [node for node, each in victims.items() if not each.uids]:
                text = f"the reply keeps {some(spared)} with no victims; a node that is not wanted must be left out"
                return CallOutcome(Failure.NO_VICTIMS, text)
    return None


def _victims_where(offer: Offer, victims: Mapping[str, MetaVictims], *, placed: bool | None) -> list[str]:
    """The victims that are on their node, or are not, or for None, of which that cannot be told."""
    # An API server gives every pod a UUID. Only a hand-made request has other UIDs.
    only_uuids = bool(offer.placed) and all(map(_UUID.fullmatch, offer.placed))

    def is_on(node: str, uid: str) -> bool | None:
        if uid in offer.placed:
            return offer.placed[uid] == node
        return False if offer.every_pod or not uid or (only_uuids and not _UUID.fullmatch(uid)) else None

    return [f'"{uid}" on {node}' for node, each in victims.items() for uid in each.uids if is_on(node, uid) is placed]


def _filtered(offer: Offer, result: ExtenderFilterResult) -> CallOutcome:
    feasible = dict.fromkeys(result.feasible(offer.names_only))
    by_name = offer.names_only and result.names is not None
    warnings = list(_wrong_form(offer, result, by_name))
    if strangers := _not_offered(offer, feasible):
        text = f"the reply passes {some(strangers)}, which the request did not offer; whole nodes are not checked"
        warnings.append(ProtocolWarning("unknown-node", f"{text}, so the pod can land there", True))
    if strangers := _not_offered(offer, result.failed | result.unresolvable):
        text = f"the reply rejects {some(strangers)}, which the request did not offer"
        warnings.append(ProtocolWarning("unknown-node", text, False))
    if both := [name for name in result.failed | result.unresolvable if name in feasible]:
        text = f"the reply both passes and rejects {some(both)}, which counts as passing"
        warnings.append(ProtocolWarning("passed-and-rejected", text, True))
    rejected = dict.fromkeys(filterfalse(feasible.__contains__, offer.nodes), FailedNode("", False))
    for given, unresolvable in ((result.failed, False), (result.unresolvable, True)):
        by_reason = {reason: FailedNode(reason, unresolvable) for reason in set(given.values())}
        rejected |= {name: by_reason[reason] for name, reason in given.items() if name in rejected}
    return CallOutcome(feasible=list(feasible), rejected=rejected, warnings=warnings)


def _wrong_form(offer: Offer, result: ExtenderFilterResult, by_name: bool) -> Iterator[ProtocolWarning]:
    if result.whole_names and by_name and not result.names:
        yield ProtocolWarning(
            "node-form", "names were sent, so the reply's empty NodeNames counts and its Nodes do not", True
        )
    elif result.whole_names and offer.names_only and not by_name:
        yield ProtocolWarning(
            "node-form", "names were sent and whole Nodes came back, which 1.34 scores as if empty", False
        )
    elif result.names and not offer.names_only and not result.whole_names:
        yield ProtocolWarning("node-form", "whole nodes were sent and only NodeNames came back, so nothing fits", True)
    elif result.names is None and result.whole_names is None:
        judged = result.failed | result.unresolvable
        if unjudged := [name for name in offer.nodes if name not in judged]:
            text = f"the reply has neither NodeNames nor Nodes, so {some(unjudged)} cannot pass, though not rejected"
            yield ProtocolWarning("node-form", text, True)


def _scored(offer: Offer, entries: Sequence[tuple[str, int]]) -> CallOutcome:
    totals: Counter[str] = Counter()
    for host, score in entries:
        totals[host] += score
    warnings = []
    if strangers := _not_offered(offer, totals):
        text = f"the reply scores {some(strangers)}, which the request did not offer; those scores are ignored"
        warnings.append(ProtocolWarning("unknown-node", text, False))
    scores = {name: totals[name] for name in offer.nodes}
    if outside := [f"{name} ({score})" for name, score in scores.items() if not 0 <= score <= MAX_EXTENDER_SCORE]:
        effect = "are not capped, and can outweigh every other plugin"
        text = f"scores outside 0-{MAX_EXTENDER_SCORE} {effect}: {some(outside)}"
        warnings.append(ProtocolWarning("score-range", text, False))
    return CallOutcome(scores=scores, warnings=warnings)


def _preempted(offer: Offer, result: ExtenderPreemptionResult, body: bytes) -> CallOutcome:
    warnings = []
    if strangers := _not_offered(offer, result.victims):
        text = f"the reply has victims on {some(strangers)}, which the request did not offer"
        warnings.append(ProtocolWarning("unknown-node", text, False))
    if added := _victims_where(offer, result.victims, placed=None):
        text = f"the reply adds the victim {some(added)}; the request cannot tell whether such a pod is there"
        warnings.append(ProtocolWarning("unknown-victim", f"{text}, and if not, the preemption fails", False))
    value = first_value(body)
    if not result.victims and bytes(value) != b"null" and members(value, "the reply").get("nodenametovictims"):
        text = "the reply has NodeNameToVictims, but only NodeNameToMetaVictims is read, so nothing is preempted"
        warnings.append(ProtocolWarning("node-form", text, True))
    return CallOutcome(victims=result.victims, warnings=warnings)


def _not_offered(offer: Offer, names: Collection[str]) -> list[str]:
    offered = set(offer.nodes if names else ())
    return [name or '""' for name in names if name not in offered]


def _fractional_score(body: bytes) -> float | None:
    """Go refuses even `5.0` for an integer."""
    try:
        entries = schema.decode(first_value(body), list[dict[str, object] | None])
    except InputError:
        return None
    scores = (value for entry in entries for key, value in (entry or {}).items() if key.lower() == "score")
    return next((score for score in scores if isinstance(score, float)), None)
