import pytest

from extender import Code, CycleState, InputError, Status
from extender import migration as old
from extender.migration import PredicateFailureReason, from_predicate, from_priority
from extender.testing import AttemptError, Sandbox, evaluate, node, nodes, pod
from tests.support.plugins import crash, plugin

HARD = PredicateFailureReason("hard", unresolvable=True)
ZONES = nodes(3, {"zone": ["a", "a", "b"]})
WEB = pod("web", node="node-0")


def taken_zones(pod, cluster):
    return {node.labels["zone"] for node in cluster.nodes if node.pods}


def zone_is_free(pod, taken, node):
    return node.labels["zone"] not in taken, "taken"


@pytest.mark.parametrize(
    ("reasons", "error", "status"),
    [
        ([], None, None),
        (["a", "b"], None, Status.unschedulable("a", "b")),
        (["a", HARD], None, Status.unresolvable("a", "hard")),
        ([HARD], ValueError("boom"), Status.error("boom")),
        (None, KeyError(), Status.error("KeyError")),
    ],
)
def test_reasons_and_errors_become_statuses(reasons, error, status):
    assert old.predicate_result_to_framework_status(reasons, error) == status


@pytest.mark.parametrize(
    ("key", "kind", "read"),
    [
        ("predicates", old.PredicatesStateData, old.predicate_metadata),
        ("priorities", old.PrioritiesStateData, old.priority_metadata),
    ],
)
def test_a_cloned_state_refers_to_the_same_metadata(key, kind, read):
    state, meta = CycleState(), {}
    assert read(None) is read(state) is None
    state.write(key, kind(meta))
    assert read(state.clone()) is meta
    state.write(key, meta)
    with pytest.raises(TypeError, match=f"wrap it in {kind.__name__}"):
        read(state)


@pytest.mark.parametrize(
    ("result", "unresolvable", "status"),
    [
        (True, False, None),
        ((True, "fine"), True, None),
        (False, False, Status.unschedulable("node(s) didn't satisfy plugin Old")),
        ((False, "full"), True, Status.unresolvable("full")),
        ((False, ["full"], None), ["odd"], Status.unschedulable("full")),
        ((False, ["full", "odd"]), ["odd"], Status.unresolvable("full", "odd")),
        ((False, HARD), False, Status.unresolvable("hard")),
    ],
)
def test_a_predicate_may_answer_in_any_old_form(result, unresolvable, status):
    adapter = from_predicate("Old", lambda pod, node: result, unresolvable=unresolvable)
    assert evaluate(adapter, pod(), node("a")).statuses.get("a") == status


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        (from_predicate("Old", lambda pod, node: None), "returned None; return a bool"),
        (from_predicate("Old", lambda pod, node: (False, [3])), "a reason is a string"),
        (from_predicate("Old", lambda pod, node: (True, [], OSError("down"))), "failed in filter: down"),
        (from_predicate("Old", zone_is_free, metadata=crash), r"in pre_filter: RuntimeError: boom \(plugins.py"),
        (from_priority("Old", crash), "in score on node a: RuntimeError: boom"),
        (from_priority("Old", lambda pod, node: "5"), "not a number"),
        (from_priority("Old", lambda pod, node: 11), "node a scored 11, but a priority is from 0 to 10"),
        (from_priority("Old", lambda pod, node: 1, lambda pod, scores: {}), "reduce left out node a"),
        (from_priority("Old", lambda pod, node: 1, lambda pod, scores: [1]), "return scores by node name"),
    ],
)
def test_a_faulty_function_fails_the_attempt_and_says_why(adapter, message):
    with pytest.raises(AttemptError, match=message):
        evaluate(adapter, pod(), node("a"))


