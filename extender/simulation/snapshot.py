"""Reading a live cluster once. Lists are the only requests."""

import logging
from collections.abc import Iterable, Iterator

from extender.cluster.manifests import Manifest
from extender.errors import ClusterError, InputError
from extender.kube.client import ApiClient
from extender.kube.mirror import list_pages
from extender.model.objects import Watch
from extender.simulation.inventory import KINDS

log = logging.getLogger(__name__)

_FORBIDDEN, _NOT_FOUND = 403, 404


def read_snapshot(client: ApiClient, watches: Iterable[Watch]) -> Iterator[Manifest]:
    """What a simulation reads, and what the plugins watch. Only nodes and pods are indispensable."""
    missing = []
    for kind, watch in (KINDS | {watch.kind: watch for watch in watches}).items():
        try:
            items = [item for page in list_pages(client, watch) for item in page.items or ()]
        except ClusterError as error:
            if kind in ("Node", "Pod") or error.status not in (_FORBIDDEN, _NOT_FOUND):
                raise InputError(f"the cluster's {kind} objects cannot be listed: {error}") from None
            missing.append(kind)
        else:
            yield from (Manifest(watch.group_version, kind, item, f"{client.server}: {kind}") for item in items)
    if missing:
        log.warning("the snapshot lacks these kinds, which the cluster would not list: %s", ", ".join(missing))
