"""Pods that arrive and end."""

import pytest

from extender import InputError, Plugin
from extender.testing import node, pod
from tests.support.gangs import GROUP, pod_group
from tests.support.workloads import simulate, thing, timed, with_metadata, workload


def times(outcome):
    return [(each.arrived_at, each.placed_at, each.ended_at) for each in outcome.pods]


def test_a_pod_waits_until_another_ends_and_the_timeline_shows_it():
    outcome = simulate(node("a", cpu=2), timed(pod("x", cpu=2), "10s", "1h"), timed(pod("y", cpu=1), "1m", "30m"))
    assert times(outcome) == [(10, 10, 3610), (60, 3610, 5410)]
    assert [each.node for each in outcome.pods] == ["a", "a"]
    timeline, over_time = outcome.timeline, outcome.summary.over_time
    assert (timeline.seconds, timeline.queued) == ([0, 10, 60, 3610, 5410], [0, 0, 1, 0, 0])
    assert (timeline.requested["cpu"], timeline.nodes_in_use) == ([0, 2000, 2000, 1000, 0], [0, 1, 1, 1, 0])
    assert (over_time.seconds, over_time.mean_wait, over_time.longest_wait) == (5410, 1775, 3550)
    assert over_time.mean_requested["cpu"] == pytest.approx((3600 * 2000 + 1800 * 1000) / 5410)


def test_without_the_annotations_there_is_no_timeline():
    outcome = simulate(node("a"), pod())
    assert (outcome.timeline, outcome.summary.over_time, times(outcome)) == (None, None, [(0, 0, None)])


def test_a_pod_sits_out_its_backoff():
    outcome = simulate(node("a", cpu=1), timed(pod("x", cpu=1), None, "200ms"), pod("y", cpu=1))
    assert times(outcome) == [(0, 0, 0.2), (0, 1, None)]


def test_a_pod_that_fails_at_every_one_of_many_ends_is_still_placed_after_the_last():
    running = [timed(pod(f"old-{n}", node="a", cpu=1), None, f"{n + 1}h") for n in range(30)]
    assert times(simulate(node("a", cpu=30), *running, pod("big", cpu=30))) == [(0, 30 * 3600, None)]


def test_a_pod_that_never_fits_ends_the_run():
    outcome = simulate(node("a", cpu=1), timed(pod(cpu=2), "1h", "1h"))
    assert (times(outcome), outcome.summary.pending) == ([(3600, None, None)], 1)


@pytest.mark.parametrize("mode", ["NonIndexed", "Indexed"])
def test_a_job_starts_its_next_pod_when_one_ends(mode):
    job = timed(workload("Job", "job", parallelism=2, completions=5, completionMode=mode), "5s", "1m")
    outcome = simulate(node("a"), job)
    assert times(outcome) == [*[(5, 5, 65)] * 2, *[(65, 65, 125)] * 2, (125, 125, 185)]
    assert len({each.name[:5] if mode == "Indexed" else each.name for each in outcome.pods}) == 5


@pytest.mark.parametrize(
    "limited", [pod("job", active_deadline_seconds=5), workload("Job", "job", activeDeadlineSeconds=5)]
)
def test_a_deadline_gets_a_warning_once_time_counts(limited, caplog):
    simulate(node("a"), limited)
    assert caplog.messages == []
    simulate(node("a"), timed(limited, None, "1m"))
    (said,) = caplog.messages
    assert "job: activeDeadlineSeconds is not simulated" in said


def test_a_deployments_pod_that_ends_is_not_replaced():
    assert times(simulate(node("a"), timed(workload("Deployment", "web"), None, "1m"))) == [(0, 0, 60)]


def test_a_victims_replacement_runs_its_whole_time_again():
    job = timed(workload("Job", "job", {"cpu": 1}), None, "10m")
    outcome = simulate(node("a", cpu=1), job, timed(pod("urgent", cpu=1, priority=9), "1m", "2m"))
    assert (times(outcome), len(outcome.victims)) == ([(60, 60, 180), (60, 180, 780)], 1)


def test_a_gang_starts_together_once_its_last_member_has_arrived_and_all_have_room():
    members = [timed(pod(f"m{n}", {GROUP: "g"}, cpu=1), f"{n}m", "1h") for n in range(3)]
    blocker = timed(pod("blocker", node="a", cpu=1), None, "10m")
    outcome = simulate(node("a", cpu=3), blocker, pod_group("g", minMember=3), *members, plugins=["Coscheduling"])
    assert times(outcome) == [pytest.approx((arrived, 600, 4200), abs=0.5) for arrived in (0, 60, 120)]


def test_a_pod_that_a_quota_refused_comes_once_there_is_room_in_it():
    quota = thing("ResourceQuota", "q", spec={"hard": {"pods": 1}})
    outcome = simulate(node("a"), quota, *(timed(pod(name), None, "1m") for name in "xyz"))
    assert times(outcome) == [(0, 0, 60), (0, 60, 120), (0, 120, 180)]


def test_plugins_see_the_virtual_time_and_no_pod_before_it_arrives():
    seen = []

    class Witness(Plugin):
        def pre_enqueue(self, pod):
            seen.append((pod.name, self.handle.now()))

    simulate(node("a"), timed(pod("late"), "24h"), timed(pod("early"), "1.5s"), plugins=[Witness])
    assert seen == [("early", 1.5), ("late", 86400)]


@pytest.mark.parametrize(
    ("manifest", "error"),
    [
        (timed(pod(), "2d"), r"Pod pod: metadata.annotations\[kube-extender/arrives-after\]: '2d' is not a duration"),
        (timed(workload("Job", "job"), None, "-1s"), r"spec.template.metadata.annotations\[.*\]: '-1s' is negative"),
        (timed(workload("Job", "job", completions=999_999), None, "1s"), "more than 100,000 pods one after another"),
    ],
)
def test_a_bad_time_is_refused(manifest, error):
    with pytest.raises(InputError, match=error):
        simulate(node("a"), manifest)


@pytest.mark.parametrize(
    ("manifest", "key", "warning"),
    [
        (pod(), "run-for", "kube-extender/run-for is ignored; did you mean runs-for?"),
        (workload("Job", "job"), "runs-for", "counts only in spec.template.metadata"),
    ],
)
def test_a_misspelt_or_misplaced_annotation_is_warned_of(manifest, key, warning, caplog):
    simulate(node("a"), with_metadata(manifest, annotations={f"kube-extender/{key}": "1s"}))
    assert warning in caplog.text
