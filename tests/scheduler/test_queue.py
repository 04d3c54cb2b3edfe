import pytest

from extender import Action, ClusterEvent, InputError, Plugin, Status, assembly
from extender.testing import node, pod

UNSORTED = [name for name in assembly.STANDALONE if name != "PrioritySort"]


class Closed(Plugin):
    """Rejects every node until it is opened, which no event tells of."""

    _open = False

    def events_to_register(self):
        return []

    def filter(self, cycle, node):
        return None if self._open else Status.unresolvable("closed")


def test_higher_priority_goes_first_and_equals_in_order_of_arrival(world):
    placed = world(node("n"), pod("b"), pod("a"), pod("urgent", priority=5), pod("lazy", priority=-1)).run()
    assert list(placed.nodes) == ["urgent", "b", "a", "lazy"]


def test_a_plugin_sorts_the_queue_and_an_update_sorts_the_pod_anew(world):
    class ByRank(Plugin):
        def queue_sort(self, pod):
            return pod.labels["rank"]

    pods = [pod(name, {"rank": rank}) for name, rank in (("x", "2"), ("y", "1"), ("z", "3"))]
    made = world(node("n"), *pods, pod("unranked"), plugins=[ByRank], base=UNSORTED)
    made.put(pod("z", {"rank": "0"}))
    assert list(made.run().nodes) == ["z", "y", "x"]
    assert "plugin ByRank failed in queue_sort: KeyError" in made.gates["unranked"]


def test_sort_keys_that_cannot_be_compared_lose_no_pod(world, caplog):
    class Mixed(Plugin):
        def queue_sort(self, pod):
            return pod.labels.get("rank")

    made = world(node("n"), pod("a"), pod("b", {"rank": "1"}), plugins=[Mixed], base=UNSORTED)
    assert list(made.run().nodes) == ["a", "b"]
    assert "cannot be compared" in caplog.text


def test_there_must_be_exactly_one_queue_sort_plugin(world):
    class Second(Plugin):
        def queue_sort(self, pod):
            return 0

    with pytest.raises(InputError, match="has PrioritySort and Second; disable all but one"):
        world(plugins=[Second])
    with pytest.raises(InputError, match="has none; add PrioritySort"):
        world(base=UNSORTED)


def test_an_error_is_retried_with_a_backoff_that_doubles_up_to_ten_seconds(world):
    class Broken(Plugin):
        def pre_filter(self, cycle):
            raise RuntimeError("boom")

    made = world(node("n"), pod("p"), plugins=[Broken]).run_for(40)
    assert made.failed_at["p"] == [0, 1, 3, 7, 15, 25, 35]
    assert {failure.reason for failure in made.failures["p"]} == {"SchedulerError"}


@pytest.mark.parametrize(
    ("change", "wakes"),
    [
        (lambda made: made.put(node("new", cpu=4)), True),
        (lambda made: made.put(node("n", cpu=4)), True),
        (lambda made: made.delete("resident"), True),
        (lambda made: made.put(pod("p", cpu=1)), True),
        (lambda made: made.put(node("n", {"colour": "red"}, cpu=2)), False),
        (lambda made: made.put(pod("other", node="n")), False),
        (lambda made: made.put(pod("p", cpu=2) | {"status": {"phase": "Pending"}}), False),
    ],
    ids=["new node", "grown node", "deleted pod", "own request", "label", "added pod", "own status"],
)
def test_only_a_change_that_the_rejecting_plugin_cares_for_wakes_a_pod(world, change, wakes):
    made = world(node("n", cpu=2), pod("resident", node="n", cpu=1), pod("p", cpu=2)).run_for()
    change(made)
    assert made.parts == {"backoff" if wakes else "unschedulable": 1}
    assert made.run().times == ({"p": 1} if wakes else {})


def test_a_plugin_that_declares_no_events_is_asked_again_after_any_change_but_a_status(world):
    class Silent(Plugin):
        def filter(self, cycle, node):
            return Status.unresolvable("no")

    made = world(node("n"), pod("p"), plugins=[Silent]).run_for(5)
    made.put(pod("p") | {"status": {"phase": "Pending"}})
    assert made.parts == {"unschedulable": 1}
    made.put(pod("other", node="n"))
    assert made.parts == {"active": 1}


