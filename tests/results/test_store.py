import tracemalloc
from datetime import timedelta

import numpy as np
import pytest

from extender import Pod, PreFilterResult, Status, results
from extender.framework.records import FilterRecord, HookRecord, Note, Verdict
from extender.results import ANNOTATION_PREFIX, ResultStore
from tests.support.service import sent_pod, table

POD = sent_pod("web")
NAMES = [f"node-{number}" for number in range(2000)]


@pytest.mark.parametrize("home", [results, ResultStore])
def test_the_constants_are_the_simulators(home):
    assert (home.PASSED_FILTER_MESSAGE, home.SUCCESS_MESSAGE, home.WAIT_MESSAGE) == ("passed", "success", "wait")
    assert home.POST_FILTER_NOMINATED_MESSAGE == "preemption victim"


@pytest.mark.parametrize(
    ("method", "arguments", "expected"),
    [
        ("pre_filter", ("P", "success"), {"prefilter-result-status": {"P": "success"}}),
        (
            "pre_filter",
            ("P", "success", PreFilterResult({"b", "a"})),
            {"prefilter-result-status": {"P": "success"}, "prefilter-result": {"P": ["a", "b"]}},
        ),
        ("filter", ("a", "P", "no"), {"filter-result": {"a": {"P": "no"}}}),
        ("post_filter", ("a", "P", ["a", "b"]), {"postfilter-result": {"a": {"P": "preemption victim"}, "b": {}}}),
        ("pre_score", ("P", "success"), {"prescore-result": {"P": "success"}}),
        ("score", ("a", "P", 7), {"score-result": {"a": {"P": "7"}}, "finalscore-result": {"a": {"P": "21"}}}),
        ("normalized_score", ("a", "P", 10), {"finalscore-result": {"a": {"P": "30"}}}),
        ("reserve", ("P", "success"), {"reserve-result": {"P": "success"}}),
        ("permit", ("P", "wait", 10), {"permit-result": {"P": "wait"}, "permit-result-timeout": {"P": "10s"}}),
        (
            "permit",
            ("P", "wait", timedelta(seconds=90)),
            {"permit-result": {"P": "wait"}, "permit-result-timeout": {"P": "1m30s"}},
        ),
        ("pre_bind", ("P", "success"), {"prebind-result": {"P": "success"}}),
        ("bind", ("P", "success"), {"bind-result": {"P": "success"}}),
    ],
)
def test_each_method_fills_its_own_annotations_and_no_other(method, arguments, expected):
    store = ResultStore({"P": 3})
    getattr(store, f"add_{method}_result")("default", "web", *arguments)
    found = store.get_stored_result(POD)
    filled = [key.removeprefix(ANNOTATION_PREFIX) for key, value in found.items() if value != "{}"]
    assert {key: table(found, key) for key in filled} == expected


def test_the_selected_node_and_custom_results_are_plain_text():
    store = ResultStore()
    store.add_selected_node("default", "web", "a")
    store.add_custom_result("default", "web", "example.com/why", 'said "so"')
    found = store.get_stored_result(Pod.parse(POD))
    assert (found[ANNOTATION_PREFIX + "selected-node"], found["example.com/why"]) == ("a", 'said "so"')


def test_a_normalised_score_replaces_the_final_score_alone():
    store = ResultStore({"P": 2})
    store.add_score_result("default", "web", "a", "P", 500)
    store.add_score_result("default", "web", "a", "Q", 1)
    store.add_normalized_score_result("default", "web", "a", "P", 50)
    found = store.get_stored_result(POD)
    assert table(found, "score-result") == {"a": {"P": "500", "Q": "1"}}
    assert table(found, "finalscore-result") == {"a": {"P": "100", "Q": "1"}}


def test_delete_data_removes_one_pod_of_one_namespace():
    store = ResultStore()
    for namespace in ("default", "other"):
        store.add_selected_node(namespace, "web", "a")
    store.delete_data(POD)
    store.delete_data(POD)
    assert store.get_stored_result(POD) == {}
    assert store.get_stored_result(sent_pod("web", namespace="other"))


def test_a_recreated_pod_inherits_nothing_and_is_safe_from_its_predecessor():
    store, successor = ResultStore(), sent_pod("web", uid="new")
    old = store.trace("default", "web", "uid-web", "x", "filter")
    old(Note("old", "1"))
    assert store.get_stored_result(successor) == {}
    store.trace("default", "web", "new", "x", "prioritize")(Note("new", "1"))
    old(Note("late", "1"))
    store.delete_data(POD)
    assert store.get_stored_result(successor).keys() & {"old", "late", "new"} == {"new"}


def test_a_second_filter_call_begins_a_new_attempt():
    store = ResultStore()
    for number, verb in enumerate(["filter", "prioritize", "bind", "filter", "prioritize"]):
        store.trace("default", "web", "uid-web", "x", verb)(Note(str(number), ""))
    assert [key for key in store.get_stored_result(POD) if key.isdecimal()] == ["3", "4"]


def test_an_attempt_that_was_dropped_for_room_keeps_its_number():
    store = ResultStore(max_bytes=100_000)
    (filtering := store.trace("default", "web", "uid-web", "x", "filter"))(Note("large", "x" * 100_000))
    assert store.holds_whole(POD)
    store.trace("default", "next", "", "x", "filter")
    assert store.trace("default", "web", "uid-web", "x", "bind").attempt.number == filtering.attempt.number
    assert not store.holds_whole(POD)
    assert store.trace("default", "web", "uid-web", "x", "filter").attempt.number > filtering.attempt.number
    assert store.holds_whole(POD)


def filter_many(store, number):
    record = FilterRecord(list(NAMES), ["P"], [Verdict("", Status())], np.zeros(len(NAMES), np.int32))
    store.trace("default", f"pod-{number}", "", "x", "filter")(record)


def narrow_many(store, number):
    store.trace("default", f"pod-{number}", "", "x", "filter")(HookRecord("pre_filter", "P", Status(), list(NAMES)))


def add_to_many(store, number):
    store.add_filter_result("default", f"pod-{number}", "a", "P", "no")


def rewrite_one(store, number):
    store.add_custom_result("default", "pod-2999", "key", str(number) * 200)


@pytest.mark.parametrize("write", [filter_many, narrow_many, add_to_many, rewrite_one])
def test_memory_stays_near_the_budget_and_the_latest_pod_is_kept(write):
    store = ResultStore(max_bytes=200_000)
    tracemalloc.start()
    try:
        for number in range(3000):
            write(store, number)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 400_000
    assert store.get_stored_result({"metadata": {"name": "pod-2999"}})
    assert not store.get_stored_result({"metadata": {"name": "pod-0"}})
