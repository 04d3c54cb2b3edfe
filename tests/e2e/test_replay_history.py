"""`replay` on the cluster that was recorded with each call."""

import json
import signal
import subprocess
import time
from pathlib import Path

import pytest

from extender.testing import node, nodes, pod, pods
from tests.support.commands import complaint, invoke, invoke_json
from tests.support.controlplane import scheduler_config, without_plugins
from tests.support.server import COMMAND, Server
from tests.support.service import ZONE, spread_over_zones, write_cluster
from tests.support.upstream import Upstream
from tests.support.waiting import until

GPU_SHARE = f"{Path(__file__).parents[2]}/examples/gpu_share.py:GpuShare"
COUNTING = """
from extender import Plugin, Status

class Mine(Plugin):
    reads_pods = True

    def filter(self, cycle, node):
        if len(node.pods) >= int(node.labels["slots"]):
            return Status.unschedulable(f"node(s) had {len(node.pods)} pods")
        if cycle.pod.labels.get("pool", node.labels["pool"]) != node.labels["pool"]:
            return Status.unresolvable("node(s) were in another pool")

    def score(self, cycle, node):
        if "near" in cycle.pod.labels:
            return 100 * (cycle.pod.labels["near"] == node.name)
        return 100 - 10 * len(node.pods)
"""
NODES = [node(name, {"slots": "4", "pool": name}) for name in "abc"]
MODES = {
    "serve": ((), "filter prioritize bind"),
    "decide": (("--decide",), "filter"),
    "decide with a bind verb": (("--decide",), "filter bind"),
    "schedule": None,
}


def replayed(partner, *flags, source=COUNTING):
    (path := partner.folder / f"version-{abs(hash(source))}.py").write_text(source)
    return invoke_json("replay", "--store", partner.folder / "calls.db", "--plugin", f"{path}:Mine", *flags)


def moves(report):
    return {each["pod"]: (each["before"], each["after"]) for each in report["moved"]}


def test_a_pod_that_is_decided_and_bound_before_our_watch_shows_it_replays_clean(partner):
    partner.plane.create(*NODES)
    start(partner, "decide with a bind verb")
    partner.relay.lag = 1
    for each in partner.plane.create(*pods(3)):
        partner.plane.node_of(each["metadata"]["name"])
    until(lambda: len(partner.server.calls(verb="bind")) == 3, "the binds to be on record")
    status, report = replayed(partner, "--bind")
    assert (status, report["replayed"], report["changes"]) == (0, 6, [])


def start(partner, mode):
    """Returns what restarts the service with SIGKILL."""
    if MODES[mode]:
        flags, verbs = MODES[mode]
        partner.serve("--record-cluster", *flags, source=COUNTING)
        partner.start_scheduler(verbs=verbs, podMaxBackoffSeconds=1)
        return partner.restart
    (partner.folder / "mine.py").write_text(COUNTING)
    flags = "--kubeconfig", partner.plane.kubeconfig, "--record-cluster", "--plugin", "mine.py:Mine"
    command = (*COMMAND, "schedule", "--scheduler-name", "default-scheduler", "--no-leader-elect")

    def restart():
        if hasattr(partner, "server"):
            partner.server.kill()
        partner.server = partner.enter_context(Server(partner.folder, *flags, command=command))

    restart()
    return restart


@pytest.mark.parametrize("mode", MODES)
def test_bursts_deletions_relabelling_and_a_restart_replay_clean_and_one_line_moves_its_own_pods(partner, mode):
    plane = partner.plane

    def place(*manifests):
        plane.create(*manifests)
        return [plane.node_of(each["metadata"]["name"]) for each in manifests]

    plane.create(*NODES)
    restart = start(partner, mode)
    place(*(first := pods(12, prefix="first")))
    plane.create(pod("waits"))
    plane.failure_of("waits")
    for each in first[:7]:
        plane.delete(each)
    plane.node_of("waits")
    for each in NODES:
        plane.patch(each, {"metadata": {"labels": {"slots": "9"}}})
    place(*pods(6, prefix="second"))
    restart()
    plane.patch(NODES[0], {"metadata": {"labels": {"pool": "new"}}})
    assert place(pod("pooled", {"pool": "new"}), pod("near-b", {"near": "b"})) == ["a", "b"]
    place(*pods(6, prefix="third"))
    plane.create(pod("lost", {"pool": "A"}))
    plane.failure_of("lost")
    plane.delete(pod("near-b"))
    until(lambda: partner.filter_calls("lost"), "the last call to be on record")

    for flags in ((), ("--bind",)):
        status, report = replayed(partner, *flags)
        assert (status, report["changes"], report["moved"], set(report["skipped"]) - {"bind"}) == (0, [], [], set())
        assert report["replayed"] >= 29

    def changed(old, new):
        status, report = replayed(partner, source=COUNTING.replace(old, new))
        assert status == 1
        return moves(report)

    assert changed('cycle.pod.labels["near"] ==', '"c" ==') == {"near-b": ("b", "c")}
    swapped = '{"A": "b", "new": "a"}.get(cycle.pod.labels.get("pool"), node.labels["pool"])'
    by_pool = changed('cycle.pod.labels.get("pool", node.labels["pool"])', swapped)
    assert by_pool == {"pooled": ("a", None), "lost": (None, "b")}
    # Every rejection is worded anew, and every tie is still a tie.
    assert changed("node(s) had", "node(s) held") == {}
    if mode == "schedule":  # A change that a reply's scale of 10 would hide.
        assert changed("100 * (cycle", "99 * (cycle") == {}


