"""An old-style priority as a score plugin."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

from numpy.typing import NDArray

from extender import Cycle, Nodes, Plugin, Watch
from extender.migration.adapter import convention
from extender.migration.metadata import Function, PrioritiesStateData

MAX_PRIORITY = 10
_TO_PLUGIN_SCALE = 100 // MAX_PRIORITY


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
                except Exception as error:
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
