"""Pods that `permit` plugins are holding back."""

import threading
import time
from collections.abc import Mapping

from extender.framework.records import Verdict
from extender.framework.status import Status
from extender.model.duration import format_duration
from extender.model.pod import Pod

LONGEST_WAIT = 15 * 60.0
"""kube-scheduler's limit on a permit timeout."""


class Wait:
    """Implements `WaitingPod`. The first of the last allow, a rejection and a timeout decides."""

    def __init__(self, pod: Pod, node_name: str, timeouts: Mapping[str, float]) -> None:
        self.pod = pod
        self.node_name = node_name
        self._began = time.monotonic()
        self._timeouts = {plugin: min(seconds, LONGEST_WAIT) for plugin, seconds in timeouts.items()}
        self._rejection: Verdict | None = None
        self._changed = threading.Condition()

    @property
    def pending_plugins(self) -> list[str]:
        with self._changed:
            self._expire()
            return list(self._timeouts)

    def allow(self, plugin: str) -> None:
        with self._changed:
            self._expire()
            self._timeouts.pop(plugin, None)
            self._changed.notify_all()

    def reject(self, plugin: str, message: str) -> None:
        with self._changed:
            self._expire()
            self._end(plugin, message)

    def outcome(self) -> Verdict | None:
        """Block until it is decided; return the rejection, or None if the pod was allowed."""
        with self._changed:
            while (left := self._expire()) is not None:
                self._changed.wait(left)
            return self._rejection

    def _expire(self) -> float | None:
        """Reject the pod if a plugin's time is up. Returns the seconds until that could be, or None once decided."""
        if not self._timeouts:
            return None
        plugin, seconds = min(self._timeouts.items(), key=lambda item: item[1])
        if (left := self._began + seconds - time.monotonic()) > 0:
            return left
        self._end(plugin, f"rejected due to timeout after waiting {format_duration(seconds)} at plugin {plugin}")
        return None

    def _end(self, plugin: str, message: str) -> None:
        if self._timeouts:
            self._timeouts.clear()
            self._rejection = Verdict(plugin, Status.unschedulable(message))
            self._changed.notify_all()
