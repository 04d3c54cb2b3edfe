"""What kube-scheduler expects back."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from extender.framework.records import FilterRecord
from extender.framework.status import Code
from extender.wire.requests import Victims


class _FilterReply(msgspec.Struct, rename="pascal"):
    nodes: Any
    node_names: Sequence[str] | None
    failed_nodes: Mapping[str, str]
    failed_and_unresolvable_nodes: Mapping[str, str]
    error: str = ""


class _HostPriority(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


def names_reply(names: Sequence[str], failed: Mapping[str, str], unresolvable: Mapping[str, str]) -> bytes:
    return msgspec.json.encode(_FilterReply(None, names, failed, unresolvable))


def nodes_reply(nodes: Iterable[bytes], failed: Mapping[str, str], unresolvable: Mapping[str, str]) -> bytes:
    node_list = {"metadata": {}, "items": [msgspec.Raw(json) for json in nodes]}
    return msgspec.json.encode(_FilterReply(node_list, None, failed, unresolvable))


def prioritize_reply(names: Iterable[str], scores: Iterable[int]) -> bytes:
    return msgspec.json.encode(list(map(_HostPriority, names, scores)))


def preempt_reply(kept: Mapping[str, Victims]) -> bytes:
    by_node = {
        node: {"Pods": [{"UID": uid} for uid in victims.uids], "NumPDBViolations": victims.pdb_violations}
        for node, victims in kept.items()
    }
    return msgspec.json.encode({"NodeNameToMetaVictims": by_node})


def passed_nodes(filtered: FilterRecord) -> Sequence[str]:
    if not filtered.outcomes.any():
        return filtered.node_names
    return list(compress(filtered.node_names, (filtered.outcomes == 0).tolist()))


def failed_nodes(filtered: FilterRecord) -> tuple[dict[str, str], dict[str, str]]:
    """The messages of the nodes that preemption could help, and of those that it could not."""
    statuses = [verdict.status for verdict in filtered.verdicts]
    messages = np.array([status.message for status in statuses], object)

    def of(wanted: list[bool]) -> dict[str, str]:
        if not any(wanted):
            return {}
        mask = np.array(wanted)[filtered.outcomes]
        return dict(
            zip(compress(filtered.node_names, mask.tolist()), messages[filtered.outcomes[mask]].tolist(), strict=True)
        )

    resolvable = [status.code == Code.UNSCHEDULABLE for status in statuses]
    return of(resolvable), of([status.is_rejected and status.code != Code.UNSCHEDULABLE for status in statuses])
