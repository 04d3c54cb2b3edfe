"""A pod of a live cluster, with no service and no recording. It only gets and lists."""

from pathlib import Path

from extender import assembly
from extender.errors import ClusterError, InputError
from extender.explain.attempt import explain_without_calls
from extender.explain.model import Explanation
from extender.explain.reconstruction import Rerun
from extender.explain.verdict import answer_about
from extender.kube.client import ApiClient
from extender.kube.events import pod_path
from extender.kube.informer import FORBIDDEN, list_pages, unavailability
from extender.model.pod import decode_pod


def explain_live(client: ApiClient, namespace: str, name: str, node: str, scheduler_config: Path | None) -> Explanation:
    profiles = assembly.build_profiles(assembly.profile_configs(scheduler_config), (), assembly.STANDALONE)
    engine = assembly.make_engine(assembly.lenient(profiles), (), watch_pods=True)
    cache, lacking = engine.cache, []
    try:
        pod = decode_pod(client.call("GET", pod_path(namespace, name)))
    except ClusterError as error:
        raise InputError(f"pod {namespace}/{name} cannot be read: {error}") from None
    for kind, watch in cache.needs.watches.items():
        try:
            # Not through admission: these objects have been there.
            for item in (item for page in list_pages(client, watch) for item in page.items or ()):
                cache.put(kind, cache.decode(kind, item))
        except ClusterError as error:
            if watch.optional and (reason := unavailability(watch, error)):
                cache.unavailable[kind] = reason
                continue
            if kind in ("Node", "Pod") or error.status != FORBIDDEN:
                raise InputError(f"the cluster's {kind} objects cannot be listed: {error}") from None
            lacking.append(kind)
    found = explain_without_calls(Rerun(engine, pod), pod)
    if lacking:
        found.warnings.append(f"These kinds may not be listed, so the result may be off: {', '.join(lacking)}.")
    found.node = answer_about(node, found) if node else None
    return found
