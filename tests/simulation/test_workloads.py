from collections import Counter

import pytest

from extender.testing import node, nodes, pod
from tests.support.workloads import nodes_of, pod_of, revision, simulate, terminating, tried, with_metadata, workload

NODES = nodes(3)
WEB = workload("Deployment", "web", replicas=3)
OLD, NEW = revision(WEB, 9, 2), revision(WEB, 10, 2)
RUNNING = [pod_of(NEW, f"web-{index}") for index in range(3)]
DB = workload("StatefulSet", "db", replicas=3)
JOB = workload("Job", "job", parallelism=3, completions=4)


def job(status=None, **spec):
    return workload("Job", "job", status=status, **spec)


@pytest.mark.parametrize(
    ("manifests", "made"),
    [
        pytest.param([WEB], 3, id="a bare Deployment"),
        pytest.param([workload("Deployment", "web")], 1, id="one replica by default"),
        pytest.param([workload("Deployment", "web", replicas=0)], 0, id="scaled to zero"),
        pytest.param([WEB, NEW, *RUNNING], 0, id="a whole dump"),
        pytest.param([*RUNNING, NEW, WEB], 0, id="in any order"),
        pytest.param([WEB, *RUNNING[:2]], 1, id="a dump without ReplicaSets"),
        pytest.param([WEB, NEW], 3, id="a dump without pods"),
        pytest.param([NEW, RUNNING[0]], 1, id="a dump without the Deployment"),
        pytest.param([WEB, revision(WEB, 1, 0), NEW, *RUNNING], 0, id="an old revision"),
        pytest.param([WEB, NEW, terminating(RUNNING[0]), *RUNNING[1:]], 1, id="a terminating pod"),
        pytest.param([WEB, NEW, pod_of(NEW, "evicted", phase="Failed"), *RUNNING[1:]], 1, id="a failed pod"),
        pytest.param([WEB, with_metadata(RUNNING[0], ownerReferences=None)], 2, id="a dump without owners"),
        pytest.param([WEB, pod("bare", {"app": "web"}, node="node-0")], 3, id="a bare pod with its labels"),
        pytest.param([WEB, with_metadata(RUNNING[0], namespace="other")], 3, id="another namespace"),
        pytest.param([terminating(WEB)], 0, id="a Deployment being deleted"),
        pytest.param(
            [workload("ReplicaSet", "x", replicas=2), pod("p", {"app": "x"}, node="node-0")], 1, id="adoption"
        ),
        pytest.param([NEW | {"spec": {"selector": NEW["spec"]["selector"]}}], 0, id="a mere selector"),
        pytest.param([workload("ReplicationController", "old", replicas=2)], 2, id="a ReplicationController"),
        pytest.param([job()], 1, id="a plain Job"),
        pytest.param([JOB], 3, id="parallelism"),
        pytest.param([job(parallelism=5, completions=2)], 2, id="fewer completions"),
        pytest.param([job(parallelism=5, suspend=True)], 0, id="suspended"),
        pytest.param([JOB | {"status": {"succeeded": 2}}, pod_of(JOB, "a")], 1, id="a Job under way"),
        pytest.param([JOB, *(pod_of(JOB, name, phase="Succeeded") for name in "abc")], 1, id="succeeded pods"),
        pytest.param([JOB, *(pod_of(JOB, name, phase="Failed") for name in "abc")], 3, id="failed pods"),
        pytest.param([job({"conditions": [{"type": "Failed", "status": "True"}]})], 0, id="a failed Job"),
        pytest.param([job({"succeeded": 1}, parallelism=3)], 0, id="a drained work queue"),
    ],
)
def test_workloads_make_only_the_pods_that_are_missing(manifests, made):
    outcome = simulate(*NODES, *manifests)
    assert (len(outcome.pods), outcome.pending, outcome.removed) == (made, [], [])


def test_a_pending_pod_of_a_dump_is_tried_and_not_doubled():
    outcome = simulate(*NODES, WEB, NEW, *RUNNING[:2], pod_of(NEW, "waiting", None, "Pending"))
    assert [(each.name, each.workload) for each in outcome.pods] == [("waiting", "Deployment default/web")]


def test_new_pods_join_the_latest_revision():
    made = tried(*NODES, WEB, NEW, OLD, pod_of(OLD, "a"), RUNNING[0]).values()
    assert [(each.owner.name, each.labels["pod-template-hash"]) for each in made] == [("web-v10", "v10")] * 2


