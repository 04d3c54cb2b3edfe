import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from extender import Plugin, Status
from extender.testing import node, pod
from extender.webhook import binder
from tests.support.service import ZONE, sent_pod, spread_over_zones, table

NODES = [node("a", {ZONE: "a"}), node("b", {ZONE: "b"})]
WEB, NEXT = (sent_pod(name, **spread_over_zones()) for name in ("web", "next"))
HOOKS = ["reserve", "permit", "pre_bind", "bind", "post_bind"]


class Witness(Plugin):
    """Notes each binding hook, and answers as `answers` says."""

    def __init__(self, **answers):
        self.seen = []
        self.answers = {"bind": Status.skip(), **answers}

    def _see(self, hook):
        self.seen.append(hook)
        return self.answers.get(hook)

    def reserve(self, cycle, node):
        return self._see("reserve")

    def unreserve(self, cycle, node):
        self._see("unreserve")

    def permit(self, cycle, node):
        return self._see("permit")

    def pre_bind(self, cycle, node):
        return self._see("pre_bind")

    def bind(self, cycle, node):
        return self._see("bind")

    def post_bind(self, cycle, node):
        self._see("post_bind")


@pytest.fixture
def witnessed(local):
    def start(**answers):
        witness = Witness(**answers)
        return local(*NODES, WEB, NEXT, plugins=["PodTopologySpread", witness]), witness.seen

    return start


def test_a_bind_with_no_filter_call_runs_the_hooks_in_order_and_the_pod_counts(witnessed):
    service, seen = witnessed()
    assert service.bind(WEB, "a") == ""
    assert seen == HOOKS
    assert service.fitting(NEXT, "a", "b") == ["b"]


def test_a_pod_from_a_file_without_a_uid_is_bound_by_name(local):
    assert local(*NODES, pod("plain")).bind(sent_pod("plain"), "a") == ""


@pytest.mark.parametrize("status", [Status.unschedulable("no"), Status.error("no")], ids=["rejection", "error"])
@pytest.mark.parametrize("hook", HOOKS[:-1])
def test_any_failure_unreserves_once_and_frees_the_node(witnessed, hook, status):
    service, seen = witnessed(**{hook: status})
    error = service.bind(WEB, "a")
    assert error.startswith("plugin Witness") and error.endswith(f"{hook}: no")
    assert seen == [*HOOKS[: HOOKS.index(hook) + 1], "unreserve"]
    assert service.fitting(NEXT, "a", "b") == ["a", "b"]


def test_repeating_a_bind_succeeds_and_another_node_is_an_error(witnessed):
    service, seen = witnessed()
    errors = [service.bind(WEB, name) for name in "aab"]
    assert errors == ["", "", "pod default/web is already bound to node a"]
    assert seen == HOOKS
    assert table(service.results("web"), "reserve-result") == {"Witness": "success"}


@pytest.mark.parametrize(
    ("manifest", "node_name", "cause"),
    [(sent_pod("ghost"), "a", "default/ghost"), (WEB, "ghost", "node ghost"), (sent_pod("web", uid="old"), "a", "UID")],
)
def test_binding_what_does_not_exist_is_an_error(witnessed, manifest, node_name, cause):
    service, seen = witnessed()
    assert cause in service.bind(manifest, node_name)
    assert seen == []


def test_bind_refuses_a_node_that_stopped_fitting_and_keeps_the_recorded_filter_result(witnessed):
    service, _ = witnessed()
    assert service.fitting(NEXT, "a") == ["a"]
    service.bind(WEB, "a")
    assert "node a no longer fits" in service.bind(NEXT, "a")
    assert table(service.results("next"), "filter-result") == {"a": {"PodTopologySpread": "passed"}}


def test_a_waiting_pod_counts_at_once_and_is_bound_when_allowed(witnessed):
    service, _ = witnessed(permit=Status.wait(60))
    waiting = service.begin_bind(WEB, "a")
    assert service.fitting(NEXT, "a", "b") == ["b"]
    assert table(service.results("web"), "permit-result") == {"Witness": "wait"}
    assert table(service.results("web"), "permit-result-timeout") == {"Witness": "1m0s"}
    service.handle.waiting_pod("uid-web").allow("Witness")
    assert waiting.result(30) == ""


def test_a_wait_that_runs_out_is_an_error(witnessed):
    service, seen = witnessed(permit=Status.wait(0.01))
    assert "timeout after waiting 10ms at plugin Witness" in service.bind(WEB, "a")
    assert seen[-1] == "unreserve"


def test_a_new_filter_call_cancels_the_earlier_attempt(witnessed):
    service, seen = witnessed(permit=Status.wait(60))
    waiting = service.begin_bind(WEB, "a")
    assert service.fitting(WEB, "a", "b") == ["a", "b"]
    assert "a later attempt" in waiting.result(30)
    assert seen == ["reserve", "permit", "unreserve"]
    assert table(service.results("web"), "permit-result") == {}


def test_a_second_bind_replaces_a_waiting_one_and_keeps_its_own_reservation(witnessed):
    service, seen = witnessed(permit=Status.wait(60))
    first, second = service.begin_bind(WEB, "a"), service.begin_bind(WEB, "b")
    assert "a later bind call" in first.result(30)
    assert seen == ["reserve", "permit", "unreserve", "reserve", "permit"]
    assert service.fitting(NEXT, "a", "b") == ["a"]
    service.handle.waiting_pod("uid-web").allow("Witness")
    assert second.result(30) == ""


def test_an_attempt_cancelled_during_pre_bind_never_binds(local):
    entered, proceed = threading.Event(), threading.Event()

    class Slow(Plugin):
        def pre_bind(self, cycle, node):
            if node.name == "a":
                entered.set()
                proceed.wait(30)

    service = local(*NODES, WEB, plugins=[Slow])
    with ThreadPoolExecutor() as pool:
        first = pool.submit(service.bind, WEB, "a")
        assert entered.wait(30)
        service.fitting(WEB, "a", "b")
        proceed.set()
        assert "a later attempt" in first.result(30)
    assert service.bind(WEB, "b") == ""


def test_binds_beyond_the_cap_are_refused_until_one_ends(witnessed, monkeypatch):
    monkeypatch.setattr(binder, "MOST_BINDS", 1)
    service, _ = witnessed(permit=Status.wait(60))
    first = service.begin_bind(WEB, "a")
    assert "the limit" in service.bind(NEXT, "b")
    service.handle.waiting_pod("uid-web").reject("Witness", "enough")
    assert first.result(30).endswith("enough")
    assert not service.begin_bind(NEXT, "b").done()
