"""Events that several plugins wait for."""

from collections.abc import Callable

from extender import Action, ClusterEvent, Node, Pod, PodInfo


def node_comes_to_fit(fits: Callable[[Pod, Node], bool]) -> ClusterEvent:
    """A node that fits is added, or one that did not fit now does."""

    def hint(pod: Pod, old: Node | None, new: Node) -> bool:
        return fits(pod, new) and (old is None or not fits(pod, old))

    return ClusterEvent("Node", Action.ADD | Action.UPDATE, hint)


def own_change(aspect: Callable[[Pod], object]) -> ClusterEvent:
    """This aspect of the waiting pod itself changes."""

    def hint(pod: Pod, old: PodInfo, new: PodInfo) -> bool:
        return new.uid == pod.uid and isinstance(old, Pod) and isinstance(new, Pod) and aspect(old) != aspect(new)

    return ClusterEvent("Pod", Action.UPDATE, hint)
