import traceback

import pytest

from extender import InputError, Plugin, Status
from extender.plugins import Coscheduling
from extender.testing import evaluate, node, pod
from tests.support.gangs import GROUP, MIN_AVAILABLE, NAME, gang, members, pod_group
from tests.support.storage import HOST, LOCAL, claim, mounts, volume
from tests.support.world import World


def rehearsal(*manifests, cpu=32, before=(), after=(), **args):
    plugins = [*before, "Coscheduling", *after]
    return World(node("only", cpu=cpu), *manifests, plugins=plugins, args={"Coscheduling": args})


def stalled(*manifests, **options):
    """`job-2` seems to fit, and is never tried."""
    run = rehearsal(*manifests, **options)
    run.queue.delete(run.pod("job-2"))
    return run


def last_reason(run, name):
    return run.failures[name][-1].message


def holding(run):
    return sorted(each.name for each in run.engine.cache.view.node("only").pods)


def bound_already(manifest, **metadata):
    return manifest | {"spec": manifest["spec"] | {"nodeName": "only"}, "metadata": manifest["metadata"] | metadata}


def test_no_member_is_bound_until_enough_are_reserved_and_later_ones_need_not_wait():
    first, second, third, fourth = gang("job", 4, needs=3)
    run = rehearsal(first, second, pod("loner")).run_for(2)
    assert holding(run) == ["loner"]
    assert "gang default/job has fewer than the 3 pods that it needs" in last_reason(run, "job-0")
    run.put(third).run_for(3).put(fourth).run()
    assert run.times == {"loner": 0, "job-0": 2, "job-1": 2, "job-2": 2, "job-3": 5}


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


@pytest.mark.parametrize(("spec", "seconds"), [({}, 30), ({"scheduleTimeoutSeconds": 7}, 7)])
def test_the_first_members_timeout_frees_the_whole_gang_for_other_pods(spec, seconds):
    run = stalled(pod_group("job", minMember=3, **spec), *members("job", 3, cpu=1), cpu=3, permitWaitingTimeSeconds=30)
    assert holding(run.run_for(1)) == ["job-0", "job-1"]
    assert run.put(pod("big", cpu=3)).run().times == {"big": seconds}
    timeout = f"timeout after waiting {seconds}s: gang default/job had 2 of the 3 members that it needs"
    assert all(timeout in run.failures[name][0].message for name in ("job-0", "job-1"))


def test_a_member_that_comes_at_the_last_moment_completes_the_gang():
    run = stalled(*gang("job", 3))
    run.clock.call_later(10, lambda: run.queue.add(run.pod("job-2")))
    assert run.run_for(10).times == {"job-0": 10, "job-1": 10, "job-2": 10}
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


@pytest.mark.parametrize(("gangs", "size", "cpu"), [(2, 2, 2), (2, 10, 10), (3, 6, 12), (5, 8, 20), (6, 4, 4)])
def test_gangs_that_arrive_mixed_do_not_keep_each_other_out(gangs, size, cpu):
    mixed = zip(*(gang(name, size, cpu=1) for name in "abcde"[:gangs]), strict=True)
    run = rehearsal(*(member for turn in mixed for member in turn), cpu=cpu).run()
    assert len(run.nodes) == cpu // size * size
    assert len({name[0] for name in run.nodes}) == cpu // size


def test_a_gang_that_timed_out_rests_for_its_backoff_and_is_tried_again():
    run = stalled(*gang("job", 3), podGroupBackoffSeconds=20).run_for(12)
    run.queue.add(run.pod("job-2"))
    assert "is giving way" in last_reason(run.run_for(1), "job-2")
    assert list(run.run().times.values()) == pytest.approx([30] * 3, abs=0.2)


def test_a_gang_that_seems_to_fit_and_takes_no_node_goes_after_the_others():
    run = rehearsal(*gang("first", 2, cpu=1), *gang("second", 2, cpu=1), cpu=2)
    for name in ("first-0", "first-1"):
        run.queue.delete(run.pod(name))
    assert sorted(run.run_for(15).nodes) == ["second-0", "second-1"]


@pytest.mark.parametrize(
    ("label", "api_group"),
    [(GROUP, "scheduling.x-k8s.io"), ("pod-group.scheduling.sigs.k8s.io", "scheduling.sigs.k8s.io")],
)
def test_a_pod_waits_for_its_pod_group_and_then_for_min_member(label, api_group):
    *early, last = members("job", 3, label)
    run = rehearsal(*early, pod_group("job", "scheduling.volcano.sh", minMember=1)).run_for(20)
    assert "the pod waits for PodGroup default/job, which does not exist" in last_reason(run, "job-0")
    assert "fewer than the 3 pods" in last_reason(
        run.put(pod_group("job", api_group, minMember=3)).run_for(20), "job-0"
    )
    assert len(run.put(last).run().nodes) == 3


