import pytest

from extender.errors import InputError
from extender.wire.results import read_result, read_subject

BOTH = b'{"NodeNames":["a"],"Nodes":{"items":[{"metadata":{"name":"b"}}]}}'


@pytest.mark.parametrize(
    ("body", "names_sent", "feasible"),
    [
        (b'{"nodenames":["a"]}', True, ["a"]),
        (b'{"NodeNames":["a"]}', False, []),
        (b'{"NodeNames":["a"]} and then some', True, ["a"]),
        (b'{"nodes":{"Items":[{"metadata":{"name":"b"}}]}}', True, ["b"]),
        (BOTH, True, ["a"]),
        (BOTH, False, ["b"]),
        (b'{"Nodes":{"items":null}}', False, []),
        (b'{"FailedNodes":{"a":"\xff"}}', True, []),
        (b"null", True, []),
    ],
)
def test_a_filter_reply_is_read_as_kube_scheduler_reads_it(body, names_sent, feasible):
    assert read_result("filter", body).feasible(names_sent) == feasible


def test_scores_may_be_partial_out_of_range_or_in_any_case():
    assert read_result("prioritize", b'[{"host":"a","SCORE":-5},{"Host":"b"}]').scores == [("a", -5), ("b", 0)]
    assert read_result("prioritize", b"null").scores == []


def test_victims_keep_their_violations():
    body = b'{"nodeNameToMetaVictims":{"a":{"pods":[{"uid":"1"}],"numPDBViolations":2},"b":null}}'
    assert read_result("preempt", body).victims == {"a": (["1"], 2), "b": ([], 0)}


@pytest.mark.parametrize(
    ("verb", "body", "message"),
    [
        ("prioritize", b'[{"Host":"a","Score":1.5}]', r"\[0\].Score"),
        ("prioritize", b"{}", "Expected `array`"),
        ("filter", b'{"FailedNodes":["a"]}', "FailedNodes"),
        ("bind", b" ", "no body"),
        ("bind", b"ok", "not JSON"),
    ],
)
def test_a_reply_that_go_could_not_decode_is_refused_with_the_cause(verb, body, message):
    with pytest.raises(InputError, match=message):
        read_result(verb, body)


@pytest.mark.parametrize(
    ("verb", "body", "subject"),
    [
        ("filter", b'{"pod":{"metadata":{"name":"a","namespace":"n","uid":"u"}}}', ("n", "a", "u")),
        ("bind", b'{"podName":"a"}', ("default", "a", "")),
        ("filter", b'{"Pod":5}', ("", "", "")),
    ],
)
def test_the_pod_of_a_request_is_found_if_it_can_be(verb, body, subject):
    assert read_subject(verb, body) == subject
