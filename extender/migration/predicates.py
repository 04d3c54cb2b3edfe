"""An old-style predicate as a filter plugin."""

from collections.abc import Collection
from typing import Any

import numpy as np

from extender import Cycle, InputError, Node, Plugin, Status, Watch
from extender.migration.adapter import convention
from extender.migration.metadata import Function, PredicatesStateData
from extender.migration.statuses import (
    PredicateFailureReason,
    error_to_framework_status,
    failure_reasons,
    predicate_result_to_framework_status,
)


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
