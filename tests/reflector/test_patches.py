import json

import pytest

from extender.cluster.memory import merge_patch
from extender.reflector.dedupe import RecentVerdicts, digest
from extender.reflector.patches import annotation_patch
from extender.reflector.tables import HISTORY, SELECTED_NODE, parse_tables
from extender.reflector.truncate import CUT, MAX_ANNOTATION_BYTES, size_of
from extender.results import ANNOTATION_PREFIX
from extender.testing import node

NAMES = [f"node-{number:04}.cluster.example.com" for number in range(5000)]


def results(**tables):
    return {ANNOTATION_PREFIX + name.replace("_", "-") + "-result": json.dumps(value) for name, value in tables.items()}


def table(annotations, name):
    return json.loads(annotations[f"{ANNOTATION_PREFIX}{name}-result"])


def written(current, new, same_attempt=False):
    after = merge_patch(current, annotation_patch(current, new, parse_tables(new), "digest", same_attempt=same_attempt))
    assert size_of(after) <= MAX_ANNOTATION_BYTES
    return after


def test_earlier_results_move_into_the_history_oldest_first():
    sets = [
        results(bind={"P": "first"}) | {SELECTED_NODE: "a"},
        results(bind={"P": "second"}),
        results(bind={"P": "third"}),
    ]
    annotations = {"owner": "mine"}
    for each in sets:
        annotations = written(annotations, each)
    assert json.loads(annotations[HISTORY]) == sets[:2]
    assert annotations.items() >= {"owner": "mine", **sets[2]}.items()
    assert SELECTED_NODE not in annotations
    assert CUT not in annotations


def test_a_later_view_of_the_same_attempt_adds_no_history():
    assert written(written({}, results(bind={})), results(bind={"P": "success"}), same_attempt=True)[HISTORY] == "[]"


def test_old_history_goes_before_any_node_does():
    annotations = {}
    for attempt in range(4):
        annotations = written(annotations, results(filter={name: {"P": f"no {attempt}"} for name in NAMES[:1300]}))
    assert len(table(annotations, "filter")) == 1300
    assert [table(each, "filter")[NAMES[0]]["P"] for each in json.loads(annotations[HISTORY])] == ["no 1", "no 2"]
    assert json.loads(annotations[CUT]) == {"history": 1}


@pytest.mark.parametrize("owners_bytes", [0, 250_000])
def test_5000_nodes_are_cut_to_the_selected_one_each_reason_and_the_best(owners_bytes):
    verdicts = dict.fromkeys(NAMES, "passed") | dict.fromkeys(NAMES[:2000], "common") | {NAMES[4000]: "rare"}
    new = {SELECTED_NODE: NAMES[3000]} | results(
        filter={name: {"P": verdict} for name, verdict in verdicts.items()},
        finalscore={name: {"P": str(number)} for number, name in enumerate(NAMES) if verdicts[name] == "passed"},
        extender_filter={
            "http://gpu": {"nodes": {"items": list(map(node, NAMES[:-2]))}, "failedNodes": {NAMES[-2]: "busy"}}
        },
        extender_prioritize={"http://gpu": [{"host": name, "score": 0} for name in NAMES]},
    )
    after = written({"owner": "\N{LATIN SMALL LETTER E WITH ACUTE}" * (owners_bytes // 2)}, new)
    kept = table(after, "filter")
    assert {row["P"] for row in kept.values()} == {"passed", "common", "rare"}
    assert {NAMES[3000], NAMES[-1]} <= table(after, "finalscore").keys()
    assert table(after, "extender-filter")["http://gpu"]["failedNodes"] == {NAMES[-2]: "busy"}
    assert {each["host"] for each in table(after, "extender-prioritize")["http://gpu"]} == kept.keys()
    assert json.loads(after[CUT])["nodes"] == 5000 - len(kept)
    assert size_of(after) > MAX_ANNOTATION_BYTES - 1000


def test_a_huge_note_is_shortened_and_an_invalid_key_is_left_out():
    after = written({}, results(bind={"P": "success"}) | {"example.com/note": "x" * 300_000, "not a key": "y"})
    assert after["example.com/note"] == "x" * 200
    assert table(after, "bind") == {"P": "success"}
    assert "not a key" not in after


def test_a_pod_with_no_room_is_left_as_it_is():
    full = {"owner": "x" * (MAX_ANNOTATION_BYTES - 10)}
    assert written(full, results(bind={})) == full


def test_a_verdict_is_the_same_whichever_nodes_were_sampled():
    def verdict(reasons):
        return digest(parse_tables(results(extender_filter={"http://gpu": {"FailedNodes": reasons}})), "")

    assert verdict({"east": "east has 3 GPUs"}) == verdict({"west": "west has 12 GPUs", "north": "north has 0 GPUs"})
    assert verdict({"east": "east has 3 GPUs"}) != verdict({"east": "east is draining"})


def test_verdicts_that_take_turns_are_soon_not_written():
    recent, allowed = RecentVerdicts(), []
    for verdict in "ababab":
        if not recent.is_circling("uid", verdict):
            recent.note("uid", verdict)
            allowed.append(verdict)
    assert "".join(allowed) == "abab"
