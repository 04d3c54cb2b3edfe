import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from examples import gpu_share
from examples.gpu_share import CARD, COUNT, MEMORY, GpuShare
from extender import Code, Status
from extender.testing import AttemptError, Sandbox, node, nodes, pod, pods
from tests.support.controlplane import extender_entry
from tests.support.plugins import plugin
from tests.support.waiting import free_port, until

TWO_CARDS = {COUNT: 2, MEMORY: "32Gi"}
GPU = node("gpu", resources=TWO_CARDS)


def wanting(name, gibibytes, card=None):
    placed = {} if card is None else {"node": "gpu", "annotations": {CARD: card}}
    return pod(name, resources={MEMORY: f"{gibibytes}Gi"}, **placed)


def card_of(sandbox, manifest):
    return sandbox.schedule(manifest) and sandbox.stored(manifest).annotations[CARD]


def test_pods_take_the_tightest_card_and_never_span_two():
    sandbox = Sandbox(GPU, wanting("old", 10, "1"), plugins=[GpuShare])
    cards = [card_of(sandbox, wanting(name, size)) for name, size in {"a": 4, "b": 12, "c": 6, "d": 4}.items()]
    assert cards == ["1", "0", None, "0"]
    assert sandbox.dry_run(wanting("c", 6), "gpu", without=[pod("old")]).is_success
    assert sandbox.evaluate(wanting("huge", 17)).statuses["gpu"].code == Code.UNSCHEDULABLE_AND_UNRESOLVABLE


def test_only_pods_that_want_a_gpu_are_touched():
    sandbox = Sandbox(node("plain"), GPU, plugins=[GpuShare])
    assert sandbox.evaluate(wanting("a", 1)).feasible == ["gpu"]
    assert sandbox.evaluate(pod()).feasible == ["plain", "gpu"]
    sandbox.bind(pod(), "gpu")
    assert sandbox.stored(pod()).annotations == {}


def test_a_pod_on_an_unknown_card_counts_against_every_card():
    sandbox = Sandbox(GPU, wanting("old", 10, "first"), plugins=[GpuShare])
    assert [sandbox.evaluate(wanting("a", size)).best for size in (6, 7)] == ["gpu", None]


def test_reserved_pods_hold_their_cards_before_any_is_annotated():
    gate = plugin("Gate", permit=Status.wait(30))
    with ThreadPoolExecutor() as pool, Sandbox(GPU, plugins=[GpuShare, gate]) as sandbox:
        binds = [pool.submit(sandbox.bind, wanting(name, 10), "gpu") for name in "ab"]
        until(lambda: len(sandbox.handle.waiting_pods()) == 2, "both to wait", 5)
        assert [sandbox.evaluate(wanting("c", size)).best for size in (6, 7)] == ["gpu", None]
        for waiting in sandbox.handle.waiting_pods():
            waiting.allow("Gate")
        for bind in binds:
            bind.result()
        assert {sandbox.stored(pod(name)).annotations[CARD] for name in "ab"} == {"0", "1"}


def test_a_failed_bind_frees_the_card_and_its_annotation_misleads_no_one():
    failed = threading.Event()

    def fail_once(self, cycle, node):
        if not failed.is_set():
            failed.set()
            return Status.error("down")
        return Status.skip()

    sandbox = Sandbox(GPU, plugins=[GpuShare, plugin(bind=fail_once)])
    with pytest.raises(AttemptError, match="down"):
        sandbox.schedule(wanting("a", 10))
    retried = sandbox.stored(pod("a")).raw
    assert retried["metadata"]["annotations"] == {CARD: "0"}
    assert [card_of(sandbox, each) for each in (wanting("b", 10), retried)] == ["0", "1"]


def test_a_slow_patch_of_a_cancelled_attempt_does_not_outlast_the_next_attempts(monkeypatch):
    sandbox, sent, delivered = Sandbox(GPU, plugins=[GpuShare]), threading.Event(), threading.Event()
    patch_pod = sandbox.handle.patch_pod

    def first_is_slow(*arguments):
        if not sent.is_set():
            sent.set()
            delivered.wait(30)
        patch_pod(*arguments)

    monkeypatch.setattr(sandbox.handle, "patch_pod", first_is_slow)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(sandbox.bind, wanting("a", 10), "gpu")
        assert sent.wait(30)
        sandbox.remove(pod("a"))  # This cancels the attempt, and the pod comes back with the same UID.
        sandbox.add(wanting("old", 10, "0"))
        second = pool.submit(sandbox.bind, wanting("a", 10), "gpu")
        wait([second], 0.2)  # Its chance to overtake.
        delivered.set()
    assert isinstance(first.exception(), AttemptError)
    assert (second.exception(), sandbox.stored(pod("a")).annotations[CARD]) == (None, "1")


def test_no_card_is_overfilled_behind_kube_scheduler_in_a_burst_or_after_a_restart(plane, serve):
    # A card holds two of these, but a node's total would hold five.
    size = {MEMORY: "6Gi"}
    plane.create(*nodes(4, resources=TWO_CARDS))
    flags, port = ("--kubeconfig", plane.kubeconfig, "--plugin", f"{gpu_share.__file__}:GpuShare"), free_port()
    server = serve(*flags, port=port)
    plane.start_scheduler(extenders=[extender_entry(server.url)])
    plane.create(*pods(10, prefix="early", resources=size))
    until(lambda: all(plane.placements().values()), "the first burst to be bound")

    server.kill()
    serve(*flags, port=port)
    plane.create(*pods(10, prefix="late", resources=size))
    until(lambda: sum(map(bool, plane.placements().values())) >= 16, "the cards to fill")
    plane.create(wanting("last", 6))
    assert "4 node(s) had no GPU with enough free memory" in plane.failure_of("last")
    placed = [each for each in plane.api("GET", "/api/v1/pods")["items"] if each["spec"].get("nodeName")]
    cards = Counter((each["spec"]["nodeName"], each["metadata"]["annotations"][CARD]) for each in placed)
    assert list(cards.values()) == [2] * 8