@pytest.mark.parametrize("spec", [{"minMember": "2"}, {"minResources": {"cpu": "lots"}}, {"minResources": [1]}])
def test_an_invalid_pod_group_is_the_reason(spec):
    assert "PodGroup default/job is invalid: " in last_reason(
        rehearsal(pod_group("job", **spec), *members("job", 1)).run(), "job-0"
    )


def test_a_gang_waits_until_its_min_resources_are_free():
    group = pod_group("job", minMember=2, minResources={"cpu": "4"})
    run = rehearsal(group, pod("other", cpu=1, node="only"), *members("job", 2, cpu=1), cpu=4).run_for(5)
    assert "waits for the cpu that its minResources asks for" in last_reason(run, "job-0")
    assert len(run.delete("other").run().nodes) == 2


def test_gangs_go_by_priority_and_then_age_and_one_that_can_never_fit_holds_nothing():
    days = {"young": 4, "old": 2, "urgent": 3, "huge": 1}
    groups = [pod_group(name, created=f"2024-01-0{day}T00:00:00Z", minMember=2) for name, day in days.items()]
    sized = {"cpu": 1, "preemption_policy": "Never"}
    pods = [*members("young", 2, **sized), *members("old", 2, **sized), *members("urgent", 2, priority=1, **sized)]
    run = rehearsal(*groups, *pods, *members("huge", 2, cpu=2, priority=9), cpu=2)
    for name in ("urgent", "old", "young"):
        assert holding(run.run_for(1)) == [f"{name}-0", f"{name}-1"]
        run.delete(f"{name}-0").delete(f"{name}-1")
    assert "gang default/huge waits for room for 2 more at once (Insufficient cpu)" in last_reason(run, "huge-0")


