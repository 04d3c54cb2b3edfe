"""Gangs on a real API server, behind kube-scheduler and without it."""

import json

import pytest

from extender.testing import node, nodes, pod, pods
from tests.support.controlplane import ControlPlane, extender_entry, scheduler_config
from tests.support.gangs import gang
from tests.support.server import COMMAND, Server
from tests.support.waiting import until

PATIENT, HASTY = 100, 1
MODES = ["serve", "schedule"]


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as running:
        running.create(*nodes(10))
        yield running


@pytest.fixture(scope="module", params=MODES)
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def server(mode, plane, tmp_path_factory):
    """It has a profile `<mode>-<seconds>` for each waiting time."""
    folder = tmp_path_factory.mktemp(mode)
    profiles = [
        {
            "schedulerName": f"{mode}-{seconds}",
            "pluginConfig": [{"name": "Coscheduling", "args": {"permitWaitingTimeSeconds": seconds}}],
        }
        for seconds in (PATIENT, HASTY)
    ]
    (folder / "profile.yaml").write_text(json.dumps(scheduler_config(profiles=profiles)))
    flags = ["--kubeconfig", plane.kubeconfig, "--profile", "profile.yaml", "--plugin", "Coscheduling"]
    with Server(folder, *flags, command=(*COMMAND, mode)) as running:
        if mode == "serve":
            names = [{"schedulerName": each["schedulerName"]} for each in profiles]
            plane.start_scheduler(extenders=[extender_entry(running.url, httpTimeout="120s")], profiles=names)
        yield running


def bound(plane, manifests):
    placements = plane.placements()
    return sum(bool(placements[each["metadata"]["name"]]) for each in manifests)


def reached_permit(server, manifest):
    return "wait" in str(server.get(f"/api/v1/results/default/{manifest['metadata']['name']}").json())


def test_a_gang_of_100_is_bound_together_while_other_pods_keep_flowing(plane, server, mode):
    scheduler = {"scheduler_name": f"{mode}-{PATIENT}"}
    *members, last = gang(f"{mode}-large", 100, cpu=1, **scheduler)
    plane.create(*members)
    until(lambda: all(reached_permit(server, each) for each in reversed(members)), "99 members to wait", 90)

    others = pods(20, prefix=f"{mode}-other", **scheduler)
    plane.create(*others)
    until(lambda: bound(plane, others) == 20, "the other pods to be bound")
    assert bound(plane, members) == 0

    plane.create(last)
    until(lambda: bound(plane, [*members, last]) == 100, "the gang to be bound")
    assert [each["error"] for each in server.calls() if each["error"] and "large" in each["pod"]] == []


def test_a_timeout_frees_the_gangs_room_and_the_gang_is_bound_once_it_is_whole(plane, server, mode):
    pool = {"pool": mode}
    taint = {"key": "pool", "effect": "NoSchedule"}
    place = {
        "scheduler_name": f"{mode}-{HASTY}",
        "node_selector": pool,
        "tolerations": [taint | {"operator": "Exists"}],
    }
    plane.create(node(f"{mode}-small", pool, cpu=2, taints=[taint]))
    *members, last = gang(f"{mode}-late", 3, cpu=1, **place)
    plane.create(*members)
    reason = plane.failure_of(f"{mode}-late-0")
    assert f"rejected due to timeout after waiting 1s: gang default/{mode}-late had " in reason

    plane.create(pod(f"{mode}-whole-node", cpu=2, **place))
    assert plane.node_of(f"{mode}-whole-node") == f"{mode}-small"
    assert bound(plane, members) == 0

    plane.create(last, node(f"{mode}-roomy", pool, cpu=3, taints=[taint]))
    until(lambda: bound(plane, [*members, last]) == 3, "the gang to be bound", 60)
