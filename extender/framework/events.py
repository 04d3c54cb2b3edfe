"""Changes in the cluster after which a rejected pod is worth another attempt."""

import enum
from collections.abc import Callable
from typing import Any

from extender.model.frozen import Value
from extender.model.pod import Pod


class Action(enum.Flag):
    ADD = enum.auto()
    UPDATE = enum.auto()
    DELETE = enum.auto()
    ALL = ADD | UPDATE | DELETE


class ClusterEvent(Value, frozen=True):
    """From `events_to_register`.

    `hint(pod, old, new)` says whether this change could help this pod; without one, every such change could. `old` is
    None for an object that was added, and `new` for one that was deleted. `concerns(pod)` is asked once, when the
    pod is rejected: if it says no, the pod sleeps through this event and costs no hints.
    """

    kind: str
    actions: Action = Action.ALL
    hint: Callable[[Pod, Any, Any], bool] | None = None
    concerns: Callable[[Pod], bool] | None = None
