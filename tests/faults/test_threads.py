"""No plugin can end a thread of ours, so these tests break the thread's own code."""

import pytest

from extender.engine.clock import RealClock
from extender.kube.informer import Informer
from extender.kube.lease import Lease
from extender.kube.workqueue import WorkQueue
from extender.reflector import Reflector
from extender.scheduler import Scheduler
from extender.server.app import create_app
from extender.service.schedule import ScheduleProcess
from extender.service.settings import ScheduleSettings
from extender.service.watchdog import Watchdog
from tests.support.waiting import until


def leave(*_, **__):
    raise SystemExit(3)


@pytest.mark.parametrize(
    ("thread", "owner", "method"),
    [
        ("cycles", Scheduler, "run"),
        ("elector", Scheduler, "__init__"),
        ("timers", RealClock, "_tick"),
        ("watch-Node", Informer, "_run"),
        ("lease", Lease, "_try"),
        ("pod conditions", WorkQueue, "_take"),
        ("reflector", Reflector, "_run"),
        ("watchdog", Watchdog, "_run"),
    ],
)
def test_a_dead_thread_fails_liveness(plane, tmp_path, monkeypatch, thread, owner, method):
    monkeypatch.setattr(owner, method, leave)
    process = ScheduleProcess(ScheduleSettings(kubeconfig=plane.kubeconfig, store=tmp_path / "calls.db", annotate=True))
    client = create_app(process).test_client()
    process.start()
    try:
        until(lambda: f"the thread {thread} has died: SystemExit: 3" in client.get("/healthz").text)
        assert client.get("/healthz").status_code == 503
        if thread in ("cycles", "elector"):
            lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-extender"
            until(lambda: not plane.api("GET", lease)["spec"]["holderIdentity"], "the lease to be free")
    finally:
        process.stop()
