"""Old-style predicates and priorities as plugins."""

import copy
import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from extender import Cycle, InputError, Node, Nodes, Plugin, Status, Watch
from extender.migration.metadata import Function, PredicatesStateData, PrioritiesStateData, StateData, publish, stored
from extender.migration.statuses import (
    PredicateFailureReason,
    error_to_framework_status,
    failure_reasons,
    predicate_result_to_framework_status,
)

P = TypeVar("P", bound=type[Plugin])

_POD_COPY = (__name__, "pod")

MAX_PRIORITY = 10
_TO_PLUGIN_SCALE = 100 // MAX_PRIORITY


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


def from_predicate(
    name: str,
    predicate: Function,
    *,
    metadata: Function | None = None,
    unresolvable: bool | Collection[str] = False,
    dicts: bool = False,
    reads_pods: bool | None = None,
    pod_annotations: Collection[str] = (),
    watches: Collection[str | Watch] = (),
) -> type[Plugin]:
    """A plugin class that filters by `predicate(pod, node)` or `predicate(pod, meta, node)`.

    The predicate returns `fits`, `(fits, reasons)` or `(fits, reasons, error)`. `meta` is what `metadata(pod, cluster)`
    returned for this cycle. `unresolvable` lists the reasons that evicting pods cannot mend, or is True for all. With
    `dicts`, the pod and the node are passed as Kubernetes JSON.
    """
    calls = convention(name, PredicatesStateData, metadata, dicts, reads_pods)
    fits = calls.with_metadata(predicate, "predicate", "node")
    if metadata is not None:
        calls.require(metadata, "metadata", ("pod", "cluster"))
    if isinstance(unresolvable, str):
        raise InputError(f"{name}: unresolvable takes True or a list of reasons, as in [{unresolvable!r}]")

    class Predicate(Plugin):
        def pre_filter(self, cycle: Cycle) -> None:
            calls.metadata(cycle)

        def filter(self, cycle: Cycle, node: Node) -> Status | None:
            result = fits(calls.pod(cycle), calls.metadata(cycle), calls.node(node))
            return None if result is True else _status(result, self.name, unresolvable)

    return calls.plugin(Predicate, predicate, pod_annotations, watches)


def _status(result: Any, name: str, unresolvable: bool | Collection[str]) -> Status | None:
    parts = tuple(result) if isinstance(result, tuple | list) else (result,)
    fits, reasons, error = (*parts, None, None, None)[:3]
    if len(parts) > 3 or not isinstance(fits, bool | np.bool_):
        raise TypeError(
            f"the predicate returned {result!r:.60}; return a bool, (fits, reasons) or (fits, reasons, error)"
        )
    if (failure := error_to_framework_status(error)) or fits:
        return failure
    listed = failure_reasons(reasons) or [PredicateFailureReason(f"node(s) didn't satisfy plugin {name}")]
    return predicate_result_to_framework_status(
        PredicateFailureReason(each.reason, True)
        if (unresolvable if isinstance(unresolvable, bool) else each.reason in unresolvable)
        else each
        for each in listed
    )


def from_priority(
    name: str,
    map: Function,
    reduce: Function | None = None,
    *,
    metadata: Function | None = None,
    dicts: bool = False,
    reads_pods: bool | None = None,
    pod_annotations: Collection[str] = (),
    watches: Collection[str | Watch] = (),
) -> type[Plugin]:
    """A plugin class that scores by `map(pod, node)` or `map(pod, meta, node)`, from 0 to 10.

    `reduce(pod, scores)` or `reduce(pod, meta, scores)` gets the mapped numbers by node name, and brings them to that
    range in place or in a new dict. `meta` is what `metadata(pod, nodes, cluster)` returned for this cycle. With
    `dicts`, the pod and the nodes are passed as Kubernetes JSON.
    """
    calls = convention(name, PrioritiesStateData, metadata, dicts, reads_pods)
    map_node = calls.with_metadata(map, "map", "node")
    reduce_all = None if reduce is None else calls.with_metadata(reduce, "reduce", "scores")
    if metadata is not None:
        calls.require(metadata, "metadata", ("pod", "nodes", "cluster"))

    class Priority(Plugin):
        def pre_score(self, cycle: Cycle, nodes: Nodes) -> None:
            calls.metadata(cycle, nodes)

        def score_nodes(self, cycle: Cycle, nodes: Nodes) -> list[Any]:
            pod, meta = calls.pod(cycle), calls.metadata(cycle, nodes)
            scores = []
            for node in nodes:
                try:
                    scores.append(_number(map_node(pod, meta, calls.node(node)), node.name))
                except BaseException as error:
                    error.add_note(f"on node {node.name}")
                    raise
            return scores

        def normalize_score(self, cycle: Cycle, nodes: Nodes, scores: NDArray[Any]) -> list[Any]:
            by_name = dict(zip(nodes.names, scores.tolist(), strict=True))
            if (
                reduce_all
                and (reduced := reduce_all(calls.pod(cycle), calls.metadata(cycle, nodes), by_name)) is not None
            ):
                if not isinstance(reduced, Mapping):
                    raise TypeError(f"reduce returned {reduced!r:.60}; return scores by node name, or None")
                by_name = dict(reduced)
            return [_scaled(by_name, each) for each in nodes.names]

    return calls.plugin(Priority, map, pod_annotations, watches)


def _number(score: Any, node_name: str) -> Any:
    if isinstance(score, bool) or not isinstance(score, Real):
        raise TypeError(f"node {node_name} scored {score!r:.60}, which is not a number")
    return score


def _scaled(scores: Mapping[str, Any], node_name: str) -> Any:
    if node_name not in scores:
        raise ValueError(f"reduce left out node {node_name}")
    if not 0 <= (score := _number(scores[node_name], node_name)) <= MAX_PRIORITY:
        raise ValueError(
            f"node {node_name} scored {score}, but a priority is from 0 to {MAX_PRIORITY} after any reduce"
        )
    return score * _TO_PLUGIN_SCALE
