"""How an attempt ended."""

from extender.analysis.explain.events import candidates
from extender.analysis.explain.funnel import Funnel
from extender.analysis.explain.model import Verdict
from extender.analysis.explain.steps import Step
from extender.analysis.text import counted, shortened, some
from extender.framework.records import HookRecord, PostFilterRecord, SchedulerRecord

_MOST_REASONS = 2
_LONGEST_REASON = 200


def verdict_of(steps: list[Step], funnel: Funnel) -> Verdict:
    if binds := [step for step in steps if step.verb == "bind"]:
        return _after_bind(next((step for step in binds if not step.error), binds[-1]))
    if stage := funnel.failure:
        return _failed(stage.name, "filter", stage.error)
    for step in steps:
        # kube-scheduler goes on without an extender's scores. Our own scheduler does not.
        fatal = step.records(SchedulerRecord) or (step.verb == "preempt" and not step.is_ignorable)
        if fatal and step.error:
            return _failed(step.extender, step.verb, step.error)
    if preempting := _preemption(steps):
        return preempting
    if not funnel.feasible:
        return Verdict("unschedulable", "", f"was not placed: {_why_nothing_fits(steps, funnel)}.")
    fit = f"{len(funnel.feasible):,} of {counted(len(funnel.offered or ()), 'node')} fit"
    if len(funnel.feasible) == 1:
        fit += f" ({funnel.feasible[0]})"
    return Verdict("passed", "", f"passed the filters: {fit}, and no bind call is on record.")


def _after_bind(step: Step) -> Verdict:
    node = step.offer.nodes[0]
    if not step.error:
        return Verdict("bound", node, f"was bound to {node}.")
    if any(record.status.is_rejected for record in step.records(HookRecord)):
        return Verdict("refused", node, f"was not bound to {node}: {_clause(step.error)}.")
    return Verdict("failed", node, f"was not bound to {node}: {step.extender} failed in bind: {_clause(step.error)}.")


def _failed(extender: str, verb: str, error: str) -> Verdict:
    return Verdict("failed", "", f"was not placed: {extender} failed in {verb}: {_clause(error)}.")


def _preemption(steps: list[Step]) -> Verdict | None:
    for record in reversed([record for step in steps for record in step.records(PostFilterRecord)]):
        if node := record.nominated:
            return Verdict("preempting", node, f"fits nowhere yet: {record.plugin} nominated {node} for it.")
    if kept := [each.node for each in candidates(steps) if each.kept]:
        return Verdict("preempting", "", f"fits nowhere yet: kube-scheduler may evict pods on {some(kept)}.")
    # Only ignorable extenders' failures get this far.
    if (errors := [step.error for step in steps if step.verb == "preempt"]) and all(errors):
        return Verdict("preempting", "", "fits nowhere yet: kube-scheduler may evict other pods.")
    return None


def _why_nothing_fits(steps: list[Step], funnel: Funnel) -> str:
    if not funnel.offered:
        if any(step.verb == "preempt" for step in steps):
            return "no node fit, and every candidate for preemption was dropped"
        return "no node was offered"
    parts = [
        f"{each.by} rejected {len(each.nodes):,} ({_clause(each.reason)})" for each in funnel.rejections[:_MOST_REASONS]
    ]
    if rest := sum(len(each.nodes) for each in funnel.rejections[_MOST_REASONS:]):
        parts.append(f"{rest:,} more for other reasons")
    return f"0 of {counted(len(funnel.offered), 'node')} fit; {', '.join(parts)}"


def _clause(text: str) -> str:
    return shortened(text.strip().removesuffix("."), _LONGEST_REASON)
