"""`serve --demo`: a small cluster, with its pending pods put through the verbs as kube-scheduler would."""

import shutil
import sys
from collections import Counter
from pathlib import Path

import msgspec

from extender.engine.engine import Engine
from extender.model.pod import Pod
from extender.webhook.verbs import Webhook
from extender.wire.outcome import CallOutcome, read_offer, read_outcome
from extender.wire.requests import bind_request, names_request

CLUSTER = Path(__file__).with_name("demo.yaml")
_SAMPLE = Path("config/samples/filter.json")


def play(engine: Engine, webhook: Webhook, url: str) -> str:
    """Schedule the pending pods; return what happened, and what to try next."""
    cache = engine.cache
    names = cache.view.nodes.names
    outcomes = [f"  {pod}: {_schedule(webhook, pod, names)}" for pod in list(cache.pods.pending.values())]
    inline = msgspec.json.encode({"Pod": {"metadata": {"name": "mine"}}, "NodeNames": names[:2]}).decode()
    request = f"@{_SAMPLE}" if _SAMPLE.exists() else f"'{inline}'"
    program = "kube-extender" if shutil.which("kube-extender") else Path(sys.executable).with_name("kube-extender")
    return "\n".join(
        [
            f"\nThe demo cluster has {len(names)} nodes. These pods went through filter, prioritize and bind:\n",
            *outcomes,
            f"\nSee why at {url}/, or try in another terminal:\n",
            f"  {program} explain default/db-0 --url {url}",
            f"  {program} calls --follow --url {url}",
            f"  curl {url}/api/v1/results/default/web-1",
            f"  curl {url}/api/v1/calls",
            f"  curl {url}/filter -H 'Content-Type: application/json' -d {request}",
            f"\nCtrl-C stops the service. To try a rule of your own: {program} serve --demo --plugin FILE.py:CLASS\n",
        ]
    )


def _schedule(webhook: Webhook, pod: Pod, names: list[str]) -> str:
    def call(verb: str, request: bytes) -> CallOutcome:
        return read_outcome(verb, read_offer(verb, request), webhook.answer(verb, request))

    filtered = call("filter", names_request(pod, names))
    if not filtered.feasible:
        reasons = Counter(each.reason for each in filtered.rejected.values())
        return "pending: " + (filtered.error or ", ".join(f"{count} {reason}" for reason, count in reasons.items()))
    scores = call("prioritize", names_request(pod, filtered.feasible)).scores if filtered.feasible[1:] else {}
    best = max(filtered.feasible, key=lambda name: scores.get(name, 0))
    if error := call("bind", bind_request(pod, best)).error:
        return f"pending: {error}"
    rejected = sum(bool(each.reason) for each in filtered.rejected.values())  # `--decide` passes one node alone.
    return f"bound to {best} ({len(names) - rejected} of {len(names)} nodes fit)"
