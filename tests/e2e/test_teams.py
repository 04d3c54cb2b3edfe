"""Three teams' Jobs on a full cluster, behind kube-scheduler and without it."""

import json
from collections import Counter
from contextlib import ExitStack

import pytest

from extender.engine.preemption.evictions import DOOMED
from extender.testing import node, pod
from tests.faults.relay import Exchange, Relay
from tests.support.commands import invoke, invoke_json
from tests.support.controlplane import ControlPlane, custom_resource, extender_entry, scheduler_config
from tests.support.gangs import GPU, MIN_AVAILABLE, NAME, quota
from tests.support.server import COMMAND, Server
from tests.support.service import write_cluster
from tests.support.waiting import free_port, until
from tests.support.workloads import thing, timed, with_metadata, workload

TEAMS = ("vision", "speech", "search")
MACHINES = [node(f"g{number}", resources={GPU: 4}) for number in range(3)]
QUOTAS = [quota(team, 4, 12) for team in TEAMS]
URGENT = thing("PriorityClass", "urgent", value=1000)
OURS = {"enabled": [{"name": "CapacityScheduling"}]}
SCHEDULER_PLUGINS = {
    "multiPoint": {"enabled": [{"name": "Coscheduling"}, {"name": "CapacityScheduling"}]},
    "queueSort": {"enabled": [{"name": "Coscheduling"}], "disabled": [{"name": "*"}]},
    "postFilter": OURS | {"disabled": [{"name": "*"}]},
}
PLUGINS = "--plugin=CapacityScheduling", "--plugin=Coscheduling"
MODES = {
    "serve": ("serve", *PLUGINS),
    "decide": ("serve", "--decide", *PLUGINS),
    "schedule": ("schedule", "--no-leader-elect"),
}


def job(team, name, size, needs=0, **fields):
    labels = {"app": name} | ({NAME: name, MIN_AVAILABLE: str(needs)} if needs else {})
    template = {"labels": labels, "resources": {GPU: 1}, "restart_policy": "Never", **fields}
    manifest = workload("Job", name, template, parallelism=size, completions=size, backoffLimit=100)
    [container] = manifest["spec"]["template"]["spec"]["containers"]
    container["resources"]["limits"] = {GPU: 1}
    return with_metadata(manifest, namespace=team)


def borrowers():
    sizes = {"four": (4, 4), "three": (3, 2), "two": (2, 2), "loose": (3, 0)}
    return [job("vision", name, *size, priority_class_name="urgent") for name, size in sizes.items()]


