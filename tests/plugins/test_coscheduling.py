import pytest

from extender import InputError, Plugin, Status
from extender.plugins import Coscheduling
from extender.testing import evaluate, node, pod
from tests.support.gangs import MIN_AVAILABLE, NAME, gang
from tests.support.world import World


def rehearsal(*manifests, cpu=32, before=(), after=(), **args):
    plugins = [*before, "Coscheduling", *after]
    return World(node("only", cpu=cpu), *manifests, plugins=plugins, args={"Coscheduling": args})


def holding(run):
    return sorted(each.name for each in run.engine.cache.view.node("only").pods)


def bound_already(manifest, **metadata):
    return manifest | {"spec": manifest["spec"] | {"nodeName": "only"}, "metadata": manifest["metadata"] | metadata}


def test_no_member_is_bound_until_enough_are_reserved_and_later_ones_need_not_wait():
    first, second, third, fourth = gang("job", 4, needs=3)
    run = rehearsal(first, second, pod("loner")).run_for(2)
    assert run.times == {"loner": 0}
    run.put(third).run_for(3).put(fourth).run()
    assert run.times == {"loner": 0, "job-0": 2, "job-1": 2, "job-2": 2, "job-3": 5}
    assert run.failures == {}


@pytest.mark.parametrize(
    ("metadata", "counts"),
    [({}, True), ({"deletionTimestamp": "2024-01-01T00:00:00Z"}, False), ({"namespace": "other"}, False)],
)
def test_a_bound_member_counts_unless_it_is_terminating_or_in_another_namespace(metadata, counts):
    first, second = gang("job", 2)
    assert ("job-1" in rehearsal(bound_already(first, **metadata), second).run().nodes) == counts


def test_members_that_disagree_wait_for_the_largest_number():
    run = rehearsal(gang("job", 3)[0], gang("job", 3, needs=2)[1]).run_for(1)
    assert run.nodes == {}
    assert len(run.put(gang("job", 3, needs=1)[2]).run().nodes) == 3


def test_the_first_members_timeout_frees_the_whole_gang_for_other_pods():
    first, second, _ = gang("job", 3, cpu=1)
    run = (
        rehearsal(first, cpu=2, permitWaitingTimeSeconds=30)
        .run_for(20)
        .put(second)
        .run_for(1)
        .put(pod("big", cpu=2))
        .run()
    )
    assert run.times == {"big": 30}
    reason = "rejected due to timeout after waiting 30s: gang default/job had 2 of the 3 members that it needs"
    assert {run.failures[name][-1].message for name in ("job-0", "job-1")} == {f"0/1 nodes are available: 1 {reason}."}


def test_a_member_that_comes_at_the_last_moment_completes_the_gang():
    first, second = gang("job", 2)
    run = rehearsal(first)
    run.clock.call_later(10, lambda: run.put(second))
    assert run.run_for(10).times == {"job-0": 10, "job-1": 10}
    assert run.failures == {}


def test_a_late_member_brings_back_those_that_timed_out():
    *early, late = gang("job", 3)
    run = rehearsal(*early).run_for(100)
    assert holding(run) == []
    assert run.put(late).run().times == {"job-0": 100, "job-1": 100, "job-2": 100}


def test_a_member_that_something_else_binds_brings_back_those_that_timed_out():
    first, second = gang("job", 2)
    assert rehearsal(first).run_for(100).put(bound_already(second)).run().times == {"job-0": 100}


def test_a_gang_that_is_too_large_is_bound_when_a_node_is_added():
    run = rehearsal(*gang("job", 4, cpu=1), cpu=3).run_for(45)
    assert run.nodes == {}
    assert len(run.put(node("more", cpu=1)).run().nodes) == 4


@pytest.mark.parametrize(("gangs", "size", "cpu"), [(2, 2, 2), (2, 10, 10), (3, 6, 12), (5, 8, 20)])
def test_gangs_that_arrive_mixed_do_not_keep_each_other_out(gangs, size, cpu):
    mixed = zip(*(gang(name, size, cpu=1) for name in "abcde"[:gangs]), strict=True)
    run = rehearsal(*(member for turn in mixed for member in turn), cpu=cpu).run()
    assert len(run.nodes) == cpu // size * size
    assert len({name[0] for name in run.nodes}) == cpu // size


def test_a_gang_that_gave_way_is_tried_again():
    first, second = gang("job", 2)
    run = rehearsal(first).run_for(5).put(gang("rival", 2)[0]).run_for(7).put(second).run_for(1)
    assert "gang default/job is giving way to other gangs" in run.failures["job-1"][-1].message
    assert run.run().times == {"job-0": 20, "job-1": 20}