def test_a_gang_that_its_own_anti_affinity_keeps_out_holds_nothing():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {NAME: "apart"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    run = rehearsal(*gang("apart", 2, cpu=1, affinity=affinity), *gang("job", 2, cpu=1), cpu=2)
    assert run.run().times == {"job-0": 0, "job-1": 0}


def test_a_gang_that_must_share_a_node_is_not_judged_by_the_first_node_alone():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {NAME: "job"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    run = rehearsal(node("wide", cpu=8), *gang("job", 3, cpu=1, affinity=affinity), cpu=2)
    assert list(run.run().nodes.values()) == ["wide"] * 3


def mixed(name, *cpus, **fields):
    return [gang(name, len(cpus), cpu=cpu, **fields)[number] for number, cpu in enumerate(cpus)]


@pytest.mark.parametrize(
    ("room", "gangs"),
    [
        ((8, 8, 2), [(1, 8, 8)]),
        ((8, 8, 2), [(1, 1, 8, 8)]),
        ((8, 8), [(2, 2, 2, 2, 8)]),
        ((16, 7), [(6, 6, 10)]),
        ((2, 8, 8, 8, 8), [(1, 8, 8), (1, 8, 8)]),
    ],
)
def test_members_that_differ_leave_room_for_each_other_in_the_first_round(room, gangs):
    turns = zip(*(mixed(f"job{number}", *cpus) for number, cpus in enumerate(gangs)), strict=True)
    pods = [each for turn in turns for each in turn]
    run = rehearsal(*(node(f"n{number}", cpu=cpu) for number, cpu in enumerate(room)), *pods, cpu=0).run()
    assert (list(run.times.values()), run.failures) == ([0] * len(pods), {})


def test_members_that_differ_and_must_be_together_go_where_all_fit():
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {NAME: "job"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    room = [node(name, {"zone": name[0]}, cpu=cpu) for name, cpu in {"a1": 8, "a2": 2, "b1": 7}.items()]
    run = rehearsal(*room, *mixed("job", 1, 8, affinity=affinity), cpu=0).run()
    assert (run.nodes, run.failures) == ({"job-0": "a2", "job-1": "a1"}, {})


@pytest.mark.parametrize("cpus", [(1, 1), (1, 2)])
def test_the_scores_choose_among_the_nodes_that_no_other_member_needs(cpus):
    assert set(rehearsal(node("wide", cpu=64), *mixed("job", *cpus), cpu=4).run().nodes.values()) == {"wide"}


@pytest.mark.parametrize("needs", [{"job-0": "only"}, {"job-0": "only", "job-1": "other"}])
def test_a_packing_that_fails_a_filter_which_the_trial_cannot_run_is_given_up(needs):
    class Unseen(Plugin):
        def filter(self, cycle, node):
            on_trial = any(frame.name == "fit_together" for frame in traceback.extract_stack())
            return None if on_trial or needs.get(cycle.pod.name, node.name) == node.name else Status.unresolvable("no")

    run = rehearsal(node("other", cpu=8), *mixed("job", 1, 8), cpu=8, after=[Unseen]).run_for(30)
    assert run.nodes == {"job-0": "only", "job-1": "other"}


@pytest.mark.parametrize(("size", "needs", "victims"), [(2, 2, 2), (2, 3, 0), (3, 3, 0)])
def test_members_preempt_only_for_a_gang_that_can_form(size, needs, victims):
    low = [pod(f"low-{name}", cpu=2, node=name) for name in ("only", "other")]
    run = rehearsal(node("other", cpu=2), *low, *gang("job", size, needs=needs, cpu=2, priority=5), cpu=2).run()
    assert (len(run.victims), len(run.nodes)) == (victims, victims)


def with_claims(*sizes, **fields):
    pods = [gang("db", len(sizes), volumes=mounts(f"c{number}"), **fields)[number] for number in range(len(sizes))]
    return [LOCAL, *(claim(f"c{number}", size=size) for number, size in enumerate(sizes)), *pods]


def test_a_gang_that_lacks_a_volume_takes_nothing_until_there_is_one():
    reserved, changed = [], []

    class Witness(Plugin):
        skips_pods_without_volumes = True

        def reserve(self, cycle, node):
            reserved.append(cycle.pod.name)

    low, disk = pod("low", cpu=2, node="only"), volume("x")
    run = rehearsal(low, disk, *with_claims("1Gi", "1Gi", cpu=1, priority=5), cpu=2, after=[Witness])
    run.engine.handle.subscribe(lambda kind, old, new: changed.append(kind))
    assert (holding(run.run_for(30)), reserved) == (["low"], [])
    assert "didn't find available persistent volumes" in last_reason(run, "db-0")
    assert "PersistentVolume" not in changed
    assert run.engine.cache.view.get("PersistentVolume", "x").raw["spec"] == disk["spec"]
    assert sorted(run.put(volume("y")).run().nodes) == sorted(reserved) == ["db-0", "db-1"]


def test_a_gang_is_not_refused_because_a_small_claim_took_the_large_volume_on_trial():
    room = node("a", {HOST: "a"}, cpu=2), node("b", {HOST: "b"}, cpu=32)
    run = rehearsal(*room, volume("large", "a", "9Gi"), volume("small", "b", "1Gi"), *with_claims("1Gi", "9Gi", cpu=1))
    assert run.run().nodes == {"db-0": "b", "db-1": "a"}


def test_a_member_whose_node_is_deleted_while_it_waits_is_not_bound_there():
    run = stalled(*gang("job", 3)).run_for(1).put(node("other"))
    assert holding(run) == ["job-0", "job-1"]
    run.engine.cache.remove("Node", "only")
    run.queue.add(run.pod("job-2"))
    assert list(run.run().nodes.values()) == ["other"] * 3


def test_a_gang_beyond_the_bind_limit_is_refused_at_once(local):
    service = local(node("a"), plugins=["Coscheduling"])
    refusal = service.call("filter", Pod=gang("job", 1, needs=1001)[0], NodeNames=["a"])
    assert "gang default/job needs 1001 members, but at most 1000 binds can wait" in str(refusal)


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
    run = rehearsal(*gang("job", needs), **others)
    for late in range(3, needs):
        run.queue.delete(run.pod(f"job-{late}"))
    run.run_for(0.5)
    assert holding(run) == []
    for name in ("job-0", "job-1"):
        assert "gang default/job was sent back, since its member job-2 lost its node" in run.failures[name][-1].message


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_last_member_that_another_plugin_refuses_leaves_no_part_of_the_gang_bound(order):
    run = rehearsal(*gang("job", 3), **{order: [RefusesAPermit]}).run()
    assert run.nodes == {}
    assert holding(run) == []


def test_a_deleted_member_frees_the_others_at_once():
    run = stalled(*gang("job", 3)).run_for(1)
    assert holding(run) == ["job-0", "job-1"]
    assert holding(run.delete("job-1").run_for(0)) == []


def test_a_rejected_member_does_not_count_while_it_is_still_on_its_node():
    run = stalled(*gang("job", 3)).run_for(1)
    run.engine.handle.waiting_pod("uid-job-0").reject("", "preempted")
    assert holding(run) == ["job-0", "job-1"]
    run.queue.add(run.pod("job-2"))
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
