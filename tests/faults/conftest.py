import pytest

from tests.faults.relay import Relay
from tests.support.waiting import until


@pytest.fixture
def plane(shared_plane):
    yield shared_plane
    for path in ("api/v1/namespaces/default/pods", "api/v1/nodes"):
        shared_plane.api("DELETE", f"/{path}?gracePeriodSeconds=0")


@pytest.fixture
def relay(plane):
    with Relay(plane) as running:
        yield running


@pytest.fixture
def synced(local):
    """Starts the service in this process, and waits for its cache."""

    def start(**settings):
        service = local(**settings)
        until(lambda: service.get("/readyz").status_code == 200, "the cache to sync")
        return service

    return start
