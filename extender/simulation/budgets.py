"""The status of disruption budgets, which their controller would keep."""

from collections.abc import Iterable
from typing import Annotated

import msgspec

from extender.cluster.manifests import Manifest
from extender.model import schema
from extender.model.pod import PodInfo
from extender.model.selectors import read_selector
from extender.simulation.inventory import Entry, blaming, rewritten
from extender.simulation.workload import Count

_Share = Count | Annotated[str, msgspec.Meta(pattern=r"^\d{1,3}%$")]


class _Spec(schema.Part, frozen=True):
    selector: schema.LabelSelector | None = None
    min_available: _Share | None = None
    max_unavailable: _Share | None = None


class _Status(schema.Part, frozen=True):
    disruptions_allowed: int | None = None
    expected_pods: int | None = None


class _Budget(schema.Part, frozen=True):
    spec: _Spec | None = None
    status: _Status | None = None


class Budget:
    """One that no controller has seen gets its status from the pods, of which the placed ones count as healthy."""

    def __init__(self, entry: Entry, pods: Iterable[PodInfo]) -> None:
        self._entry = entry
        given = entry.read(_Budget)
        spec, status = given.spec or _Spec(), given.status or _Status()
        with blaming(entry.manifest.origin):
            self._selector = read_selector(spec.selector, "spec.selector")
        blank = status.expected_pods == 0 and not entry.metadata.uid  # as `kubectl create --dry-run` writes it
        if status.disruptions_allowed is None or blank:
            self._allowed = _allowed(spec, [pod for pod in pods if self.covers(pod) and not pod.finished])
        else:
            self._allowed = status.disruptions_allowed

    def covers(self, pod: PodInfo) -> bool:
        return pod.namespace == self._entry.namespace and not pod.terminating and self._selector.matches(pod.labels)

    def spend(self) -> None:
        self._allowed = max(self._allowed - 1, 0)

    @property
    def manifest(self) -> Manifest:
        raw = self._entry.raw
        status = (raw.get("status") or {}) | {"disruptionsAllowed": self._allowed}
        return rewritten(self._entry.manifest, raw | {"status": status})


def _allowed(spec: _Spec, pods: list[PodInfo]) -> int:
    def counted(share: int | str) -> int:
        return share if isinstance(share, int) else -(-int(share[:-1]) * len(pods) // 100)

    if spec.max_unavailable is None:
        needed = counted(spec.min_available or 0)
    else:
        needed = max(len(pods) - counted(spec.max_unavailable), 0)
    return max(sum(bool(pod.node_name) for pod in pods) - needed, 0)