def test_shadow_mode_reports_a_move_as_it_happens_and_since_leaves_out_what_is_older(partner):
    plane = partner.plane
    plane.create(*NODES)
    start(partner, "decide")
    plane.create(pod("old", {"near": "a"}))
    plane.node_of("old")
    (partner.folder / "next.py").write_text(source := COUNTING.replace('cycle.pod.labels["near"] ==', '"c" =='))
    words = [*COMMAND, "replay", "--store", "calls.db", "--plugin", "next.py:Mine", "--follow"]
    with (output := partner.folder / "shadow.log").open("w") as file:
        shadow = subprocess.Popen(words, cwd=partner.folder, stdout=file, stderr=file)
    partner.callback(shadow.kill)
    until(lambda: "Following" in output.read_text(), "the shadow to start")
    began = time.time()
    partner.restart()
    plane.create(pod("new", {"near": "b"}), pod("same", {"near": "c"}))
    until(lambda: "2 calls, 1 changed; 1 pod moved" in output.read_text(), "the running summary")
    assert "default/new: b → c" in output.read_text()
    shadow.send_signal(signal.SIGTERM)
    assert (shadow.wait(30), "default/old" in output.read_text()) == (1, False)
    assert [plane.node_of(name) for name in ("old", "new", "same")] == ["a", "b", "c"]
    assert len(partner.server.calls()) == 3

    assert moves(replayed(partner, source=source)[1]) == {"old": ("a", "c"), "new": ("b", "c")}
    assert moves(replayed(partner, "--since", f"{time.time() - began:.3f}s", source=source)[1]) == {"new": ("b", "c")}
    exported, copy = partner.folder / "calls.jsonl", partner.folder / "copy.db"
    exported.write_text(invoke("calls", "export", "--store", partner.server.store).stdout)
    invoke("calls", "import", exported, "--store", copy)
    shown = invoke("replay", "--store", copy, "--plugin", f"{partner.folder}/next.py:Mine").stdout
    assert "2 pods would have gone elsewhere" in shown


def test_a_proxied_extender_is_replaced_by_a_plugin_whose_scores_count_beside_all_the_others(partner):
    def prefers(name):
        return lambda args: [{"Host": each, "Score": 10 * (each == name)} for each in args["NodeNames"]]

    def not_d(args):
        return {"NodeNames": [each for each in args["NodeNames"] if each != "d"]}

    plane, routes = partner.plane, {"/old/score": prefers("a"), "/other/score": prefers("b"), "/other/filter": not_d}
    url = partner.enter_context(Upstream(routes)).url
    entries = [
        {"urlPrefix": f"{url}/old", "prioritizeVerb": "score", "weight": 3, "nodeCacheCapable": True},
        {"urlPrefix": f"{url}/other", "prioritizeVerb": "score", "filterVerb": "filter", "weight": 2},
    ]
    entries[1]["nodeCacheCapable"] = True
    (config := partner.folder / "original.json").write_text(json.dumps(scheduler_config(extenders=entries)))
    soft = node("soft", {"slots": "4", "pool": "a"})
    soft["spec"] = {"taints": [{"key": "old", "effect": "PreferNoSchedule"}]}
    plane.create(*NODES, node("d"), soft)
    partner.serve("--proxy", config, "--record-cluster")
    scheduler = plane.start_scheduler(**json.loads(invoke("rewrite-config", config, "--port", partner.port).stdout))
    partner.callback(scheduler.kill)
    plane.create(*(pod(name, {"near": name}) for name in ("a", "c", "soft")))
    assert {plane.node_of(name) for name in ("a", "c", "soft")} == {"a"}

    def moved(*flags):
        return moves(replayed(partner, "--extender", "old", *flags)[1])

    # The taint costs as much as the recorded weight gains, and then the other extender's favourite wins.
    until(lambda: moved() == {"c": ("a", "c"), "soft": ("a", "b")}, "the moves")
    assert moved("--weight", 9) == {"c": ("a", "c"), "soft": ("a", "soft")}


