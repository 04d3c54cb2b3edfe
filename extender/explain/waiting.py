"""What a pending pod waits for."""

from extender.engine.engine import Engine
from extender.model.pod import Pod
from extender.model.selectors import Selector
from extender.plugins.coscheduling import MIN_AVAILABLE, NAME
from extender.text import counted, some


def waits_for(engine: Engine, pod: Pod, fits: bool, asked: bool) -> str:
    """What follows "waits for"; empty if nothing holds it but a lack of nodes. The caller holds the cache's lock.

    `asked` is whether a scheduler has made a call about it.
    """
    if pod.node_name or pod.terminating:
        return ""
    if gates := pod.scheduling_gates:
        return f"its scheduling gates to be removed: {some(list(gates), 8)}"
    gang = _gang(engine, pod)
    if (binding := engine.bindings.get(pod.uid)) and binding.wait and (plugins := binding.wait.pending_plugins):
        return f"{some(plugins)} to permit it on {binding.wait.node_name}" + (gang and f": {gang}")
    node = engine.cache.view.node(engine.nominator.node_of(pod.uid) or pod.nominated_node_name)
    if node and engine.cache.needs.reads_pods and (leaving := [str(each) for each in node.pods if each.terminating]):
        return f"{some(leaving)} to leave {node.name}, to which it is nominated"
    if fits and gang:
        return f"its gang: {gang}"
    if not (asked or pod.failed_scheduling or pod.scheduler_name == "default-scheduler") and fits:
        return f"the scheduler {pod.scheduler_name}, which has said nothing about it; is one of that name running?"
    return ""


def _gang(engine: Engine, pod: Pod) -> str:
    """Empty unless the pod's gang lacks members."""
    name, size = pod.labels.get(NAME), pod.labels.get(MIN_AVAILABLE, "")
    if not (name and size.isascii() and size.isdecimal() and engine.cache.needs.reads_pods):
        return ""
    pods, members = engine.cache.pods, Selector.of({NAME: name})
    others = (each for each in pods.pending.values() if each.uid != pod.uid and each.uid not in pods.placed)
    pending = sum(each.namespace == pod.namespace and members.matches(each.labels) for each in others)
    placed = int(engine.cache.view.nodes.count_pods(members, pod.namespace, terminating=False).sum())
    if placed + 1 >= int(size):
        return ""
    return (
        f"{name} needs {counted(int(size), 'member')}; besides this one, {placed:,} with a node and {pending:,} without"
    )
