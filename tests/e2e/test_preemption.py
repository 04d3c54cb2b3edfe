"""`schedule` and a stock kube-scheduler, each with its own copy of the same scenes in one cluster."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import pytest

from extender.testing import pod
from tests.support.controlplane import ControlPlane, without_plugins
from tests.support.releases import comparable
from tests.support.scenes import HOPELESS, SOLVABLE, URGENT, Scene, budget, placed
from tests.support.server import COMMAND, Server
from tests.support.waiting import until

OURS, THEIRS = "ours", "default-scheduler"
PRIORITIES = (-5, 0, 1, 2, 3, 5, URGENT, 200)


class Result(NamedTuple):
    node: str
    victims: set[str]
    message: str


def random_scene(seed):
    """No two pods start at the same time, so there is one best answer."""
    dice = random.Random(seed)
    minutes = iter(dice.sample(range(60), 60))
    pods = [
        placed(f"{host}{number}", dice.choice(PRIORITIES), cpu, started=next(minutes), app=dice.choice("xyz"))
        for host in "abcd"
        for number, cpu in enumerate(dice.choice([(1, 1, 1, 1), (2, 1, 1), (0.5, 0.5, 1, 2), (0.5, 1.5, 0.5, 1.5)]))
    ]
    return Scene(pods, dice.choice([1, 1.5, 2, 3]), budgets=[budget(app, dice.randrange(3)) for app in "xy"])


SCENES = SOLVABLE | HOPELESS | {f"random {seed}": random_scene(seed) for seed in range(8)}


def namespace_of(scheduler, title):
    return f"{scheduler}-{list(SCENES).index(title)}"


def admissible(manifest, namespace):
    """The manifest in that namespace and on its nodes, with the class that gives its priority."""
    spec = dict(manifest["spec"])
    if "priority" in spec:
        spec["priorityClassName"] = f"p{spec['priority']}{spec.get('preemptionPolicy', '').lower()}"
    if "nodeName" in spec:
        spec["nodeName"] = f"{namespace}.{spec['nodeName']}"
    return manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}, "spec": spec}


def create_priority_classes(plane):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    plane.create(*(kind | {"metadata": {"name": f"p{value}"}, "value": value} for value in PRIORITIES))
    plane.create(kind | {"metadata": {"name": f"p{URGENT}never"}, "value": URGENT, "preemptionPolicy": "Never"})
    probe, path = pod(priority_class_name=f"p{URGENT}never"), "/api/v1/namespaces/default/pods?dryRun=All"
    until(lambda: plane.request("POST", path, probe).status == 201, "the classes to reach admission")


def stage(plane, scheduler, title):
    scene, namespace = SCENES[title], namespace_of(scheduler, title)
    plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    plane.create(*scene.nodes(f"{namespace}.", {"scene": namespace}))
    for manifest in (*scene.pods, *scene.budgets):
        plane.create(admissible(manifest, namespace))
        collection = "/api/v1/{}/pods" if manifest["kind"] == "Pod" else "/apis/policy/v1/{}/poddisruptionbudgets"
        path = f"{collection.format(f'namespaces/{namespace}')}/{manifest['metadata']['name']}/status"
        plane.api("PATCH", path, {"status": manifest["status"]})
    preemptor = scene.preemptor(scheduler_name=scheduler, node_selector={"scene": namespace})
    plane.create(admissible(preemptor, namespace))


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("preemption")
    with ControlPlane(folder / "plane") as plane:
        create_priority_classes(plane)
        with ThreadPoolExecutor(4) as pool:
            for staged in [pool.submit(stage, plane, who, title) for who in (OURS, THEIRS) for title in SCENES]:
                staged.result()
        # DynamicResources would add words of its own to each message.
        plane.start_scheduler(profiles=without_plugins("DynamicResources"))
        flags = ["--kubeconfig", plane.kubeconfig, "--scheduler-name", OURS]
        with Server(folder / "schedule", *flags, command=(*COMMAND, "schedule")):
            yield plane


def terminating(plane, namespace):
    found = plane.api("GET", f"/api/v1/namespaces/{namespace}/pods")["items"]
    return {each["metadata"]["name"]: each for each in found if "deletionTimestamp" in each["metadata"]}


def result(plane, scheduler, title):
    namespace = namespace_of(scheduler, title)
    message = plane.failure_of("preemptor", namespace)
    nominated = plane.pod("preemptor", namespace)["status"].get("nominatedNodeName", "")
    return Result(nominated.rpartition(".")[2], set(terminating(plane, namespace)), message)


@pytest.fixture(scope="module")
def results(plane):
    """Ours and kube-scheduler's for each scene, taken before any test lets the victims go."""

    def settled(title):
        """Victims are deleted one by one, after the nomination."""
        ours, theirs = result(plane, OURS, title), result(plane, THEIRS, title)
        return ours[:2] == theirs[:2] and bool(ours.node) == bool(ours.victims)

    for title in SCENES:
        with suppress(TimeoutError):  # The scene's own test then shows the difference.
            until(lambda title=title: settled(title), "both schedulers to agree", 10)
    return {title: (result(plane, OURS, title), result(plane, THEIRS, title)) for title in SCENES}


@pytest.mark.parametrize("title", SCENES)
def test_node_victims_and_message_equal_kube_schedulers(plane, results, title):
    (agreed, theirs), scene = results[title], SCENES[title]
    assert (agreed[:2], bool(agreed.node)) == (theirs[:2], bool(agreed.victims))
    if title in SOLVABLE | HOPELESS:
        assert (agreed.node, agreed.victims) == (scene.node, set(scene.victims.split()))
    if title == "larger than any node":
        assert comparable(plane, agreed.message) == comparable(plane, theirs.message)
    elif not agreed.node:
        assert agreed.message == theirs.message


def test_each_preemptor_is_bound_where_it_was_nominated_once_its_victims_are_gone(plane, results):
    solved = {title: ours for title, (ours, _) in results.items() if ours.node}
    assert len(solved) > len(SOLVABLE)
    copies = {namespace_of(who, title): each for who in (OURS, THEIRS) for title, each in solved.items()}
    for namespace in copies:
        assert "nodeName" not in plane.pod("preemptor", namespace)["spec"]
    for namespace, agreed in copies.items():
        for name in agreed.victims:
            marks = {each["type"]: each["reason"] for each in plane.pod(name, namespace)["status"]["conditions"]}
            assert marks["DisruptionTarget"] == "PreemptionByScheduler"
            plane.delete(pod(name, namespace=namespace))
    for namespace, agreed in copies.items():
        assert plane.node_of("preemptor", namespace) == f"{namespace}.{agreed.node}"
        assert terminating(plane, namespace) == {}
