from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from extender import InputError, Pod, Status
from extender.testing import AttemptError, Sandbox, node, pod
from tests.support.plugins import crash, plugin, tracing
from tests.support.waiting import until

NO = Status.unschedulable("no")
UID = Pod.parse(pod()).uid


def sandbox_of(*plugins):
    return Sandbox(node("a"), plugins=[*plugins, plugin("Reader", reads_pods=True, filter=None)])


def placed(sandbox):
    return [each.name for each in sandbox.cluster.node("a").pods]


@contextmanager
def held(*plugins):
    """A sandbox in which one pod waits, and the future of its bind."""
    with ThreadPoolExecutor(1) as pool, sandbox_of(*plugins) as sandbox:
        binding = pool.submit(sandbox.bind, pod(), "a")
        yield sandbox, until(lambda: sandbox.handle.waiting_pod(UID)), binding


def test_hooks_run_in_order_and_bind_checks_the_node_again():
    calls = []
    hooks = "start pre_filter filter pre_score score normalize_score pre_filter filter"
    hooks = f"{hooks} reserve permit pre_bind bind post_bind stop".split()
    mine = tracing("A", calls, *hooks, "unreserve", score=1, normalize_score=[1], bind=Status.skip())
    with sandbox_of(mine) as sandbox:
        assert sandbox.schedule(pod()) == "a"
    assert (calls, placed(sandbox)) == ([f"A.{hook}" for hook in hooks], ["pod"])


@pytest.mark.parametrize("hook", ["reserve", "permit", "pre_bind", "bind"])
@pytest.mark.parametrize("answer", [NO, Status.error("broke"), crash, True])
def test_any_failure_unreserves_every_plugin_once_in_reverse(hook, answer):
    calls = []
    first = tracing("A", calls, "unreserve", "post_bind", **{hook: answer})
    sandbox = sandbox_of(first, tracing("B", calls, unreserve=crash))
    with pytest.raises(AttemptError, match=f"plugin A .* in {hook}"):
        sandbox.bind(pod(), "a")
    assert (calls, placed(sandbox)) == ([f"A.{hook}", "B.unreserve", "A.unreserve"], [])


def test_a_failure_in_post_bind_changes_nothing():
    calls = []
    sandbox = sandbox_of(tracing("A", calls, "unreserve", post_bind=crash), tracing("B", calls, "post_bind"))
    sandbox.bind(pod(), "a")
    assert (calls, placed(sandbox)) == (["A.post_bind", "B.post_bind"], ["pod"])


def test_a_pod_that_no_plugin_binds_is_released():
    profile = {"plugins": {"bind": {"disabled": [{"name": "DefaultBinder"}]}}}
    sandbox = Sandbox(node("a"), plugins=[plugin(reads_pods=True, bind=Status.skip())], profile=profile)
    with pytest.raises(AttemptError, match="no plugin bound the pod"):
        sandbox.bind(pod(), "a")
    assert placed(sandbox) == []


def test_a_write_shows_on_the_placed_pod_if_a_plugin_asks_for_the_annotation():
    mine = plugin(
        pod_annotations=["gpu", "slot"],
        pre_bind=lambda self, cycle, node: self.handle.patch_pod(
            cycle.pod, {"metadata": {"annotations": {"gpu": "1"}}}
        ),
        bind=lambda self, cycle, node: self.handle.bind(cycle.pod, node.name, {"slot": "2", "other": "3"}),
    )
    sandbox = sandbox_of(mine)
    sandbox.bind(pod(), "a")
    assert sandbox.cluster.node("a").pods[0].annotations == {"gpu": "1", "slot": "2"}


@pytest.mark.parametrize(("seconds_later", "counted"), [(0, ["pod"]), (121, [])])
def test_a_bind_that_the_cluster_never_confirms_expires(monkeypatch, seconds_later, counted):
    sandbox = sandbox_of(plugin(bind=None))
    monkeypatch.setattr("time.monotonic", lambda: 1000)
    sandbox.bind(pod(), "a")
    monkeypatch.setattr("time.monotonic", lambda: 1000 + seconds_later)
    sandbox.evaluate(pod("next"))
    assert placed(sandbox) == counted


def test_a_waiting_pod_counts_at_once_and_is_bound_when_every_plugin_allows_it():
    with held(plugin("A", permit=Status.wait(60)), plugin("B", permit=Status.wait(60))) as (sandbox, waiting, binding):
        assert (placed(sandbox), waiting.node_name, sandbox.handle.waiting_pods()) == (["pod"], "a", [waiting])
        waiting.allow("A")
        assert waiting.pending_plugins == ["B"]
        waiting.allow("B")
        waiting.reject("A", "too late")
        binding.result(30)
        assert (placed(sandbox), sandbox.handle.waiting_pod(UID)) == (["pod"], None)


def terminating(manifest):
    manifest["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    return manifest


@pytest.mark.parametrize(
    ("end", "message"),
    [
        (lambda sandbox: sandbox.handle.waiting_pod(UID).reject("A", "no quorum"), "plugin A .*permit: no quorum"),
        (lambda sandbox: sandbox.remove(pod()), "the pod was deleted"),
        (lambda sandbox: sandbox.add(terminating(pod())), "the pod was deleted"),
        (lambda sandbox: sandbox.add(pod(node="b")), "bound to node b meanwhile"),
        (lambda sandbox: sandbox.close(), "shutting down"),
    ],
)
def test_a_wait_that_ends_badly_releases_the_node(end, message):
    calls = []
    with held(tracing("A", calls, "unreserve", "pre_bind", permit=Status.wait(60))) as (sandbox, _, binding):
        end(sandbox)
        with pytest.raises(AttemptError, match=message):
            binding.result(30)
        assert (calls, placed(sandbox)) == (["A.permit", "A.unreserve"], [])


def test_each_plugin_has_its_own_timeout():
    sandbox = sandbox_of(plugin("A", permit=Status.wait(60)), plugin("B", permit=Status.wait(0.01)))
    with pytest.raises(AttemptError, match="timeout after waiting 10ms at plugin B"):
        sandbox.bind(pod(), "a")
    assert placed(sandbox) == []


def test_a_plugin_that_fails_to_start_stops_those_before_it():
    calls = []
    with pytest.raises(InputError, match="plugin B failed in start: RuntimeError: boom"):
        sandbox_of(tracing("A", calls, "filter", "stop"), tracing("B", calls, "filter", "stop", start=crash))
    assert calls == ["B.start", "A.stop"]
