"""pre_filter and filter. The caller holds the cache's lock."""

from collections import defaultdict

import numpy as np

from extender.engine.cycle import SUCCESS, ActiveCycle, checked, is_final
from extender.framework.forms import checked_rejections
from extender.framework.nodes import Mask, Nodes, Rows
from extender.framework.plugin import Plugin
from extender.framework.records import FilterRecord, HookRecord, Verdict
from extender.framework.status import Code, PreFilterResult, Rejection, Status

UNKNOWN_NODE = Status.unresolvable("node(s) were not in the extender's cache")
_PASSED = Verdict("", SUCCESS)


def run_pre_filter(cycle: ActiveCycle) -> None:
    for plugin in cycle.profile.gates:
        with cycle.running(plugin, "pre_enqueue"):
            status = checked(plugin.pre_enqueue(cycle.pod))
        if status.is_rejected:
            cycle.pre_filtered[plugin] = status = Status.unresolvable(*status.reasons)
            cycle.record(HookRecord("pre_filter", plugin.name, status))
            return
    for plugin in cycle.profile.at["pre_filter"]:
        # After a plain Unschedulable the others still run, since a dry run will need their state.
        if is_final(pre_filter_with(cycle, plugin)):
            return


def pre_filter_with(cycle: ActiveCycle, plugin: Plugin) -> Status | PreFilterResult:
    with cycle.running(plugin, "pre_filter"):
        result = plugin.pre_filter(cycle)
        if isinstance(result, PreFilterResult):
            if isinstance(result.node_names, str):
                raise TypeError("PreFilterResult takes a collection of node names, not one name")
            names = sorted(set(map(str, result.node_names)))
            result, record = PreFilterResult(names), HookRecord("pre_filter", plugin.name, SUCCESS, names)
        else:
            result = checked(result, (Code.SKIP,))
            record = HookRecord("pre_filter", plugin.name, result)
    cycle.record(record)
    cycle.pre_filtered[plugin] = result
    return result


def run_filter(cycle: ActiveCycle, nodes: Nodes) -> FilterRecord:
    """Each plugin sees only the nodes that passed those before it."""
    plugins: list[str] = []
    verdicts = [_PASSED]
    outcomes = np.zeros(len(nodes), np.int32)
    remaining, positions = nodes, np.arange(len(nodes))

    def reject(verdict: Verdict, where: Rows | Mask) -> None:
        targets = positions[where]
        if len(targets := targets[outcomes[targets] == 0]):
            outcomes[targets] = len(verdicts)
            verdicts.append(verdict)

    if early := _pre_filter_verdict(cycle, nodes):
        reject(*early)
    judged = 1
    for plugin in cycle.profile.at["filter"]:
        if len(verdicts) > judged:
            judged, passed = len(verdicts), outcomes == 0
            remaining, positions = nodes._part(passed), passed.nonzero()[0]
        if not len(positions):
            break
        if isinstance(result := cycle.pre_filtered.get(plugin), Status) and result.code == Code.SKIP:
            continue
        plugins.append(plugin.name)
        for rejection in cycle.unless_kept(_rejections, plugin, remaining):
            reject(Verdict(plugin.name, rejection.status, len(plugins) - 1), rejection.positions)
    return FilterRecord(nodes._names, plugins, verdicts, outcomes)


def _pre_filter_verdict(cycle: ActiveCycle, nodes: Nodes) -> tuple[Verdict, Mask] | None:
    narrowing: dict[str, set[str]] = {}
    refusal = None
    for plugin, result in cycle.pre_filtered.items():
        if isinstance(result, PreFilterResult):
            narrowing[plugin.name] = set(result.node_names)
        elif result.is_rejected:
            refusal = Verdict(plugin.name, _with_reason(result, plugin))
    if refusal:
        return refusal, np.ones(len(nodes), np.bool_)
    if not narrowing:
        return None
    allowed, names = set.intersection(*narrowing.values()), " ".join(sorted(narrowing))
    reason = f"node(s) didn't satisfy plugin(s) [{names}]"
    if not allowed:
        reason = f"{reason} simultaneously" if len(narrowing) > 1 else f"node(s) didn't satisfy plugin {names}"
    return Verdict(next(iter(narrowing)), Status.unresolvable(reason)), ~nodes.named(allowed)


def _rejections(cycle: ActiveCycle, plugin: Plugin, nodes: Nodes) -> list[Rejection]:
    def judge(some: Nodes) -> list[Rejection]:
        return [
            Rejection(_with_reason(checked(each.status), plugin), each.positions, len(some))
            for each in checked_rejections(plugin.filter_nodes(cycle, some), len(some))
        ]

    with cycle.running(plugin, "filter"):
        found = cycle.engine.reuse.rejections(plugin, cycle.pod, nodes, judge)
    if plugin not in cycle.unreadable:
        return found
    by_cause = defaultdict(list)
    for name, cause in cycle.unreadable[plugin].items():
        by_cause[Status.unresolvable(f"{plugin.name}: {cause}")].append(name)
    return [*(status.where(nodes.named(names)) for status, names in by_cause.items()), *found]


def _with_reason(status: Status, plugin: Plugin) -> Status:
    return status if status.message else Status(status.code, (f"node(s) didn't satisfy plugin {plugin.name}",))
