import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender import InputError
from extender.wire import replies
from extender.wire.protocol import error_reply
from extender.wire.requests import Victims
from extender.wire.results import read_result
from tests.properties.corpus import REPLIES, REQUESTS, SAMPLES
from tests.properties.mutation import drawn, examples, mutated_json
from tests.properties.readers import assert_readable, assert_recorded
from tests.support.recordings import proxying
from tests.support.upstream import Raw

pytestmark = pytest.mark.usefixtures("no_tracebacks")

NAMES = st.lists(st.text(), max_size=4)
REASONS = st.dictionaries(st.text(), st.text(), max_size=3)
INT64 = st.integers(-(2**63), 2**63 - 1)


def odd_exchanges(random):
    """Most are sound, so that an attempt goes on for long enough to reach the odd one."""
    exchanges = []
    for verb in ["filter", "prioritize", "bind", "preempt"] * 3:
        request, reply = json.dumps(SAMPLES[verb]).encode(), random.choice(REPLIES[verb])
        if random.random() < 0.2:
            request = mutated_json(random, random.choice(REQUESTS[verb]))
        reply = mutated_json(random, reply) if random.random() < 0.6 else json.dumps(reply).encode()
        exchanges.append((verb, request, random.choice([200] * 10 + [400, 503]), reply))
    return exchanges


def assert_passed_on(exchanges, names_only=True):
    script = iter(exchanges)

    def answer(handler):
        _, _, status, reply = next(script)
        handler.reply(reply, status, {})

    entry = {**dict.fromkeys(REPLIES, Raw(answer)), "nodeCacheCapable": names_only}
    with tempfile.TemporaryDirectory() as folder, proxying(Path(folder), entry) as service:
        responses = [(body, service.post(f"/api/v1/extender/{verb}/0", body)) for verb, body, _, _ in exchanges]
        assert [(each.status_code, each.data) for _, each in responses] == [each[2:] for each in exchanges]
        assert_recorded(service, responses)
        assert_readable(service, Path(folder, "scheduler.json"))


@examples(12)
@given(drawn(odd_exchanges), st.booleans())
def test_any_reply_is_passed_on_untouched_and_its_log_can_be_read(exchanges, names_only):
    assert_passed_on(exchanges, names_only)


@examples(200)
@given(drawn(lambda random: {verb: mutated_json(random, random.choice(each)) for verb, each in REPLIES.items()}))
def test_a_reply_is_refused_with_a_cause_or_reads_alike_with_text_after_it(bodies):
    for verb, body in bodies.items():
        try:
            reading = read_result(verb, body)
        except InputError as error:
            assert str(error)
        else:
            assert read_result(verb, body + b"\nGo's decoder never gets here") == reading


@examples(50)
@given(NAMES, REASONS, REASONS, st.lists(INT64, min_size=4, max_size=4), st.text())
def test_our_own_replies_read_back_as_they_were_written(names, failed, unresolvable, numbers, error):
    assert read_result("filter", replies.names_reply(names, failed, unresolvable)) == (
        *(names, None),
        *(failed, unresolvable, ""),
    )
    scores = list(zip(names, numbers, strict=False))
    assert read_result("prioritize", replies.prioritize_reply(names, numbers)).scores == scores
    kept = {name: Victims(names, None, number) for name, number in scores}
    assert read_result("preempt", replies.preempt_reply(kept)).victims == {name: (names, n) for name, n in scores}
    assert read_result("bind", error_reply(error)).error == error
