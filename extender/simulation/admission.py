"""What the API server fills in when a pod is created."""

import logging
from collections import defaultdict
from typing import Literal

import msgspec

from extender.errors import InputError, suggestion
from extender.model import schema
from extender.model.pod import Pod, decode_pod
from extender.model.resources import read_resources
from extender.simulation.objects import Json, Objects, StoredObject, blaming

log = logging.getLogger(__name__)

_Policy = Literal["PreemptLowerPriority", "Never"]
_NODE_TROUBLES = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class _PriorityClass(schema.Partial, frozen=True):
    value: schema.Int32
    global_default: bool | None = None
    preemption_policy: _Policy | None = None


class _Overhead(schema.Partial, frozen=True):
    pod_fixed: schema.Amounts | None = None


class _Scheduling(schema.Partial, frozen=True):
    node_selector: dict[str, str] | None = None
    tolerations: list[Json] | None = None


class _RuntimeClass(schema.Partial, frozen=True):
    overhead: _Overhead | None = None
    scheduling: _Scheduling | None = None


class _Limit(schema.Partial, frozen=True):
    type: str = ""
    min: schema.Amounts | None = None
    max: schema.Amounts | None = None
    default: schema.Amounts | None = None
    default_request: schema.Amounts | None = None


class _Limits(schema.Partial, frozen=True):
    limits: list[_Limit] | None = None


class _LimitRange(schema.Partial, frozen=True):
    spec: _Limits | None = None


class _Classes(schema.Partial, frozen=True):
    priority: schema.Int32 | None = None
    priority_class_name: str | None = None
    preemption_policy: _Policy | None = None
    runtime_class_name: str | None = None
    volumes: list[Json] | None = None


class _Classed(schema.Partial, frozen=True):
    spec: _Classes | None = None


class Admission:
    def __init__(self, objects: Objects) -> None:
        self._admitted: set[StoredObject] = set()
        self._priorities = {
            "system-cluster-critical": _PriorityClass(2_000_000_000),
            "system-node-critical": _PriorityClass(2_000_001_000),
        }
        for entry in objects.of_kind("Pod"):
            spec = entry.read(_Classed).spec or _Classes()
            if entry.live or (entry.metadata.uid and spec.priority is not None):
                self._admitted.add(entry)
                if spec.priority_class_name:  # `kubectl get all` leaves the classes out, but their pods show them.
                    shown = _PriorityClass(spec.priority or 0, False, spec.preemption_policy)
                    self._priorities[spec.priority_class_name] = shown
        self._priorities |= {entry.name: entry.read(_PriorityClass) for entry in objects.of_kind("PriorityClass")}
        defaults = [(each.value, name) for name, each in self._priorities.items() if each.global_default]
        self._default_priority = min(defaults)[1] if defaults else ""
        self._runtimes = {entry.name: entry.read(_RuntimeClass) for entry in objects.of_kind("RuntimeClass")}
        self._defaults: dict[str, list[schema.Resources]] = defaultdict(list)
        for entry in objects.of_kind("LimitRange"):
            self._defaults[entry.namespace] += _container_defaults(entry)

    def has_passed(self, pod: StoredObject) -> bool:
        """Whether an API server has done all this already, perhaps by other rules than today's."""
        return pod in self._admitted

    def admit(self, manifest: Json) -> Pod:
        """Raises InputError, naming the field, for a pod that cannot be read."""
        json = msgspec.json.encode(manifest)
        given, classes = checked(decode_pod(json)), schema.decode(json, _Classed).spec or _Classes()
        if not given.raw.get("spec") or not given.raw["spec"].get("containers"):
            raise InputError("spec.containers: a pod needs at least one")
        filled = msgspec.json.decode(json)
        filled["metadata"] |= {"namespace": given.namespace, "uid": given.uid}
        spec = filled["spec"]
        spec["schedulerName"] = given.scheduler_name
        _fill_requests(spec, self._defaults[given.namespace])
        self._fill_priority(spec, classes)
        if classes.runtime_class_name:
            self._fill_runtime(spec, classes.runtime_class_name)
        spec["tolerations"] = (spec.get("tolerations") or []) + [
            {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for key in _NODE_TROUBLES
            if not any(each.key in (key, "") and each.effect in ("NoExecute", "") for each in given.tolerations)
        ]
        return checked(Pod.parse(filled))

    def _fill_priority(self, spec: Json, given: _Classes) -> None:
        name = given.priority_class_name or (self._default_priority if given.priority is None else "")
        if (known := self._priorities.get(name)) is None:
            if name and given.priority is None:
                advice = suggestion(name, self._priorities) or "; add it to the files"
                raise InputError(f"spec.priorityClassName: there is no PriorityClass {name}{advice}")
            spec["priority"] = given.priority or 0
            return
        if given.priority not in (None, known.value):
            raise InputError(f"spec.priority: is {given.priority}, but PriorityClass {name} gives {known.value}")
        policy = given.preemption_policy or known.preemption_policy or "PreemptLowerPriority"
        spec |= {"priorityClassName": name, "priority": known.value, "preemptionPolicy": policy}

    def _fill_runtime(self, spec: Json, name: str) -> None:
        if (runtime := self._runtimes.get(name)) is None:
            log.warning("there is no RuntimeClass %s, so its overhead and node selector are left out", name)
            return
        if runtime.overhead and runtime.overhead.pod_fixed:
            spec["overhead"] = runtime.overhead.pod_fixed
        scheduling = runtime.scheduling or _Scheduling()
        selector = spec["nodeSelector"] = spec.get("nodeSelector") or {}
        for key, value in (scheduling.node_selector or {}).items():
            if selector.setdefault(key, value) != value:
                raise InputError(f"spec.nodeSelector.{key}: is {selector[key]}, but RuntimeClass {name} needs {value}")
        spec["tolerations"] = (spec.get("tolerations") or []) + (scheduling.tolerations or [])


def checked(pod: Pod) -> Pod:
    """Read now what plugins would read later, while the file is still known."""
    if pod.defect:
        raise InputError(pod.defect)
    _ = pod.required_nodes, pod.spread_constraints
    return pod


def _container_defaults(entry: StoredObject) -> list[schema.Resources]:
    found = []
    for index, limit in enumerate((entry.read(_LimitRange).spec or _Limits()).limits or ()):
        fields = {"min": limit.min, "max": limit.max, "default": limit.default, "defaultRequest": limit.default_request}
        with blaming(entry.manifest.origin):
            for field, amounts in fields.items():
                read_resources(amounts, f"spec.limits[{index}].{field}")
        if limit.type == "Container":
            limits = (limit.max or {}) | (limit.default or {})
            found.append(schema.Resources((limit.min or {}) | limits | (limit.default_request or {}), limits))
    return found


def _fill_requests(spec: Json, defaults: list[schema.Resources]) -> None:
    """A container's own limit comes before a LimitRange's default request."""
    requested: set[str] = set()
    for container in spec["containers"] + (spec.get("initContainers") or []):
        resources = container["resources"] = container.get("resources") or {}
        limits = resources.get("limits") or {}
        requests = limits | (resources.get("requests") or {})
        for default in defaults:
            limits, requests = (default.limits or {}) | limits, (default.requests or {}) | requests
        resources |= {key: amounts for key, amounts in (("limits", limits), ("requests", requests)) if amounts}
        requested |= requests.keys()
    if (pooled := spec.get("resources")) and pooled.get("limits"):
        unrequested = {name: amount for name, amount in pooled["limits"].items() if name not in requested}
        pooled["requests"] = unrequested | (pooled.get("requests") or {})
