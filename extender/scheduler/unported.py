"""Pods that only kube-scheduler can place correctly."""

from extender.framework.cycle import Cycle
from extender.framework.events import ClusterEvent
from extender.framework.plugin import Plugin
from extender.framework.status import Status
from extender.model.pod import Pod

_VOLUME_PLUGINS = {
    **dict.fromkeys(("persistentVolumeClaim", "ephemeral"), "VolumeBinding"),
    **dict.fromkeys(("awsElasticBlockStore", "gcePersistentDisk", "iscsi", "rbd"), "VolumeRestrictions"),
}


def unported_need(pod: Pod) -> str:
    """Which part of the pod needs which unported plugin; empty if none does."""
    spec = pod.raw.get("spec") or {}
    needs = [
        f"volume {volume.get('name')} ({source}) needs {plugin}"
        for volume in _objects(spec.get("volumes"))
        for source, plugin in _VOLUME_PLUGINS.items()
        if volume.get(source) is not None
    ]
    needs += [
        f"resource claim {each.get('name')} needs DynamicResources" for each in _objects(spec.get("resourceClaims"))
    ]
    return f"{needs[0]}, which is not ported to kube-extender" if needs else ""


class UnportedPlugins(Plugin):
    """Keeps a pod pending rather than place it where its volumes or devices may be out of reach."""

    def events_to_register(self) -> list[ClusterEvent]:
        return []  # A pod's volumes and claims never change.

    def pre_filter(self, cycle: Cycle) -> Status | None:
        if need := unported_need(cycle.pod):
            return Status.unresolvable(f"{need}; leave the pod to kube-scheduler, or pass --ignore-unported")
        return None


def _objects(value: object) -> list[dict[str, object]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
