import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.errors import InputError
from extender.testing import node
from extender.wire.decoding import MAX_DEPTH, check_depth
from extender.wire.requests import RequestReader
from tests.support.service import sent_pod

POD = sent_pod("web")


def victims(entry, key="NodeNameToMetaVictims"):
    return {"Pod": POD, key: {"a": entry}}


def nested(levels):
    return b"[" * levels + b"]" * levels


@pytest.mark.parametrize(
    ("verb", "body", "named"),
    [
        ("filter", b"", "the request"),
        ("filter", b'{"Pod": {', "the request"),
        ("filter", b"null", "the request"),
        ("bind", b"[]", "the request"),
        ("bind", b'{"PodName": "\xff", "Node": "a"}', "PodName"),
        ("bind", b'{"PodName": "\\ud800", "Node": "a"}', "the request"),
        ("filter", {"NodeNames": ["a"]}, "Pod"),
        ("filter", {"Pod": None, "NodeNames": ["a"]}, "Pod"),
        ("filter", {"Pod": "web", "NodeNames": ["a"]}, "Pod"),
        ("filter", {"Pod": {"metadata": {"name": 7}}, "NodeNames": []}, "Pod.metadata.name"),
        ("filter", {"Pod": POD | {"spec": {"containers": 1}}, "NodeNames": []}, "Pod.spec.containers"),
        ("filter", {"Pod": POD}, "NodeNames"),
        ("prioritize", {"Pod": POD, "NodeNames": "a"}, "NodeNames"),
        ("prioritize", {"Pod": POD, "NodeNames": ["a", 2]}, "NodeNames[1]"),
        ("filter", {"Pod": POD, "Nodes": [node("a")]}, "Nodes"),
        ("filter", {"Pod": POD, "Nodes": {"items": {}}}, "Nodes.items"),
        ("filter", {"Pod": POD, "Nodes": {"items": [node("a"), {"metadata": {}}]}}, "Nodes.items[1].metadata"),
        ("preempt", {"Pod": POD}, "NodeNameToMetaVictims"),
        ("preempt", victims({"Pods": [{}]}), "NodeNameToMetaVictims.a.Pods[0].UID"),
        ("preempt", victims({"NumPDBViolations": "1"}), "NodeNameToMetaVictims.a.NumPDBViolations"),
        ("preempt", victims({"Pods": [3]}, "NodeNameToVictims"), "NodeNameToVictims.a.Pods[0]"),
        ("bind", {"Node": "a"}, "PodName"),
        ("bind", {"PodName": "web", "Node": ""}, "Node"),
        ("bind", {"PodName": "web", "Node": "a", "PodUID": 1}, "PodUID"),
    ],
)
def test_a_malformed_request_gets_400_naming_the_field(local, verb, body, named):
    service = local(node("a"))
    reply = service.post(f"/{verb}", body)
    assert reply.status_code == 400
    assert reply.json["Error"].startswith(f"{named}: ")
    assert service.fitting(POD, "a") == ["a"]


def test_keys_match_in_any_case_while_labels_keep_theirs():
    pod = {"METADATA": {"Name": "web", "Labels": {"Name": "X"}}, "Spec": {"SCHEDULERNAME": "mine"}}
    item = {"Metadata": {"NAME": "a", "labels": {"UID": "Y"}}}
    args = RequestReader().nodes_args(json.dumps({"pod": pod, "NODES": {"Items": [item]}, "Later": 1}).encode())
    assert (args.pod.name, dict(args.pod.labels), args.pod.scheduler_name) == ("web", {"Name": "X"}, "mine")
    assert (args.names, dict(args.nodes[0].node.labels)) == (["a"], {"UID": "Y"})
    assert json.loads(args.nodes[0].json) == item


def test_bind_and_preempt_keys_match_in_any_case_while_node_names_keep_theirs():
    reader = RequestReader()
    assert reader.bind_args(b'{"podname":"p","PODNAMESPACE":"n","podUid":"u","node":"A"}') == ("n", "p", "u", "A")
    request = {"pod": POD, "nodenametometavictims": {"A": {"pods": [{"uid": "u"}], "numPDBViolations": 2}}}
    assert reader.preempt_args(json.dumps(request).encode()).victims == {"A": (["u"], None, 2)}


@pytest.mark.parametrize(
    ("fields", "names", "whole"),
    [
        ({"Nodes": None, "NodeNames": ["a"]}, ["a"], False),
        ({"Nodes": {"items": [node("a")]}, "NodeNames": None}, ["a"], True),
        ({"Nodes": {"items": None}, "NodeNames": None}, [], True),
        ({"Nodes": None, "NodeNames": None}, [], False),
    ],
)
def test_null_stands_for_an_empty_list_as_in_go(fields, names, whole):
    args = RequestReader().nodes_args(json.dumps({"Pod": POD, **fields}).encode())
    assert (args.names, args.nodes is not None) == (names, whole)


@pytest.mark.parametrize("levels", [MAX_DEPTH + 1, 200_000])
@pytest.mark.parametrize(
    "template",
    [
        b'{"Pod": {"metadata": {"name": "p"}, "x": %s}, "NodeNames": []}',
        b'{"Pod": {"metadata": {"name": "p"}}, "Nodes": {"items": [{"metadata": {"name": "a"}, "x": %s}]}}',
        b'{"Pod": {"metadata": {"name": "p"}}, "NodeNames": [], "x": %s}',
    ],
    ids=["pod", "node", "unknown key"],
)
def test_nesting_beyond_the_limit_is_refused(template, levels):
    assert RequestReader().nodes_args(template % nested(MAX_DEPTH - 1)).pod.name == "p"
    with pytest.raises(InputError, match="nested"):
        RequestReader().nodes_args(template % nested(levels))


@given(st.lists(st.text('[]{}"\\a')))
def test_brackets_inside_strings_never_change_the_depth(texts):
    def wrapped(levels):
        return b"[" * (levels - 1) + json.dumps([*texts, "[" * MAX_DEPTH]).encode() + b"]" * (levels - 1)

    check_depth(wrapped(MAX_DEPTH), "x")
    with pytest.raises(InputError, match=f"x: nested more than {MAX_DEPTH} levels"):
        check_depth(wrapped(MAX_DEPTH + 1), "x")
