"""Warnings about where a simulation may differ from the cluster."""

import logging
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress

import msgspec

from extender.errors import InvalidPod
from extender.model import schema
from extender.model.pod import Pod
from extender.scheduler.unported import unchecked_claims, unported_needs
from extender.simulation.controllers import Controllers
from extender.simulation.initial_state import InitialState
from extender.simulation.objects import Objects

log = logging.getLogger(__name__)


class _DeviceClassSpec(schema.Partial, frozen=True):
    extended_resource_name: str | None = None


class _DeviceClass(schema.Partial, frozen=True):
    spec: _DeviceClassSpec | None = None


def warn_of_doubts(
    objects: Objects, state: InitialState, controllers: Controllers, profiles: Collection[str], no_storage: str
) -> None:
    """Each is said once, with the first pod or workload that it is about."""
    doubts: dict[str, dict[str, None]] = defaultdict(dict)
    node_names = {node.name for node in state.nodes.values()}
    classes = (entry.read(_DeviceClass).spec for entry in objects.of_kind("DeviceClass"))
    device_resources = {spec.extended_resource_name or "" for spec in classes if spec}
    if not node_names:
        log.warning("there are no nodes; add `kubectl get nodes -o yaml` to the files, or pass --kubeconfig")
    for pod, _, _ in state.members.values():
        found = []
        if pod.finished:
            continue
        if pod.node_name and pod.node_name not in node_names:
            found.append("bound to a node that is not in the input, so not counted")
        elif pod.node_name and pod.terminating:
            found.append("terminating, and counted as still holding its room")
        elif isinstance(pod, Pod) and not pod.node_name and not pod.terminating:
            pod = msgspec.structs.replace(pod)  # What is read on demand would stay in memory with the original.
            needs = unchecked_claims(pod, no_storage) + unported_needs(pod, device_resources)
            found += [f"{need}; the result ignores that" for need in needs]
            with suppress(InvalidPod):  # Its attempt says so.
                found += [
                    f"{each.defect}; the term matches no node" for each in pod.required_nodes.terms if each.defect
                ]
            if len(profiles) == 1 and pod.scheduler_name not in (*profiles, "default-scheduler"):
                found.append(f"meant for the scheduler {pod.scheduler_name}, but tried with the only profile")
        for doubt in found:
            doubts[doubt][(not pod.node_name and controllers.workload_of(pod)) or f"Pod {pod}"] = None
    for doubt, subjects in doubts.items():
        first, *rest = subjects
        log.warning("%s%s: %s", first, f" and {len(rest):,} more" if rest else "", doubt)
