"""What retries by itself stays away for as long as the API server asks."""

import time
from contextlib import closing

import pytest

from extender.kube.client import ApiClient
from extender.kube.lease import Lease
from extender.reflector.tables import SELECTED_NODE
from extender.testing import node, pod
from tests.support.waiting import until


def refuse_once(relay, part, status):
    """Returns the moments at which such requests came."""
    moments = []

    def rule(exchange):
        moments.append(time.monotonic())
        if len(moments) == 1:
            exchange.refuse(status, "busy", {"Retry-After": 1})
        else:
            exchange.forward()

    relay.rules[part] = rule
    return moments


@pytest.mark.parametrize("status", [429, 503])
def test_a_lease(relay, status):
    moments = refuse_once(relay, "/leases", status)
    with closing(ApiClient.from_kubeconfig(relay.kubeconfig)) as client:
        lease = Lease(client, "default", f"after-{status}", 2)
        lease.start()
        until(lambda: lease.held)
        lease.release()
    assert moments[1] - moments[0] >= 1


@pytest.mark.parametrize("status", [429, 503])
def test_annotations(plane, relay, synced, status):
    _, web = plane.create(node("a"), pod("web"))
    service = synced(kubeconfig=relay.kubeconfig, annotate=True)
    moments = refuse_once(relay, "PATCH ", status)
    service.fitting(web, "a")
    assert service.bind(web, "a") == ""
    until(lambda: SELECTED_NODE in plane.pod("web")["metadata"].get("annotations", {}))
    assert moments[1] - moments[0] >= 1
