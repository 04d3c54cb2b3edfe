"""Warnings about where a simulation may differ from the cluster."""

import logging
from collections import defaultdict
from collections.abc import Collection

from extender.model.pod import Pod
from extender.scheduler import unported_need
from extender.simulation.controllers import Controllers
from extender.simulation.initial_state import InitialState

log = logging.getLogger(__name__)


def warn_of_doubts(state: InitialState, controllers: Controllers, profiles: Collection[str]) -> None:
    """Each is said once, with the first pod or workload that it is about."""
    doubts: dict[str, dict[str, None]] = defaultdict(dict)
    node_names = {node.name for node in state.nodes.values()}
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
            if need := unported_need(pod):
                found.append(f"{need}; the result ignores that")
            if len(profiles) == 1 and pod.scheduler_name not in (*profiles, "default-scheduler"):
                found.append(f"meant for the scheduler {pod.scheduler_name}, but tried with the only profile")
        for doubt in found:
            doubts[doubt][(not pod.node_name and controllers.workload_of(pod)) or f"Pod {pod}"] = None
    for doubt, subjects in doubts.items():
        first, *rest = subjects
        log.warning("%s%s: %s", first, f" and {len(rest):,} more" if rest else "", doubt)
