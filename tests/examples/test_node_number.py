from pathlib import Path

import pytest

from extender.testing import Sandbox, evaluate, node, nodes, pod
from tests.support.service import sent_pod
from tests.support.world import World

NODE_NUMBER = f"{Path(__file__).parents[2]}/examples/node_number.py:NodeNumber"


def test_a_pod_goes_to_the_node_with_its_digit_after_that_many_seconds():
    run = World(*nodes(10), pod("web-0"), pod("web-13"), pod("web-9"), plugins=[NODE_NUMBER]).run()
    assert run.nodes == {"web-0": "node-0", "web-13": "node-3", "web-9": "node-9"}
    assert run.times == {"web-0": 0, "web-13": 3, "web-9": 9}


@pytest.mark.parametrize(("name", "totals"), [("web", {"plain": 0, "n1": 0}), ("web-1", {"plain": 0, "n1": 100})])
def test_names_without_a_digit_match_nothing(name, totals):
    assert evaluate(NODE_NUMBER, pod(name), node("plain"), node("n1")).totals == totals


def test_an_earlier_attempts_timer_does_not_shorten_the_next_wait():
    run = World(node("node-5"), sent_pod("web"), plugins=[NODE_NUMBER]).run_for(1)
    run.engine.cancel("uid-web", "the attempt was given up")
    assert run.run().times == {"web": 1 + 1 + 5}  # The second second is the backoff.


def test_it_works_on_the_real_clock():
    with Sandbox(node("node-1"), plugins=[NODE_NUMBER]) as sandbox:
        start = sandbox.handle.now()
        assert sandbox.schedule(pod("web-1")) == "node-1"
        assert sandbox.handle.now() - start >= 1
