from collections.abc import Hashable, Iterator

from extender import Action, ClusterEvent, Cycle, HostPort, Nodes, Plugin, Pod, PodInfo, Rejection, Status, tally

ERR_REASON = "node(s) didn't have free ports for the requested pod ports"

_EVERY_ADDRESS = "0.0.0.0"


class NodePorts(Plugin):
    """Keeps a pod off the nodes where one of its host ports is taken."""

    reads_pods = True

    def events_to_register(self) -> list[ClusterEvent]:
        return [ClusterEvent("Pod", Action.DELETE, _frees_a_port), ClusterEvent("Node", Action.ADD)]

    def pre_filter(self, cycle: Cycle) -> Status | None:
        return None if cycle.pod.host_ports else Status.skip()

    def filter_nodes(self, cycle: Cycle, nodes: Nodes) -> Iterator[Rejection]:
        yield Status.unschedulable(ERR_REASON).where(_taken(nodes, *_clashing(cycle.pod)) > 0)


@tally
def _taken(pod: PodInfo) -> Iterator[tuple[Hashable, int]]:
    """Each port is counted on its address, and once more without one."""
    for each in pod.host_ports:
        yield each, 1
        yield (each.port, each.protocol), 1


def _clashing(pod: Pod) -> Iterator[Hashable]:
    for each in pod.host_ports:
        if each.ip == _EVERY_ADDRESS:
            yield each.port, each.protocol
        else:
            yield from (each, HostPort(each.port, each.protocol, _EVERY_ADDRESS))


def _frees_a_port(pod: Pod, old: PodInfo, new: None) -> bool:
    return bool(old.node_name) and not set(_clashing(pod)).isdisjoint(key for key, _ in _taken.function(old))
