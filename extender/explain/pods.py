"""Explaining a pod's attempts from the log."""

from collections.abc import Iterator
from datetime import UTC, datetime
from difflib import get_close_matches

from extender.errors import InputError
from extender.explain import events
from extender.explain.calls import RecordedCall
from extender.explain.funnel import Funnel
from extender.explain.model import AttemptSummary, Explanation, NodeResult
from extender.explain.ranking import Ranking
from extender.explain.verdict import answer_about, verdict_of
from extender.framework.records import DecisionRecord, Note, SchedulerRecord
from extender.recording.calllog.reader import LARGEST_ID, AttemptCalls, CallReader, PodName
from extender.text import counted, some

_UNSEEN = "kube-scheduler's own plugins are not on record: they filtered the nodes before these were offered"
_MOST_MATCHES = 5
_RECENT_CALLS = 3000


class NotRecorded(InputError):
    def __init__(self, message: str, matches: list[PodName] | None = None) -> None:
        super().__init__(message + (f"; did you mean {' or '.join(map(str, matches))}?" if matches else ""))
        self.message = message
        self.matches = matches or []


class PodHistory:
    """Attempts are numbered from 1, the oldest on record; or from -1, the latest."""

    def __init__(self, reader: CallReader, namespace: str, pod: str, most_calls: int = LARGEST_ID) -> None:
        self._reader, self._namespace, self._pod = reader, namespace, pod
        self._attempts = reader.attempts(namespace, pod, most_calls)
        self.is_whole = sum(len(each.ids) for each in self._attempts) < most_calls
        if not self._attempts:
            raise NotRecorded(
                f"no call about pod {namespace}/{pod} is on record", _near_matches(reader, namespace, pod)
            )

    def __len__(self) -> int:
        return len(self._attempts)

    def call_of(self, number: int) -> int:
        """The id of an attempt's last call. Unlike its number, pruning does not change that."""
        return self._find(number)[1].ids[-1]

    def number_of(self, call_id: int) -> int:
        for number, attempt in enumerate(self._attempts, 1):
            if call_id in attempt.ids:
                return number
        pod = PodName(self._namespace, self._pod, 0)
        raise NotRecorded(f"pod {pod} has no attempt with the call {call_id}; it may have been pruned", [pod])

    def summary(self, number: int = -1) -> AttemptSummary:
        number, attempt = self._find(number)
        # A bind that succeeded says it all, and is far smaller than the calls that list nodes.
        steps = self._steps(attempt.ids[-1:])
        if steps[0].verb != "bind" or steps[0].error:
            steps = self._steps(attempt.ids)
        return _summary(number, attempt, steps, Funnel(steps))

    def explain(self, number: int = -1, node: str = "") -> Explanation:
        number, attempt = self._find(number)
        steps = self._steps(attempt.ids)
        funnel = Funnel(steps)
        ranking = Ranking(steps, funnel.contenders)
        summary = _summary(number, attempt, steps, funnel)
        standalone = any(step.records(SchedulerRecord) for step in steps)
        rejections = {name: index for index, each in enumerate(funnel.rejections) for name in each.nodes}
        for each in ranking.nodes:  # A later filter may reject the node that was decided on.
            each.rejection = rejections.pop(each.name, None)
        explanation = Explanation(
            sentence=f"{self._namespace}/{self._pod} {summary.verdict.detail}",
            namespace=self._namespace,
            pod=self._pod,
            attempt=summary,
            attempts=len(self),
            standalone=standalone,
            offered=None if funnel.offered is None else len(funnel.offered),
            feasible=None if funnel.offered is None or funnel.failure else len(funnel.contenders),
            stages=funnel.stages,
            rejections=funnel.rejections,
            scorers=ranking.scorers,
            nodes=[*ranking.nodes, *(NodeResult(name, index) for name, index in rejections.items())],
            preemption=events.candidates(steps),
            hooks=list(events.hooks(steps)),
            notes={note.key: note.value for step in steps for note in step.records(Note)},
            calls=list(events.timings(steps)),
            warnings=list(events.warnings(steps)),
            caveats=[*self._caveats(summary, steps, standalone), *ranking.caveats],
            decision=funnel.decision,
        )
        explanation.node = answer_about(node, explanation) if node else None
        return explanation

    def _caveats(self, summary: AttemptSummary, steps: list[RecordedCall], standalone: bool) -> Iterator[str]:
        if not standalone:
            yield _UNSEEN + ("." if any(step.decides for step in steps) else ", and added their scores afterwards.")
        if summary.verdict.outcome == "chosen":
            yield from self._after_choice(summary, steps)
        if summary.verdict.outcome == "passed":
            yield (
                "A bind is recorded when it ends, so it may still be waiting."
                if standalone
                else "With no bind call, kube-scheduler bound the pod itself, a later step refused it, or its bind "
                "is still waiting. `kubectl get pod -o wide` tells which."
            )
        if summary.uid and (latest := self._attempts[-1].uid) and summary.uid != latest:
            yield f"This attempt was for an earlier pod of the same name, with the UID {summary.uid}."

    def _after_choice(self, summary: AttemptSummary, steps: list[RecordedCall]) -> Iterator[str]:
        if any(later.uid == summary.uid for later in self._attempts[summary.number :]):
            yield "The pod was tried again afterwards, so a later step refused it or its bind failed."
        else:
            yield (
                "A bind is on record only if the entry has a bindVerb, and once it has ended. "
                "`kubectl get pod -o wide` shows whether the pod is bound."
            )
        if hooks := [hook for step in steps for record in step.records(DecisionRecord) for hook in record.bind_hooks]:
            yield f"These hooks run only in a bind call: {some(hooks, 8)}."

    def _find(self, number: int) -> tuple[int, AttemptCalls]:
        if not 1 <= abs(number) <= len(self):
            known = f"{self._namespace}/{self._pod} has {counted(len(self), 'attempt')} on record"
            raise NotRecorded(f"there is no attempt {number}: pod {known}")
        position = number if number > 0 else len(self) + 1 + number
        return position, self._attempts[position - 1]

    def _steps(self, ids: list[int]) -> list[RecordedCall]:
        if not (found := self._reader.whole(ids)):
            raise NotRecorded(f"the calls about pod {self._namespace}/{self._pod} have just been pruned")
        return [RecordedCall(*each) for each in found]


def _summary(number: int, attempt: AttemptCalls, steps: list[RecordedCall], funnel: Funnel) -> AttemptSummary:
    return AttemptSummary(number, datetime.fromtimestamp(attempt.time, UTC), attempt.uid, verdict_of(steps, funnel))


def _near_matches(reader: CallReader, namespace: str, pod: str) -> list[PodName]:
    """The name in another namespace, then names that it begins, as a Deployment's does its pods', then likenesses."""
    wanted = pod.lower()
    known = {*reader.pods_around(wanted, 100), *reader.pods_last_seen_in(reader.id_range()[-_RECENT_CALLS:], 500)}
    alike = get_close_matches(wanted, {each.pod for each in known}, _MOST_MATCHES, cutoff=0.7)

    def distance(each: PodName) -> tuple[int, bool, int]:
        likeness = -2 if each.pod == wanted else -1 if each.pod.startswith(wanted) else alike.index(each.pod)
        return likeness, each.namespace != namespace, -each.last_id

    near = {str(each): each for each in known if each.pod.startswith(wanted) or each.pod in alike}
    return sorted(near.values(), key=distance)[:_MOST_MATCHES]
