"""`serve --demo`: a small cluster, with its pending pods put through the verbs as kube-scheduler would."""

import shutil
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from extender.model.pod import Pod
from extender.service.serve import ServeProcess
from extender.service.settings import Settings

CLUSTER = Path(__file__).with_name("demo.yaml")
_SAMPLE = Path("config/samples/filter.json")


def settings_for(settings: Settings) -> Settings:
    return replace(settings, cluster=[CLUSTER])


def play(service: ServeProcess, url: str) -> str:
    """Schedule the pending pods; return what happened, and what to try next."""
    cache = service.engine.cache
    names = cache.view.nodes.names
    outcomes = [f"  {pod}: {_schedule(service, pod, names)}" for pod in list(cache.pods.pending.values())]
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


def _schedule(service: ServeProcess, pod: Pod, names: list[str]) -> str:
    def call(verb: str, **request: object) -> tuple[Any, str]:
        answer = service.call(verb, msgspec.json.encode(request))
        return msgspec.json.decode(answer.body), answer.error

    filtered, error = call("filter", Pod=pod.raw, NodeNames=names)
    if error:
        return f"pending: {error}"
    if not filtered["NodeNames"]:
        reasons = Counter((filtered["FailedNodes"] | filtered["FailedAndUnresolvableNodes"]).values())
        return "pending: " + ", ".join(f"{count} {reason}" for reason, count in reasons.items())
    scores, error = call("prioritize", Pod=pod.raw, NodeNames=filtered["NodeNames"])
    best = filtered["NodeNames"][0] if error else max(scores, key=lambda entry: entry["Score"])["Host"]
    _, error = call("bind", PodName=pod.name, PodNamespace=pod.namespace, PodUID=pod.uid, Node=best)
    return f"pending: {error}" if error else f"bound to {best} ({len(filtered['NodeNames'])} of {len(names)} nodes fit)"
