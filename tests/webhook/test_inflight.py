"""The waits are made endless here, so that a call which returns was let go by an event and not by the clock."""

import threading

import pytest

from extender import Pod
from extender.webhook import inflight
from tests.support.service import sent_pod

FAILED = {"conditions": [{"type": "PodScheduled", "status": "False"}]}


def make(name, version=5, status=None, **metadata):
    manifest = sent_pod(name)
    manifest["metadata"] |= {"resourceVersion": str(version), **metadata}
    return Pod.parse(manifest | {"status": status})


LAST, NEXT = make("last"), make("next")


@pytest.fixture
def gate(monkeypatch):
    monkeypatch.setattr(inflight, "WAIT_SECONDS", 3600)
    gate = inflight.InFlight()
    yield gate
    gate.settle(LAST.uid)


def filter_call(gate, pod=NEXT, patiently=True):
    """An event that is set once the call is let through."""
    passed = threading.Event()
    threading.Thread(target=lambda: (gate.wait_for_others(pod, patiently=patiently), passed.set()), daemon=True).start()
    return passed


@pytest.mark.parametrize(
    "happen",
    [
        lambda gate: gate.settle(LAST.uid),
        lambda gate: gate.on_change("Pod", LAST, LAST.placed_on("a")),
        lambda gate: gate.on_change("Pod", LAST, None),
        lambda gate: gate.on_change("Pod", LAST, make("last", 6, deletionTimestamp="2030-01-01T00:00:00Z")),
        lambda gate: gate.on_change("Pod", LAST, make("last", 6, FAILED)),
    ],
    ids=["its bind call", "bound", "gone", "terminating", "failed"],
)
def test_the_next_pod_waits_until_the_last_has_settled(gate, happen):
    gate.expect(LAST)
    passed = filter_call(gate)
    gate.settle("another")
    gate.on_change("Pod", LAST, make("last", 6))
    gate.on_change("Pod", None, make("last", 5, FAILED))  # A lagging watch: this is from an earlier attempt.
    assert not passed.wait(0.05)
    happen(gate)
    assert passed.wait(30)


def test_a_pod_does_not_wait_for_itself(gate):
    gate.expect(LAST)
    assert filter_call(gate, LAST).wait(30)


def test_a_pod_whose_plugins_read_no_pods_leaves_the_wait_to_the_next(gate):
    gate.expect(LAST)
    assert filter_call(gate, patiently=False).wait(30)
    assert not filter_call(gate).wait(0.05)


def test_a_pod_whose_wait_ran_out_is_not_waited_for_again(gate, monkeypatch):
    with monkeypatch.context() as brief:
        brief.setattr(inflight, "WAIT_SECONDS", 0.01)
        gate.expect(LAST)
    assert filter_call(gate).wait(30)
    gate.expect(LAST)
    assert filter_call(gate).wait(30)


def test_a_pod_that_has_failed_before_does_not_get_the_full_wait(gate):
    gate.expect(LAST)
    gate.on_change("Pod", LAST, make("last", 6, FAILED))
    gate.expect(LAST)
    assert filter_call(gate).wait(30)