@pytest.fixture(scope="module")
def plane(programs, tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as running:
        running.create(custom_resource("ElasticQuota", QUOTAS[0]["apiVersion"]), URGENT, *MACHINES)
        running.create(*(thing("Namespace", team) for team in TEAMS))
        running.start_controllers("job")
        until(lambda: running.request("GET", f"/apis/{QUOTAS[0]['apiVersion']}/elasticquotas").status == 200)
        running.create(*QUOTAS)
        yield running


class Cluster:
    """The service, and as much of a kubelet as ends a victim."""

    def __init__(self, plane, folder, mode, stack):
        self.plane, self.folder, self.stack, self.port = plane, folder, stack, free_port()
        self.victims, self.server = {}, None
        command, *flags = mode
        self.relay = stack.enter_context(Relay(plane))
        flags += ["--kubeconfig", self.relay.kubeconfig]
        if command == "serve":
            entry = {"extenders": [extender_entry(f"http://127.0.0.1:{self.port}")]}
            config = scheduler_config(leaderElection={"leaderElect": False}, **entry)
            flags += ["--scheduler-config=config.json"]
        else:
            config = scheduler_config(profiles=[{"schedulerName": "default-scheduler", "plugins": SCHEDULER_PLUGINS}])
            flags += ["--profile=config.json"]
        (folder / "config.json").write_text(json.dumps(config))
        self.words = (*COMMAND, command, *flags)
        self.restart()
        if command == "serve":
            stack.callback(plane.start_scheduler(**entry).kill)

    def restart(self):
        if self.server:
            self.server.kill()
        self.server = self.stack.enter_context(Server(self.folder, command=self.words, port=self.port))

    def pods(self):
        return self.plane.api("GET", "/api/v1/pods")["items"]

    def leaving(self):
        return [each for each in self.pods() if "deletionTimestamp" in each["metadata"]]

    def running(self):
        """How many pods each Job has on nodes. Victims end here."""
        counts = Counter()
        for each in self.pods():
            name, team, app = each["metadata"]["name"], each["metadata"]["namespace"], each["metadata"]["labels"]["app"]
            if "deletionTimestamp" in each["metadata"]:
                self.victims[name] = app
                self.plane.request("DELETE", f"/api/v1/namespaces/{team}/pods/{name}?gracePeriodSeconds=0")
            elif each["spec"].get("nodeName"):
                counts[app] += 1
        return counts

    def refused(self, app):
        own = (each for each in self.pods() if each["metadata"]["labels"]["app"] == app)
        return [each for each in own if any(one["status"] == "False" for one in each["status"].get("conditions", ()))]

    def clear(self):
        for team in (*TEAMS, "default"):
            self.plane.api("DELETE", f"/apis/batch/v1/namespaces/{team}/jobs?propagationPolicy=Background")

        def emptied():
            for team in (*TEAMS, "default"):
                self.plane.api("DELETE", f"/api/v1/namespaces/{team}/pods?gracePeriodSeconds=0")
            return not self.pods()

        until(emptied, "the pods to go")


@pytest.fixture
def cluster(request, plane, tmp_path):
    with ExitStack() as stack:
        yield (running := Cluster(plane, tmp_path, request.param, stack))
    running.clear()


@pytest.mark.parametrize("cluster", MODES.values(), ids=MODES, indirect=True)
def test_each_team_gets_its_min_from_the_fewest_victims_and_keeps_it_across_a_restart(cluster):
    plane = cluster.plane
    plane.create(*borrowers())
    until(lambda: cluster.running().total() == 12, "the cluster to fill")
    # The Job controller waits before it replaces a victim. These want the room back at once.
    plane.create(job("vision", "more", 2, priority_class_name="urgent"))
    until(lambda: len(cluster.refused("more")) == 2, "the further pods to be refused")

    plane.create(job("speech", "train", 4, 4))
    until(lambda: cluster.running()["train"] == 4, "the gang to get its team's min")
    assert len(cluster.victims) == 4
    left = cluster.running()
    assert left["four"] in (0, 4) and left["three"] != 1 and left["two"] != 1

    plane.create(job("search", "index", 4))
    until(cluster.leaving, "the first victim")
    cluster.restart()
    until(lambda: cluster.running()["index"] == 4, "the Job to get its team's min")

    plane.create(job("vision", "last", 1, priority_class_name="urgent"))
    [last] = until(lambda: cluster.refused("last"), "the last pod to be refused")
    explained = invoke(
        "explain", last["metadata"]["name"], "--namespace=vision", "--kubeconfig", plane.kubeconfig, *PLUGINS
    )
    assert f"{GPU}: uses 4, min 4, max 12" in " ".join(explained.output.split())
    assert cluster.running() == {"four": 4, "train": 4, "index": 4}
    assert len(cluster.victims) == 8


def test_simulate_gives_the_same_counts(tmp_path):
    later = timed(job("speech", "train", 4, 4), "1m"), timed(job("search", "index", 4), "2m")
    more = timed(job("vision", "more", 2, priority_class_name="urgent"), "30s")
    spaces = (thing("Namespace", team) for team in TEAMS)
    given = write_cluster(tmp_path / "all.json", [*spaces, *MACHINES, *QUOTAS, URGENT, *borrowers(), more, *later])
    _, outcome = invoke_json("simulate", given, *PLUGINS)
    placed = Counter(each["workload"].partition("/")[2] for each in outcome["pods"] if each["node"])
    assert (placed, len(outcome["victims"])) == ({"four": 4, "train": 4, "index": 4}, 8)


@pytest.mark.parametrize("cluster", [("serve", "--plugin=Coscheduling")], ids=["serve"], indirect=True)
def test_kube_schedulers_own_preemption_leaves_no_gang_in_part(cluster):
    """It names one member for each urgent pod, the second before our watch shows the first gone. One is spare."""
    cluster.plane.create(job("default", "wide", 12, 11))
    until(lambda: cluster.running().total() == 12, "the cluster to fill")
    with cluster.relay.holding_watches():
        cluster.plane.create(job("default", "vip", 2, priority_class_name="urgent"))
        until(lambda: len({each["pod"] for each in cluster.server.calls(verb="preempt")}) == 2, "both pods' calls")
    until(lambda: cluster.running() == {"vip": 2}, "the urgent pods to be bound, and all of the gang to go", 15)


@pytest.mark.parametrize("fault", ["crash", "error"])
@pytest.mark.parametrize("cluster", [MODES["serve"], MODES["schedule"]], ids=["serve", "schedule"], indirect=True)
def test_a_gang_goes_whole_though_its_deletions_are_cut_short(cluster, fault):
    cluster.plane.create(job("default", "wide", 12, 12))
    until(lambda: cluster.running().total() == 12, "the cluster to fill")
    first = cluster.pods()[0]["metadata"]["name"]
    others = Exchange.hang if fault == "crash" else lambda exchange: exchange.refuse(500, "etcd is down")
    path = "DELETE /api/v1/namespaces/default/pods/"
    cluster.relay.rules |= {path + first: Exchange.forward, path: others}
    cluster.plane.create(job("default", "vip", 1, priority_class_name="urgent"))
    until(lambda: cluster.running()["wide"] == 11 and cluster.relay.count(path) >= 12, "one deletion of twelve")
    if fault == "crash":
        cluster.server.kill()
    cluster.relay.rules.clear()
    if fault == "crash":
        cluster.restart()
    until(lambda: cluster.running() == {"vip": 1}, "the urgent pod to be bound, and all of the gang to go")


@pytest.mark.parametrize("deleted", [0, 1])
@pytest.mark.parametrize("cluster", [MODES["serve"], MODES["schedule"]], ids=["serve", "schedule"], indirect=True)
def test_a_gang_whose_preemptor_has_gone_stays_if_it_is_still_whole(cluster, deleted):
    cluster.plane.create(job("default", "wide", 12, 12))
    until(lambda: cluster.running().total() == 12, "the cluster to fill")
    path, gang = "DELETE /api/v1/namespaces/default/pods/", [each["metadata"] for each in cluster.pods()]
    cluster.relay.rules |= {path + each["name"]: Exchange.forward for each in gang[:deleted]} | {path: Exchange.hang}
    cluster.plane.create(pod("vip", {"app": "vip"}, resources={GPU: 1}, priority_class_name="urgent"))
    until(lambda: cluster.relay.count(path) >= 12 and cluster.running()["wide"] == 12 - deleted, "the deletions")
    cluster.server.kill()
    cluster.plane.api("DELETE", "/api/v1/namespaces/default/pods/vip")
    cluster.relay.rules.clear()
    cluster.restart()

    def labelled():
        cluster.running()
        return [each for each in cluster.pods() if DOOMED in each["metadata"]["labels"]]

    until(lambda: not labelled(), "the gang to go or be spared")
    left = {each["metadata"]["uid"] for each in cluster.pods()} & {each["uid"] for each in gang}
    assert len(left) == (0 if deleted else 12)
