"""Letting the last pod land before the next is decided.

kube-scheduler starts on its next pod while the last one's bind call is still on its way. A plugin that counts pods
would then miss that one.
"""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from cachetools import FIFOCache

from extender.model.pod import Pod, PodInfo

WAIT_SECONDS = 0.25
_MOST_REMEMBERED = 20_000
# The watch shows a pod's first failure but not a repeat of it, so a pod that has let us down gets less patience.
_AFTER_FAILURE_SECONDS = 0.025
_AFTER_TIMEOUT_SECONDS = 0.0


class _Flight(NamedTuple):
    deadline: float
    version: int


class InFlight:
    def __init__(self) -> None:
        self.listener: Callable[[float, bool], None] = lambda seconds, ran_out: None
        """Told how long a filter call waited, and whether its wait ran out."""
        self._changed = threading.Condition()
        self._in_flight: dict[str, _Flight] = {}
        self._patience: FIFOCache[str, float] = FIFOCache(_MOST_REMEMBERED)

    def expect(self, pod: Pod) -> None:
        """The pod has passed the filters, and should be bound soon."""
        with self._changed:
            if patience := self._patience.get(pod.uid, WAIT_SECONDS):
                self._in_flight[pod.uid] = _Flight(time.monotonic() + patience, version_of(pod))

    def settle(self, uid: str) -> None:
        """Its bind call came, or it is bound or gone."""
        with self._changed:
            self._patience.pop(uid, None)
            if self._in_flight.pop(uid, None):
                self._changed.notify_all()

    def wait_for_others(self, pod: Pod, *, patiently: bool) -> None:
        """A pod whose plugins read no placed pods need not be patient, and leaves the wait to the next that does."""
        with self._changed:
            if self._in_flight.pop(pod.uid, None):
                self._patience[pod.uid] = _AFTER_FAILURE_SECONDS
            if not self._in_flight:
                return
            began, waited, ran_out = time.monotonic(), False, False
            for uid, flight in list(self._in_flight.items()):
                # A pod whose time was up before this call came costs it no wait.
                waiting = patiently and flight.deadline > began
                waited |= waiting
                while self._in_flight.get(uid) is flight and (patiently or flight.deadline <= time.monotonic()):
                    self._changed.wait(flight.deadline - time.monotonic())
                    if self._in_flight.get(uid) is flight and flight.deadline <= time.monotonic():
                        del self._in_flight[uid]
                        self._patience[uid] = _AFTER_TIMEOUT_SECONDS
                        ran_out |= waiting
            if waited:
                self.listener(time.monotonic() - began, ran_out)

    def on_change(self, kind: str, old: PodInfo | None, new: PodInfo | None) -> None:
        if kind != "Pod":
            return
        if not isinstance(new, Pod) or new.terminating:
            if pod := new or old:
                self.settle(pod.uid)
            return
        with self._changed:
            flight = self._in_flight.get(new.uid)
            if flight and version_of(new) > flight.version and new.failed_scheduling:
                del self._in_flight[new.uid]
                self._patience[new.uid] = _AFTER_FAILURE_SECONDS
                self._changed.notify_all()


def version_of(pod: Pod) -> int:
    """The watch can lag, and a failure from before this attempt says nothing about it."""
    return int(pod.resource_version) if pod.resource_version.isdecimal() and len(pod.resource_version) < 40 else 0
