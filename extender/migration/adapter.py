"""What the two adapters share: checking an old function, calling it, and naming the plugin."""

import copy
import inspect
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from extender import Cycle, InputError, Node, Nodes, Plugin, Watch
from extender.migration.metadata import Function, StateData, publish, stored

P = TypeVar("P", bound=type[Plugin])

_POD_COPY = (__name__, "pod")


@dataclass(frozen=True)
class Convention:
    """How one adapter's functions expect to be called."""

    name: str
    kind: type[StateData]
    producer: Function | None
    dicts: bool
    reads_pods: bool

    def pod(self, cycle: Cycle) -> Any:
        if not self.dicts:
            return cycle.pod
        # Old code is used to a dict of its own, and `raw` is shared with every plugin.
        if (key := (_POD_COPY, self.name)) not in cycle.state:
            cycle.state.write(key, copy.deepcopy(cycle.pod.raw))
        return cycle.state.read(key)

    def node(self, node: Node) -> Any:
        return node.raw if self.dicts else node

    def metadata(self, cycle: Cycle, nodes: Nodes | None = None) -> Any:
        """Computed on first use, since a profile may enable a plugin's filter or score without the hook before it."""
        if self.producer is None:
            # Another plugin may inject metadata, but another adapter's is not meant for this one.
            injected = stored(cycle.state, self.kind, self.kind.key)
            return injected.reference if injected and injected.producer is None else None
        data = stored(cycle.state, self.kind, (self.kind.key, self.producer))
        if data is None or data.cloned:
            candidates = () if nodes is None else ([self.node(each) for each in nodes],)
            data = self.kind(self.producer(self.pod(cycle), *candidates, cycle.cluster), producer=self.producer)
            publish(cycle.state, data)
        return data.reference

    def with_metadata(self, function: Function, role: str, subject: str) -> Function:
        """The function as one of (pod, meta, subject), whether or not it takes `meta`."""
        short, full = ("pod", subject), ("pod", "meta", subject)
        if self.producer is None or role == "reduce":
            self.require(function, role, short, full)
        else:
            self.require(function, role, full)
        if _accepts(function, full) and (self.producer is not None or not _accepts(function, short)):
            return function
        return lambda pod, meta, value: function(pod, value)

    def require(self, function: Function, role: str, *forms: tuple[str, ...]) -> None:
        if inspect.iscoroutinefunction(function):
            raise InputError(
                f"{self.name}: its {role} function is `async def`, but is never awaited: use a plain `def`"
            )
        if not callable(function) or not any(_accepts(function, form) for form in forms):
            wanted = " or ".join(f"({', '.join(form)})" for form in forms)
            raise InputError(f"{self.name}: its {role} function must take {wanted}")

    def plugin(
        self, hooks: P, function: Function, pod_annotations: Collection[str], watches: Collection[str | Watch]
    ) -> P:
        members = {
            "__doc__": function.__doc__ if inspect.isroutine(function) else None,
            "__module__": getattr(function, "__module__", hooks.__module__),
            "reads_pods": self.reads_pods,
            "pod_annotations": pod_annotations,
            "watches": watches,
        }
        return cast(P, type(self.name, (hooks,), members))


def convention(
    name: str, kind: type[StateData], producer: Function | None, dicts: bool, reads_pods: bool | None
) -> Convention:
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(f"the first argument is the plugin's name, such as 'HasDisk', not {name!r:.60}")
    # A node's dict has no pods in it, so then only a metadata function could reach them.
    can_reach_pods = not dicts or producer is not None
    return Convention(name, kind, producer, dicts, can_reach_pods if reads_pods is None else reads_pods)


def _accepts(function: Function, parameters: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        return False
    return True
