"""What the built-in plugins keep on a batch of nodes between pods."""

import random

import pytest

from extender import Node, Pod, Status
from extender.cluster import view
from extender.engine import steps
from extender.engine.cycle import trial_cycle
from extender.engine.whatif import Fork
from extender.plugins import ImageLocality, TaintToleration
from extender.testing import node, nodes, pod
from tests.support.world import World

ZONE = "topology.kubernetes.io/zone"


def any_node(rng, name):
    taints = [{"key": rng.choice("xy"), "effect": rng.choice(["NoSchedule", "PreferNoSchedule"])}] * (
        rng.random() < 0.3
    )
    labels = {ZONE: rng.choice(["a", "b", ""])} if rng.random() < 0.9 else {}
    made = node(name, labels, cpu=rng.choice([0, 1, 2, 2]), taints=taints, unschedulable=rng.random() < 0.1)
    made["status"]["images"] = [{"names": [f"{rng.choice('ab')}:1"], "sizeBytes": rng.randint(1, 9) << 28}]
    return made


def any_spec(rng):
    spread = {"topologyKey": ZONE, "maxSkew": 1, "labelSelector": {"matchLabels": {"app": "a"}}}
    spread["whenUnsatisfiable"] = rng.choice(["DoNotSchedule", "ScheduleAnyway"])
    spread["nodeTaintsPolicy"] = rng.choice(["Honor", "Ignore"])
    wish = {"weight": 9, "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}}
    options = {
        "tolerations": [{"key": rng.choice(["x", "y", "node.kubernetes.io/unschedulable"]), "operator": "Exists"}],
        "node_selector": {ZONE: rng.choice("ab")},
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}},
        "topology_spread_constraints": [spread],
    }
    chosen = {key: value for key, value in options.items() if rng.random() < 0.4}
    return {"image": f"{rng.choice('ab')}:1", "cpu": rng.choice(["500m", "1"]), **chosen}


def results(run, spec):
    cycle = trial_cycle(run.engine, Pod.parse(pod("probe", {"app": "a"}, **spec)))
    record, feasible = steps.filter_nodes(cycle, cycle.cluster.nodes)
    verdicts = dict(zip(record.node_names, (record.verdicts[each] for each in record.outcomes), strict=True))
    scored = steps.score_nodes(cycle, feasible)
    return (
        verdicts,
        scored.node_names,
        [(*each[:2], each.raw.tolist(), each.normalized.tolist()) for each in scored.scores],
    )


@pytest.mark.parametrize("seed", range(12))
def test_what_is_kept_gives_what_a_fresh_run_does_through_changes_forks_and_preemption(seed):
    rng, names = random.Random(seed), [f"n{number}" for number in range(12)]
    cluster, specs = [any_node(rng, name) for name in names[:9]], [any_spec(rng) for _ in range(4)]
    runs = fresh, keeping = World(*cluster), World(*cluster)
    fresh.engine.cache.view.kept_for = lambda batch, key, work, *arguments: work(*arguments)
    for step in range(80):
        changed, spec, action = any_node(rng, rng.choice(names)), rng.choice(specs), rng.randrange(10)
        seen = {run: [] for run in runs}
        for run in runs:
            if action == 0:
                run.put(changed)
            elif action == 1 and len(run.engine.cache.view.nodes) > 6:
                run.engine.cache.remove("Node", changed["metadata"]["name"])
            elif action == 2:
                with Fork(run.engine) as fork:
                    fork.set_node(Node.parse(changed))
                    seen[run].append(results(run, spec))
            else:
                run.put(pod(f"p{step}", {"app": "a"}, priority=step // 10, **spec)).run_for(20)
            seen[run] += [[results(run, each) for each in specs], run.nodes, run.victims]
        assert seen[keeping] == seen[fresh]
    assert keeping.nodes
    assert keeping.victims


def test_a_static_plugin_runs_once_for_a_template_until_a_node_changes(monkeypatch):
    calls, score_nodes = [], ImageLocality.score_nodes
    monkeypatch.setattr(ImageLocality, "score_nodes", lambda *given: calls.append(1) or score_nodes(*given))
    run = World(*nodes(5), node("cordoned", unschedulable=True))
    run.put(*(pod(f"p{number}") for number in range(10))).run()
    assert (len(run.nodes), len(calls)) == (10, 1)
    run.put(node("new"), pod("last")).run()
    assert len(calls) == 2


def test_a_subclass_of_a_static_plugin_runs_for_each_pod():
    class OnePodEach(TaintToleration):
        reads_pods = True

        def filter(self, cycle, node):
            return Status.unresolvable("taken") if node.pods else None

    run = World(*nodes(2), plugins=[OnePodEach]).put(pod("a"), pod("b"), pod("c")).run()
    assert sorted(run.nodes.values()) == ["node-0", "node-1"]


def test_a_node_that_a_static_plugin_cannot_read_is_reported_for_each_pod():
    broken = node("broken")
    broken["status"]["images"] = [{"names": 5}]
    run = World(*nodes(2), broken)
    for _ in range(2):
        records = []
        cycle = run.engine.new_cycle(Pod.parse(pod()), records.append)
        steps.score_nodes(cycle, cycle.cluster.nodes)
        assert any("broken scored 0" in getattr(each, "value", "") for each in records)


def test_what_is_kept_is_bounded():
    run = World(*nodes(5))
    run.put(*(pod(f"p{number}", image=f"image-{number}") for number in range(2 * view.MOST_KEPT))).run()
    assert 0 < len(run.engine.cache.view.nodes._kept) <= view.MOST_KEPT