async def awaited(pod, node):
    return True


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: from_predicate(zone_is_free, "Old"), "first argument is the plugin's name"),
        (lambda: from_predicate("Old", lambda node: True), r"must take \(pod, node\) or \(pod, meta, node\)"),
        (lambda: from_predicate("Old", lambda pod, node: True, metadata=taken_zones), r"must take \(pod, meta, node"),
        (lambda: from_predicate("Old", awaited), "async def"),
        (lambda: from_predicate("Old", zone_is_free, unresolvable="taken"), "a list of reasons"),
        (lambda: from_priority("Old", zone_is_free, metadata=taken_zones), r"must take \(pod, nodes, cluster\)"),
    ],
)
def test_a_wrong_adapter_is_refused_when_it_is_made(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_adapters_share_one_run_of_a_metadata_function_and_never_see_another():
    runs, seen = [], {}

    def producer(name):
        return lambda pod, cluster: runs.append(name) or name

    def adapter(name, metadata):
        return from_predicate(name, lambda pod, meta, node: seen.update({name: meta}) is None, metadata=metadata)

    def read(self, cycle, node):
        cycle.note("read", [old.predicate_metadata(cycle.state), old.predicate_metadata(cycle.state, two)])

    one, two = producer("one"), producer("two")
    plugins = [adapter("A", one), adapter("B", two), adapter("C", one), adapter("D", None), plugin(filter=read)]
    assert Sandbox(ZONES, plugins=plugins).evaluate(pod()).notes == {"read": '["one","two"]'}
    assert (runs, seen) == (["one", "two"], {"A": "one", "B": "two", "C": "one", "D": None})


@pytest.mark.parametrize("profile", [{}, {"plugins": {"preFilter": {"disabled": [{"name": "*"}]}}}])
def test_metadata_follows_a_dry_run_and_is_left_as_it_was(profile):
    def what_if(self, cycle, rejected):
        first = cycle.cluster.node("node-0")
        trials = [self.handle.dry_run(cycle, first, without=victims).message for victims in (first.pods, ())]
        cycle.note("trials", [*trials, sorted(old.predicate_metadata(cycle.state))])

    adapters = [from_predicate(name, zone_is_free, metadata=taken_zones) for name in "AB"]
    sandbox = Sandbox(ZONES, WEB, plugins=[*adapters, plugin(post_filter=what_if)], profile=profile)
    assert sandbox.evaluate(pod(), ["node-0", "node-1"]).notes == {"trials": '["","taken",["a"]]'}
    assert sandbox.dry_run(pod(), "node-2", adding=[pod("other")]).code == Code.UNSCHEDULABLE


def test_metadata_that_a_plugin_injects_reaches_adapters_without_their_own():
    def inject(self, cycle):
        cycle.state.write(old.PREDICATES_STATE_KEY, old.PredicatesStateData(taken_zones(cycle.pod, cycle.cluster)))

    sandbox = Sandbox(
        ZONES, WEB, plugins=[plugin(reads_pods=True, pre_filter=inject), from_predicate("A", zone_is_free)]
    )
    assert sandbox.evaluate(pod()).feasible == ["node-2"]
    assert sandbox.dry_run(pod(), "node-0", without=[WEB]).is_success


@pytest.mark.parametrize("profile", [{}, {"plugins": {"preScore": {"disabled": [{"name": "*"}]}}}])
@pytest.mark.parametrize(
    "reduce",
    [
        lambda pod, meta, scores: {name: score / meta for name, score in scores.items()},
        lambda pod, scores: scores.update({name: score / 3 for name, score in scores.items()}),
    ],
)
def test_a_priority_is_mapped_reduced_and_scaled(reduce, profile):
    runs = []

    def count(pod, nodes, cluster):
        runs.append(pod)
        return len(nodes)

    adapter = from_priority("Old", lambda pod, meta, node: 5 * meta * int(node.name[-1]), reduce, metadata=count)
    outcome = Sandbox(ZONES, plugins=[adapter], profile=profile).evaluate(pod())
    assert list(outcome.raw_scores["Old"].values()) == [0, 15, 30]
    assert (list(outcome.scores["Old"].values()), len(runs)) == ([0, 50, 100], 1)


def test_a_function_that_changes_its_dicts_harms_no_other_plugin():
    def spoil(pod, node):
        pod.clear()
        node.clear()
        return True

    spoiler = from_predicate("Spoiler", spoil, dicts=True)
    reader = from_priority("Reader", lambda pod, node: len(pod["kind"] + node["kind"]), dicts=True)
    assert Sandbox(node("a"), plugins=[spoiler, reader]).evaluate(pod()).totals == {"a": 70}
    assert not spoiler.reads_pods