def test_room_held_for_a_nominee_is_held_in_the_replay_and_calls_from_before_the_history_are_named(partner):
    plane = partner.plane
    partner.priority_class("urgent", 1000)
    plane.create(node("a", {"slots": "1", "pool": "a"}))
    flags = "--decide", "--plugin", "DefaultPreemption"
    partner.serve(*flags, source=COUNTING)
    partner.start_scheduler(verbs="filter preempt")
    plane.create(pod("victim"))
    plane.node_of("victim")
    partner.serve(*flags, "--record-cluster", source=COUNTING)
    plane.create(pod("vip", priority_class_name="urgent"))
    until(lambda: partner.filter_calls("vip"), "the plan")
    # The room is held at once, and the pod's status shows it only later. The reason counts the nominee.
    plane.create(pod("other"))
    assert "had 2 pods" in plane.failure_of("other")
    until(lambda: "deletionTimestamp" in plane.pod("victim")["metadata"], "the eviction")
    plane.delete(pod("victim"))
    assert plane.node_of("vip") == "a"
    status, report = replayed(partner, *flags[1:])
    assert (status, report["skipped"]["noHistory"], report["replayed"] >= 3) == (0, 1, True)
    assert report["notes"] == ["Not replayed: the cluster was not recorded with this call; --record-cluster does that."]
    assert "was not recorded" in complaint("replay", "--store", partner.server.store, "--decide", "--pod", "victim")


def test_with_no_history_a_burst_is_replayed_in_the_order_of_its_reservations(partner):
    cluster = nodes(6, {ZONE: list("aaabbc")})
    partner.plane.create(*cluster, *pods(30, **spread_over_zones()))
    slow = "import time\nfrom extender import Plugin\nclass Mine(Plugin):\n    def pre_bind(*_): time.sleep(0.05)"
    partner.serve("--plugin", "PodTopologySpread", source=slow)
    partner.start_scheduler(verbs="filter prioritize bind", profiles=without_plugins("PodTopologySpread"))
    until(lambda: len(partner.server.calls(verb="bind")) >= 30, "the burst")
    verbs = "".join(each["verb"][0] for each in partner.server.calls())
    assert verbs.index("b") > verbs.index("f", 1), "a bind is logged after the next pod's filter call"
    files = write_cluster(partner.folder / "nodes.json", cluster)
    words = "replay", "--store", partner.server.store, "--plugin", "PodTopologySpread", "--cluster", files
    assert invoke_json(*words, "--bind")[1]["changes"] == []
    assert invoke_json(*words)[1]["moved"] is None


def test_a_plugin_that_remembers_its_reservations_replays_a_burst_clean_with_and_without_the_binds(partner):
    cards = {"example.com/gpu-count": 2, "example.com/gpu-memory": 32}
    partner.plane.create(*nodes(4, resources=cards), *pods(24, resources={"example.com/gpu-memory": 5}))
    partner.serve("--plugin", GPU_SHARE, "--record-cluster")
    partner.start_scheduler(verbs="filter prioritize bind")
    until(lambda: len(partner.server.calls(verb="bind")) >= 24, "the burst")
    for flags in ((), ("--bind",)):
        assert invoke_json("replay", "--store", partner.server.store, "--plugin", GPU_SHARE, *flags)[1]["changes"] == []


BANNING = """
from extender import Plugin, Selector, Status, Watch

class Mine(Plugin):
    watches = [Watch("ConfigMap", selector=Selector.of({"list": "bad"}), alias="Banned"), Watch("ConfigMap")]

    def score(self, cycle, node):
        return 10 * len(cycle.cluster.objects("Banned")) + len(cycle.cluster.objects("ConfigMap", "default"))
"""


def test_each_watch_of_a_kind_replays_its_own_objects_and_other_limits_get_a_warning(partner):
    plane = partner.plane
    config = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "listed", "namespace": "default"}}
    plane.create(*NODES, config)
    partner.callback(plane.delete, config)
    partner.serve("--record-cluster", source=BANNING)
    partner.start_scheduler(verbs="filter prioritize bind")
    for number in range(8):
        plane.patch(config, {"metadata": {"labels": {"list": ("good", "bad")[number % 2]}}})
        plane.create(pod(f"pod-{number}"))
        plane.node_of(f"pod-{number}")
    status, report = replayed(partner, source=BANNING)
    assert (status, report["changes"]) == (0, [])
    snapshot = json.loads(invoke("snapshot", "--store", partner.server.store).stdout)
    assert [each["metadata"]["name"] for each in snapshot["items"]].count("listed") == 1

    (other := partner.folder / "other.py").write_text(BANNING.replace('"bad"', '"worse"'))
    said = invoke("replay", "--store", partner.server.store, "--plugin", f"{other}:Mine").stderr
    assert "only Banned?selector=list in (bad) was recorded" in said
