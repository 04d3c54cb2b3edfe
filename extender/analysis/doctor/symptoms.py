"""What went wrong in one extender's recorded calls."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from extender.analysis.doctor.entries import Entry
from extender.analysis.doctor.findings import Finding, Place, Severity
from extender.analysis.sending.reception import MAX_SCORE, Offer, Reception, Response, read_offer, receive
from extender.analysis.text import counted, milliseconds, shortened
from extender.calllog.call import Call, Payload
from extender.errors import InputError
from extender.model.duration import format_duration
from extender.wire.answer import EXTENDER_NAME

_NEAR_TIMEOUT = 0.8
_SPEED_UP = "Raise httpTimeout or make the extender faster. kube-scheduler decides one pod at a time, so all pods wait."
_FIXES = {
    "node-form": "Answer filter with NodeNames if nodeCacheCapable is true, and otherwise with Nodes. "
    "Always answer preempt with NodeNameToMetaVictims.",
    "unknown-node": "Answer only about the nodes in the request, with their names spelt as they are there.",
    "passed-and-rejected": "Leave a rejected node out of NodeNames or Nodes.",
    "score-range": f"Scale the scores to 0-{MAX_SCORE}, and set their influence with `weight`.",
    "fractional-score": "Round each score, and write it as an integer: 5, not 5.0.",
    "near-timeout": _SPEED_UP,
    "timeout": _SPEED_UP,
    "other-config": "Restart kube-scheduler with this config, or check the one that it runs with.",
}
_FIXES_FOR_FAILURES = {
    "unreachable": "Check that the extender runs, and that urlPrefix has its host and port.",
    "tls": "Check the CA, serverName and client certificate in tlsConfig, and the scheme of urlPrefix.",
    "unparsable": "Make the extender answer with the JSON of the protocol. `kube-extender call` shows how it is read.",
    "not-found": "Run `rewrite-config` on the proxy's config again, and restart kube-scheduler with the result.",
}
_SEE_LOG = "Look in the extender's own log, and check the verb's path. `kube-extender replay --pod` repeats the call."


class _Kind(NamedTuple):
    verb: str
    code: str
    severity: Severity
    fix: str


class Symptoms:
    """Each kind is counted, and shown by its latest call. `entry` is None for an extender that the config lacks."""

    def __init__(self, name: str, entry: Entry | None) -> None:
        self._name = name
        self._entry = entry
        self._calls: Counter[str] = Counter()
        self._counts: Counter[_Kind] = Counter()
        self._latest: dict[_Kind, tuple[Call, str]] = {}
        self.left_a_choice = False
        """Whether any filter call passed several nodes."""

    def observe(self, call: Call, payload: Payload) -> None:
        try:
            offer = read_offer(call.verb, payload.request)
        except InputError:
            return
        self._calls[call.verb] += 1
        got = receive(call.verb, offer, Response(call.status, payload.reply, call.failure, call.error))
        self.left_a_choice |= len(got.feasible) > 1
        for kind, text in (*self._of_reply(call, got), *self._against_entry(call, offer)):
            self._counts[kind] += 1
            self._latest[kind] = call, text

    def findings(self, otherwise: Place) -> Iterator[Finding]:
        place = self._entry.place if self._entry else otherwise
        for kind, count in self._counts.items():
            call, text = self._latest[kind]
            calls = counted(self._calls[kind.verb], f"{kind.verb} call")
            example = f"call {call.id}, for {call.namespace}/{call.pod}"
            cause = f"In {count:,} of {calls} to {self._name} (latest: {example}), {shortened(text, 400)}."
            yield place.finding(kind.severity, kind.code, cause, kind.fix)

    def _of_reply(self, call: Call, got: Reception) -> Iterator[tuple[_Kind, str]]:
        for code, text, harmful in got.oddities:
            # The plugins' scale goes past 10 only if --max-score says so.
            if (code, self._name) != ("score-range", EXTENDER_NAME):
                yield _Kind(call.verb, code, Severity.ERROR if harmful else Severity.WARNING, _FIXES[code]), text
        if not got.failure:
            return
        fix = _FIXES.get(got.failure) or _FIXES_FOR_FAILURES.get(got.failure, _SEE_LOG)
        code = got.failure if got.failure in _FIXES else "call-failed"
        if call.verb == "prioritize":
            code = got.failure if got.failure == "fractional-score" else "prioritize-failed"
            effect = "kube-scheduler dropped all the scores without a word"
        elif self._entry and self._entry.config.ignorable:
            effect = "kube-scheduler skipped the extender, which is ignorable"
        else:
            effect = "the attempt failed"
        # An `Error` may be meant, as when bind refuses a node that has filled up.
        severity = Severity.WARNING if got.failure == "error" else Severity.ERROR
        yield _Kind(call.verb, code, severity, fix), f"{effect}: {got.error}"

    def _against_entry(self, call: Call, offer: Offer) -> Iterator[tuple[_Kind, str]]:
        if self._entry is None:
            return
        config, seconds = self._entry.config, call.duration_ms / 1000
        if call.failure != "timeout" and seconds >= _NEAR_TIMEOUT * config.timeout:
            code, severity = (
                ("timeout", Severity.ERROR) if seconds >= config.timeout else ("near-timeout", Severity.WARNING)
            )
            text = (
                f"the reply took {milliseconds(call.duration_ms)}, and httpTimeout is {format_duration(config.timeout)}"
            )
            yield _Kind(call.verb, code, severity, _FIXES[code]), text
        if call.verb == "filter" and offer.nodes and offer.names_only != config.node_cache_capable:
            text = f"{'names' if offer.names_only else 'whole nodes'} were sent, which nodeCacheCapable here rules out"
            yield _Kind(call.verb, "other-config", Severity.WARNING, _FIXES["other-config"]), text