class RefusesToReserve(Plugin):
    def reserve(self, cycle, node):
        return Status.unschedulable("no") if cycle.pod.name == "job-2" else None


class RefusesAPermit(Plugin):
    def permit(self, cycle, node):
        return Status.unschedulable("no") if cycle.pod.name == "job-2" else None


class HoldsAll(Plugin):
    def permit(self, cycle, node):
        return Status.wait(0.25 if cycle.pod.name == "job-2" else 60)


@pytest.mark.parametrize(
    ("needs", "others"),
    [
        (3, {"before": [RefusesToReserve]}),
        (3, {"before": [RefusesAPermit]}),
        (4, {"after": [RefusesAPermit]}),
        (3, {"after": [HoldsAll]}),
    ],
)
def test_one_members_failure_frees_the_others_at_once(needs, others):
    run = rehearsal(*gang("job", 3, needs=needs), **others).run_for(0.5)
    assert holding(run) == []
    for name in ("job-0", "job-1"):
        assert "gang default/job was sent back, since its member job-2 lost its node" in run.failures[name][-1].message


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_last_member_that_another_plugin_refuses_leaves_no_part_of_the_gang_bound(order):
    run = rehearsal(*gang("job", 3), **{order: [RefusesAPermit]}).run()
    assert run.nodes == {}
    assert holding(run) == []


def test_a_deleted_member_frees_the_others_at_once():
    first, second, _ = gang("job", 3)
    assert holding(rehearsal(first, second).run_for(1).delete("job-1").run_for(0)) == []


def test_a_rejected_member_does_not_count_while_it_is_still_on_its_node():
    first, second, third = gang("job", 3)
    run = rehearsal(first, second).run_for(1)
    run.engine.handle.waiting_pod("uid-job-0").reject("", "preempted")
    assert holding(run) == ["job-0", "job-1"]
    run.put(third)
    run.scheduler.schedule_one(run.scheduler.scheduling_queue.pop())
    assert [each.pod.name for each in run.engine.handle.waiting_pods()] == ["job-2"]
    assert len(run.run().nodes) == 3
    assert "job-2" not in run.failures


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ({NAME: "job"}, f"a member of a gang needs the label {MIN_AVAILABLE}"),
        ({MIN_AVAILABLE: "2"}, f"a member of a gang needs the gang's name in the label {NAME}"),
        ({NAME: "", MIN_AVAILABLE: "2"}, f"a member of a gang needs the gang's name in the label {NAME}"),
        *(
            (
                {NAME: "job", MIN_AVAILABLE: size},
                f"the label {MIN_AVAILABLE} must be a whole number from 1 up, not {size!r}",
            )
            for size in ("", "0", "-1", "two", "1.5", "1_0", "\N{ARABIC-INDIC DIGIT TWO}")
        ),
    ],
)
def test_a_bad_label_is_the_reason(labels, reason):
    assert evaluate(Coscheduling, pod("job", labels), node("a")).statuses == {"a": Status.unresolvable(reason)}


def test_a_pod_is_tried_again_when_its_label_is_mended():
    run = rehearsal(pod("job", {NAME: "job", MIN_AVAILABLE: "one"})).run_for(60)
    assert run.put(pod("job", {NAME: "job", MIN_AVAILABLE: "1"})).run().times == {"job": 60}


@pytest.mark.parametrize("seconds", [0, -1, 901, "10s"])
def test_a_waiting_time_that_cannot_be_kept_is_refused(seconds):
    with pytest.raises(InputError, match="permitWaitingTimeSeconds"):
        rehearsal(permitWaitingTimeSeconds=seconds)


def test_behind_kube_scheduler_a_members_new_attempt_frees_the_others(local):
    service = local(node("a"), plugins=["Coscheduling"])
    members = gang("job", 3)
    assert [service.fitting(each, "a") for each in members] == [["a"]] * 3
    waiting = [service.begin_bind(each, "a") for each in members[:2]]
    service.fitting(members[0], "a")
    assert waiting[0].result()
    assert "its member job-0 lost its node" in waiting[1].result()

    waiting = [service.begin_bind(each, "a") for each in members[:2]]
    assert [service.bind(members[2], "a"), *(each.result() for each in waiting)] == [""] * 3


def test_with_no_cluster_members_count_although_their_nodes_were_in_other_requests(local):
    service = local(plugins=["Coscheduling"])
    first, second = gang("job", 2)
    service.call("filter", Pod=first, Nodes={"items": [node("a")]})
    waiting = service.begin_bind(first, "a")
    service.call("filter", Pod=second, Nodes={"items": [node("b")]})
    assert (service.bind(second, "b"), waiting.result()) == ("", "")
