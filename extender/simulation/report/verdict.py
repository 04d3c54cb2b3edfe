"""Yes, no or "cannot tell": what a run and its findings come to."""

from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from typing import NamedTuple

from extender.findings import Finding, Severity
from extender.simulation.report.result import SimulationResult
from extender.text import counted, some

_KNOWN = """added-nodes-lost admission-webhook cron-jobs-collide deadline empty-file empty-node extender-differs
    extender-failed extender-not-asked finalizer held-back helm-hook ignored-annotation immutable-field invalid-field
    job-fails kubelet-refuses missing-object multi-attach no-budgets no-devices no-nodes no-storage node-shrinks
    not-a-manifest not-asked not-listed not-permitted not-ported not-rendered not-replaced ordered-gang
    other-scheduler pod-security refused repeated-key repeated-object reserved-field rollout-under-way
    run-warning server-refused skipped-plugin starting-pods suspended terminating unallocated unchecked-ports
    unchecked-quota unfit-node unknown-field unknown-kind unknown-plugin unknown-setting unported-plugin
    unreachable-node unread-field unready-pods unstable-api untolerated-resource void-term volume-zone"""
CODES = _KNOWN.split()
"""Those that a run can report, and so those that `--allow` takes."""


class Answer(Enum):
    """Each with its exit status, worst first."""

    NO = 1
    UNKNOWN = 3
    YES = 0

    @property
    def words(self) -> str:
        return "Cannot tell" if self is Answer.UNKNOWN else self.name.capitalize()


class Verdict(NamedTuple):
    answer: Answer
    why: str
    findings: list[Finding]
    """The gravest first."""
    allowed: Collection[str]
    """The codes that the user accepts."""

    def as_json(self) -> dict[str, object]:
        listed = [
            {
                "code": each.code,
                "severity": each.severity.name.lower(),
                "subject": each.subject,
                "cause": each.cause,
                "fix": each.fix,
                "allowed": each.code in self.allowed,
            }
            for each in self.findings
        ]
        return {"verdict": self.answer.name.lower(), "findings": listed}


def judge(result: SimulationResult, found: Iterable[Finding], allowed: Collection[str], strict: bool) -> Verdict:
    findings = sorted(found, key=lambda each: each.severity.value)
    unsettled = [each for each in findings if each.code not in allowed]
    doubts = [each for each in unsettled if each.severity is Severity.WARNING]
    errors = [each for each in unsettled if each.severity in (Severity.REFUSED, Severity.ERROR)]
    failures = [_named(errors)] if errors else []
    if pending := [str(each) for each in result.pending]:
        failures.append(f"{some(pending, 1)} {'stays' if len(pending) == 1 else 'stay'} pending")
    if result.blocked:
        rest = f" (and {counted(len(result.blocked) - 1, 'more obstacle')})" if result.blocked[1:] else ""
        failures.append(result.blocked[0].removesuffix(".") + rest)
    if strict and not failures:
        if result.victims:
            failures.append(f"--strict refuses the preemption of {counted(len(result.victims), 'pod')}")
        if unsettled:
            failures.append(f"--strict refuses {_named(unsettled)}")

    if failures:
        return Verdict(Answer.NO, "; ".join(failures), findings, allowed)
    if doubts:
        return Verdict(Answer.UNKNOWN, _named(doubts), findings, allowed)
    why = "every pod is placed and nothing is blocked" if result.pods else "nothing is pending or blocked"
    if result.victims:
        why += f", at the cost of {counted(len(result.victims), 'preempted pod')}"
    if accepted := [each for each in findings if each.code in allowed]:
        why += f", allowing {_codes(accepted)}"
    return Verdict(Answer.YES, why, findings, allowed)


def worst(verdicts: Iterable[Verdict]) -> Answer:
    return min((each.answer for each in verdicts), key=list(Answer).index)


def conclusion(verdicts: Mapping[str, Verdict]) -> str:
    """One line, which starts with the worst answer. `verdicts` are by the names of their profiles."""
    if len({(each.answer, each.why) for each in verdicts.values()}) == 1:
        only = next(iter(verdicts.values()))
        return f"{only.answer.words}{' under both' if len(verdicts) > 1 else ''}: {only.why}."
    return " ".join(
        f"{answer.words} under {name}: {each.why}."
        for answer in Answer
        for name, each in verdicts.items()
        if each.answer is answer
    )


def _named(findings: list[Finding]) -> str:
    first = str(findings[0]).removesuffix(".")
    rest = f", and {counted(len(findings) - 1, 'more finding')}" if findings[1:] else ""
    return f"{first}{rest} [{_codes(findings)}]"


def _codes(findings: Iterable[Finding]) -> str:
    return ", ".join(dict.fromkeys(each.code for each in findings))
