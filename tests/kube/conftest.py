import pytest

from extender import Plugin, Status
from tests.support.controlplane import ControlPlane
from tests.support.waiting import until


class Holder(Plugin):
    """Has pods and Services cached, and holds the pods that ask for it."""

    reads_pods = True
    watches = ("Service",)

    def permit(self, cycle, node):
        return Status.wait(600) if "hold" in cycle.pod.labels else None


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    """One for a whole module, so each test names its own objects."""
    with ControlPlane(tmp_path_factory.mktemp("plane")) as running:
        yield running


@pytest.fixture
def connect(plane, local):
    def start():
        service = local(kubeconfig=plane.kubeconfig, plugins=[Holder])
        until(lambda: service.get("/readyz").status_code == 200, "the cache to sync")
        return service

    return start
