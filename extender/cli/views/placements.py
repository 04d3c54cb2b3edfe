"""A simulation's outcome, for people."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.table import Table
from rich.text import Text

from extender.cli.views.terminal import indented, new_console, table, text
from extender.simulation.simulation import Departure, NodeUse, Placement, SimulationResult, Victim
from extender.text import counted, some

_MOST_LISTED = 500
_BYTE_UNITS = ("", "Ki", "Mi", "Gi", "Ti", "Pi")


def print_outcome(outcome: SimulationResult) -> None:
    """What matters most comes last, where it stays on the screen."""
    console, pending = new_console(), outcome.pending
    placed = [each for each in outcome.pods if each.node]
    sections = {
        "Requests per node": outcome.nodes and _nodes(outcome.nodes),
        "Placed": placed and _placed(placed),
        "Removed": outcome.removed and _removed(outcome.removed),
        "Preempted": outcome.victims and _victims(outcome.victims),
    }
    for title, content in sections.items():
        if isinstance(content, Table):
            console.print(text((title, "bold")), indented(content), "")
    if pending:
        console.print(text(("Pending", "bold")))
        for line in _pending(pending):
            console.print(line, soft_wrap=True)
        console.print()
    if not outcome.pods:
        console.print("There is no pod to schedule.")
        return
    summary = f"{counted(len(placed), 'pod')} placed, {len(pending):,} pending, {len(outcome.victims):,} preempted."
    console.print(text((summary, "bold red" if pending else "bold green")))


def _title(pod: Placement | Victim | Departure) -> str:
    return f"{pod.namespace}/{pod.name}"


def _placed(pods: Sequence[Placement]) -> Table:
    if len(pods) <= _MOST_LISTED:
        return table(([_title(pod), pod.node or "", pod.workload] for pod in pods), ["POD", "NODE", "WORKLOAD"])
    groups = defaultdict(list)
    for pod in pods:
        groups[pod.workload or f"other pods in {pod.namespace}"].append(pod.node or "")
    rows = ([group, f"{len(nodes):,}", some(sorted(set(nodes)))] for group, nodes in groups.items())
    return table(rows, ["WORKLOAD (-o json lists each pod)", "PODS", "NODES"], right=[1])


def _removed(pods: Sequence[Departure]) -> Table:
    return table(([_title(pod), pod.node or "", pod.message] for pod in pods), ["POD", "NODE", "BECAUSE"])


def _victims(pods: Sequence[Victim]) -> Table:
    rows = ([_title(pod), pod.node, pod.preemptor, pod.replacement or "nothing"] for pod in pods)
    return table(rows, ["POD", "NODE", "FOR", "REPLACED BY"])


def _pending(pods: Sequence[Placement]) -> Iterator[Text]:
    groups = defaultdict(list)
    for pod in pods:
        groups[pod.workload, pod.message].append(_title(pod))
    for (workload, message), names in groups.items():
        yield text("  ", (some(names, 3 if workload else 20), "red"), f" ({workload})" if workload else "")
        yield text("    ", message)


def _nodes(nodes: Sequence[NodeUse]) -> Table:
    usual = ["cpu", "memory", "pods"]
    resources = usual + sorted({name for node in nodes for name in node.requested}.difference(usual))
    rows = ([text(node.name), *(_use(node, name) for name in resources), text(f"{node.added:,}")] for node in nodes)
    headings = ["NODE", *(name.upper() if name in usual else name for name in resources), "NEW PODS"]
    return table(rows, headings, right=range(1, len(headings)))


def _use(node: NodeUse, resource: str) -> Text:
    used, room = node.requested.get(resource, 0), node.allocatable.get(resource, 0)
    share = f"{100 * used // room:>4}%" if room else " " * 5
    return text((f"{_amount(resource, used)}/{_amount(resource, room)}{share}", "red" if used > room else ""))


def _amount(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount / 1000:.3f}".rstrip("0").removesuffix(".")
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        power = min(max(amount.bit_length() - 1, 0) // 10, len(_BYTE_UNITS) - 1)
        return f"{amount / 1024**power:.1f}".removesuffix(".0") + _BYTE_UNITS[power]
    return str(amount)
