from extender import Plugin, Pod


class PrioritySort(Plugin):
    """Schedules pods of higher priority first."""

    def queue_sort(self, pod: Pod) -> int:
        return -pod.priority
