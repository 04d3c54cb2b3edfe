"""What the filters would say if a node held other pods. The caller holds the cache's lock."""

from collections.abc import Sequence

from extender.cluster.needs import reads_placed_pods
from extender.engine.active import ActiveCycle
from extender.engine.filtering import filter_one, pre_filter_with
from extender.framework.plugin import Plugin
from extender.framework.records import Verdict
from extender.framework.status import Code, Status
from extender.model.node import Node
from extender.model.pod import PodInfo


def dry_run(cycle: ActiveCycle, node: Node, without: Sequence[PodInfo], adding: Sequence[PodInfo] = ()) -> Verdict:
    """`cycle` has been through pre_filter, and is left as it was."""
    pods = cycle.cache.pods
    arriving = [pod.placed_on(node.name, cycle.cache.needs.pod_annotations) for pod in adding]
    # Only a pod that is counted now can stop being counted, and one that moves here leaves its old node.
    leaving = {pod.uid: pods.placed[pod.uid] for pod in (*without, *arriving) if pod.uid in pods.placed}
    changes = [("remove_pod", pod) for pod in leaving.values()] + [("add_pod", pod) for pod in arriving]
    trial = cycle.fork()
    with pods.pretending(leaving, arriving):
        for plugin in trial.profile.at["pre_filter"] if changes else ():
            _catch_up(trial, plugin, changes)
        return filter_one(trial, node.name)


def review_victims(cycle: ActiveCycle, node: Node, victims: Sequence[PodInfo]) -> Verdict | None:
    """The first veto."""
    trial = cycle.fork() if cycle.profile.at["review_victims"] else cycle
    for plugin in cycle.profile.at["review_victims"]:
        if (status := trial.run(plugin, "review_victims", node, victims)).is_rejected:
            return Verdict(plugin.name, status)
    return None


def _catch_up(trial: ActiveCycle, plugin: Plugin, changes: Sequence[tuple[str, PodInfo]]) -> None:
    """Bring what the plugin's pre_filter wrote into line with the changed pods."""
    result = trial.pre_filtered.get(plugin)
    # An unresolvable verdict stands whatever the pods are, and the plugins after it have prepared nothing.
    if result is None or (isinstance(result, Status) and result.is_rejected and result.code != Code.UNSCHEDULABLE):
        return
    incremental = all(plugin.implements(hook) for hook, _ in changes)
    prepared = not isinstance(result, Status) or result.code == Code.SUCCESS
    if incremental and prepared:
        for hook, pod in changes:
            node = trial.cluster.node(pod.node_name)
            if node is not None and (status := trial.run(plugin, hook, pod, node)).is_rejected:
                trial.pre_filtered[plugin] = status
    elif reads_placed_pods(plugin):
        pre_filter_with(trial, plugin)