def test_a_bare_deployments_pods_are_spread_by_default():
    # By resources alone, every pod would go to the large node.
    cluster = [node("large", cpu=1000, memory="1000Gi"), node("small", cpu=4, memory="8Gi")]
    assert set(nodes_of(simulate(*cluster, *(pod(name, cpu="100m") for name in "abcd"))).values()) == {"large"}
    web = workload("Deployment", "web", {"cpu": "100m"}, replicas=4)
    assert Counter(nodes_of(simulate(*cluster, web)).values()) == {"large": 2, "small": 2}


def test_a_stateful_set_fills_the_gaps_in_its_ordinals():
    held = [pod_of(DB, "db-0", phase="Failed"), terminating(pod_of(DB, "db-1"))]
    assert list(nodes_of(simulate(*NODES, DB, *held))) == ["db-0", "db-2"]


def test_a_stateful_pod_has_its_identity_and_claims(caplog):
    claims = [{"metadata": {"name": "data"}}]
    made = tried(*NODES, workload("StatefulSet", "db", ordinals={"start": 5}, volumeClaimTemplates=claims))["db-5"]
    assert made.labels["statefulset.kubernetes.io/pod-name"] == "db-5"
    assert made.labels["apps.kubernetes.io/pod-index"] == "5"
    assert made.raw["spec"]["volumes"] == [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-5"}}]
    assert "StatefulSet default/db: volume data (persistentVolumeClaim) needs VolumeBinding" in caplog.text


def test_an_indexed_job_takes_the_lowest_open_indexes():
    index = "batch.kubernetes.io/job-completion-index"
    indexed = job({"succeeded": 3, "completedIndexes": "0,2-3"}, parallelism=3, completions=9, completionMode="Indexed")
    made = tried(*NODES, indexed, pod_of(indexed, "running", labels={index: "4"})).values()
    assert [(each.labels[index], each.labels["job-name"]) for each in made] == [("1", "job"), ("5", "job")]


def test_a_daemon_set_covers_each_suitable_node_once_and_goes_first():
    agent = workload("DaemonSet", "agent", {"cpu": 1, "node_selector": {"os": "linux"}})
    linux = {"os": "linux"}
    cluster = [
        *(node(name, linux, cpu=1) for name in ("served", "new")),
        node("cordoned", linux, unschedulable=True),
        node("tainted", linux, taints=[{"key": "gpu", "effect": "NoSchedule"}]),
        node("windows", cpu=0),
    ]
    outcome = simulate(*cluster, pod("early", cpu=1), agent, pod_of(agent, "agent-a", "served", cpu=1))
    assert [each.node for each in outcome.pods if each.workload] == ["new", "cordoned"]
    assert [each.name for each in outcome.pending] == ["early"]


@pytest.mark.parametrize(
    ("change", "made", "removed"),
    [
        pytest.param({"replicas": 5}, 2, 0, id="scaled up"),
        pytest.param({"replicas": 1}, 0, 2, id="scaled down"),
        pytest.param({}, 0, 0, id="replicas left to an autoscaler"),
        pytest.param({"template": {"cpu": 2}}, 3, 3, id="new requests"),
        pytest.param({"template": {"cpu": 2}, "paused": True}, 0, 0, id="paused"),
        pytest.param({"template": {"dns_policy": "ClusterFirst"}}, 0, 0, id="only defaults differ"),
    ],
)
def test_a_later_manifest_changes_a_dumped_deployment(change, made, removed):
    outcome = simulate(*NODES, WEB, NEW, *RUNNING, workload("Deployment", "web", **change))
    assert (len(outcome.pods), len(outcome.removed)) == (made, removed)
    assert sum(each.requested.get("pods", 0) for each in outcome.nodes) == 3 + made - removed


def test_a_smaller_stateful_set_loses_its_highest_ordinals():
    held = [pod_of(DB, f"db-{ordinal}") for ordinal in range(3)]
    outcome = simulate(*NODES, DB, *held, workload("StatefulSet", "db", replicas=1))
    assert [each.name for each in outcome.removed] == ["db-1", "db-2"]


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet", "Job", "DaemonSet"])
def test_a_victims_workload_replaces_it(kind):
    owner = workload(kind, "low", {"cpu": 1})
    victim = pod_of(revision(owner, 1, 1) if kind == "Deployment" else owner, "low-0", cpu=1)
    outcome = simulate(node("node-0", cpu=1), owner, victim, pod("urgent", cpu=1, priority=10))
    (preempted,), (pending,) = outcome.victims, outcome.pending
    assert (preempted.name, preempted.preemptor, preempted.replacement) == ("low-0", "default/urgent", pending.name)
    assert "Insufficient cpu" in pending.message