def test_a_hint_that_raises_wakes_the_pod(world, caplog):
    class Clumsy(Closed):
        def events_to_register(self):
            return [ClusterEvent("Node", hint=lambda pod, old, new: old.name)]

    made = world(node("n"), pod("p"), plugins=[Clumsy]).run_for(5)
    made.put(node("new"))
    assert made.parts == {"active": 1}
    assert "failed in a hint: AttributeError" in caplog.text


def test_a_pod_with_no_nodes_at_all_wakes_for_the_first(world):
    made = world(pod("p")).run()
    assert made.failures["p"] == [("Unschedulable", "no nodes available to schedule pods", "")]
    made.put(node("first"))
    assert made.run().nodes == {"p": "first"}


def test_a_bound_pod_wakes_one_that_wants_its_company(world):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    made = world(node("a"), node("b"), pod("web", affinity=affinity), pod("db", {"app": "db"})).run()
    assert len(made.failures["web"]) == 1
    assert made.nodes["web"] == made.nodes["db"]


@pytest.mark.parametrize(
    ("noise", "relevant", "part"), [(5, 0, "unschedulable"), (5, 1, "backoff"), (1001, 0, "backoff")]
)
def test_a_change_while_the_pod_is_in_flight_is_not_lost(world, noise, relevant, part):
    class Slow(Plugin):
        def events_to_register(self):
            return [ClusterEvent("Node", Action.ADD)]

        def permit(self, cycle, node):
            return Status.wait(5)

    made = world(node("n"), pod("p"), plugins=[Slow]).run_for()
    made.put(*[node("new")] * relevant, *(node("n", {"beat": str(beat)}) for beat in range(noise)))
    assert made.run_for(5).parts == {part: 1}


def test_the_flush_retries_a_pod_that_has_waited_five_minutes(world):
    closed = Closed()
    made = world(node("n"), pod("p"), plugins=[closed])
    made.queue.keep_flushing()
    made.run_for()
    closed._open = True
    assert made.run_for(400).times == {"p": 300}


def test_a_plugin_can_activate_a_pod_ahead_of_its_backoff(world):
    closed = Closed()
    made = world(node("n"), pod("p"), plugins=[closed]).run_for()
    closed._open = True
    closed.handle.call_later(0.25, lambda: closed.handle.activate([made.pod("p")]))
    assert made.run().times == {"p": 0.25}


def test_a_gate_holds_through_activation_until_the_last_is_removed(world):
    made = world(node("n"), pod("p", scheduling_gates=[{"name": "a"}, {"name": "b"}])).run()
    made.put(pod("p", scheduling_gates=[{"name": "b"}]))
    made.queue.activate([made.pod("p")])
    assert (made.run().parts, made.gates) == ({"gated": 1}, {"p": "waiting for scheduling gates: [b]"})
    made.put(pod("p"))
    assert made.run().nodes == {"p": "n"}


def test_a_deleted_pod_leaves_whichever_part_it_is_in(world):
    made = world(node("n", cpu=1), pod("parked", cpu=9), pod("backoff", cpu=2)).run_for()
    made.queue.put_back(made.pod("backoff"), None)
    made.put(pod("active"), pod("gated", scheduling_gates=[{"name": "a"}]))
    assert made.parts == {"active": 1, "backoff": 1, "unschedulable": 1, "gated": 1}
    for name in ("parked", "backoff", "active", "gated"):
        made.delete(name)
    made.put(node("large"))
    assert (made.run_for(60).nodes, len(made.queue)) == ({}, 0)


def test_pods_of_other_schedulers_and_terminating_pods_are_left_alone(world):
    leaving = pod("leaving")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    manifests = node("n"), pod("theirs", scheduler_name="other"), leaving
    assert world(*manifests).run().nodes == {}
    assert world(*manifests, takes=lambda pod: True).run().nodes == {"theirs": "n"}
