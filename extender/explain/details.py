"""What lies behind a default plugin's reason: the amounts, labels, taints and ports."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from extender.cluster.cache import Cache
from extender.model.node import Node
from extender.model.node_affinity import NAME_FIELD
from extender.model.pod import Pod
from extender.model.pod_affinity import PodTerm
from extender.model.quantity import format_amount
from extender.model.selectors import Requirement
from extender.model.taints import Taint
from extender.plugins import nodeaffinity, nodeports, tainttoleration
from extender.plugins.interpodaffinity import filtering as affinity
from extender.plugins.noderesources.usage import allocatable, requested
from extender.plugins.podtopologyspread import filtering as spread
from extender.text import counted, some

_Key = TypeVar("_Key", bound=Hashable)
_MOST_KINDS = 3
_SHORT_OF = "Insufficient "


class Detail(NamedTuple):
    summary: str = ""
    by_node: Sequence[str] = ()


class Details:
    """Made under the cache's lock, and asked without it."""

    def __init__(self, pod: Pod, cluster: Cache) -> None:
        self._pod = pod
        nodes, table = cluster.view.nodes, cluster.table
        self._positions = {name: position for position, name in enumerate(table.present)}
        self._nodes = [node for row in table.present.values() if (node := table.bare[row])]
        self._free = {name: allocatable(nodes, name) - requested(nodes, name) for name in pod.requests}

    def of(self, reason: str, names: Sequence[str]) -> Detail:
        positions = list(map(self._positions.get, names))
        if not (known := [each for each in positions if each is not None]) or len(known) < len(names):
            return Detail()
        pod, nodes = self._pod, [self._nodes[each] for each in known]
        match reason:
            case nodeaffinity.ERR_REASON_POD:
                return self._unmatched(nodes)
            case tainttoleration.ERR_REASON_NOT_MATCH:
                return _by_node((node.taints for node in nodes), self._untolerated)
            case spread.ERR_REASON_NODE_LABEL_NOT_MATCH:
                keys = dict.fromkeys(each.topology_key for each in pod.spread_constraints if each.hard)
                missing = (tuple(key for key in keys if key not in node.labels) for node in nodes)
                return _by_node(missing, lambda keys: f"lacks the label {some(list(keys))}" if keys else "")
            case spread.ERR_REASON_CONSTRAINTS_NOT_MATCH:
                hard = [f"{each.max_skew} over {each.topology_key}" for each in pod.spread_constraints if each.hard]
                return Detail(f"allows a skew of {' and '.join(hard)}" if hard else "")
            case affinity.ERR_REASON_AFFINITY_RULES_NOT_MATCH:
                return Detail(f"wants {_pods(pod.pod_affinity.required)}")
            case affinity.ERR_REASON_ANTI_AFFINITY_RULES_NOT_MATCH:
                return Detail(f"avoids {_pods(pod.pod_affinity.required_anti)}")
            case nodeports.ERR_REASON:
                return Detail(f"wants host port {some([f'{each.port}/{each.protocol}' for each in pod.host_ports])}")
        parts = [self._shortage(each, known, nodes) for each in reason.split(", ")]
        if not (parts := [each for each in parts if each.summary]):
            return Detail()
        summaries, by_node = zip(*parts, strict=True)
        return Detail("; ".join(summaries), list(map("; ".join, zip(*by_node, strict=True))))

    def _shortage(self, reason: str, positions: list[int], nodes: list[Node]) -> Detail:
        if reason == "Too many pods":
            return _by_node(
                (node.allocatable["pods"] for node in nodes), lambda most: f"is full at {counted(most, 'pod')}"
            )
        if not reason.startswith(_SHORT_OF) or (name := reason.removeprefix(_SHORT_OF)) not in self._free:
            return Detail()
        amount, free = self._pod.requests[name], self._free[name][positions].clip(0)
        wants = f"wants {format_amount(name, amount)} " + (
            f"CPU{'s' * (amount != 1000)}" if name == "cpu" else f"of {name}"
        )

        @cache
        def has(room: int) -> str:
            # Room that is free may be held for a nominated pod. Rounding down keeps a shortage from looking enough.
            return f"has {format_amount(name, room, exact=False)} free" + ", before nominated pods" * (room >= amount)

        summary = f"{wants}; the best node {has(int(free.max()))}" + f" ({nodes[int(free.argmax())].name})" * bool(
            free.any()
        )
        return Detail(summary, [f"{wants}, and it {has(room)}" for room in free.tolist()])

    def _unmatched(self, nodes: list[Node]) -> Detail:
        terms = [(*term.labels.requirements, *term.fields.requirements) for term in self._pod.required_nodes.terms]
        keys = list({each.key for term in terms for each in term})

        def closest(values: tuple[str | None, ...]) -> str:
            has = dict(zip(keys, values, strict=True))
            unmet = min(
                ([each for each in term if not each.accepts(has[each.key])] for term in terms), key=len, default=[]
            )
            return " and ".join(_unmet(each, has[each.key]) for each in unmet)

        columns = ([node.name if key == NAME_FIELD else node.labels.get(key) for node in nodes] for key in keys)
        return _by_node(zip(*columns, strict=True), closest)

    def _untolerated(self, taints: tuple[Taint, ...]) -> str:
        hard = (each for each in taints if each.effect != "PreferNoSchedule")
        kept = [each for each in hard if not each.tolerated_by(self._pod.tolerations)]
        return "has the taint " + some(
            [f"{each.key}{'=' * bool(each.value)}{each.value}:{each.effect}" for each in kept]
        )


def _by_node(keys: Iterable[_Key], describe: Callable[[_Key], str]) -> Detail:
    texts = list(map(cache(describe), keys))
    counts = Counter(filter(None, texts)).most_common()
    parts = [f"{text} ({counted(count, 'node')})" if counts[1:] else text for text, count in counts[:_MOST_KINDS]]
    return Detail("; ".join(parts) + "; …" * (len(counts) > _MOST_KINDS), texts)


def _unmet(wanted: Requirement, value: str | None) -> str:
    if not wanted.key:
        return "has a term that no node can match"
    if value is None:
        return f"lacks the label {_requirement(wanted)}"
    return f"needs {_requirement(wanted)} but has {value!r}"


def _requirement(each: Requirement) -> str:
    """As `kubectl get -l` takes it."""
    key, values = each.key, ",".join(each.values)
    if each.operator in ("In", "NotIn") and len(each.values) != 1:
        return f"{key} {each.operator.lower()} ({values})"
    signs = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}
    return "!" * (each.operator == "DoesNotExist") + key + signs.get(each.operator, "") + values


def _pods(terms: Iterable[PodTerm]) -> str:
    return " and ".join(
        f"pods with {','.join(map(_requirement, term.selector.requirements)) or 'any labels'} "
        f"in the same {term.topology_key}"
        for term in terms
    )
