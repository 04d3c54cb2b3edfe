from extender import ClusterEvent, Plugin, Pod, Status
from extender.plugins.hints import own_change


class SchedulingGates(Plugin):
    """Keeps a pod out of the queue until its `schedulingGates` are removed."""

    def events_to_register(self) -> list[ClusterEvent]:
        return [own_change(lambda pod: bool(pod.scheduling_gates))]

    def pre_enqueue(self, pod: Pod) -> Status | None:
        if gates := pod.scheduling_gates:
            return Status.unresolvable(f"waiting for scheduling gates: [{' '.join(gates)}]")
        return None
