import numpy as np
import pytest

from extender import CycleState, Plugin
from extender.testing import evaluate, node, pod


def test_a_clone_of_the_state_is_independent():
    class Own:
        def clone(self):
            return "cloned"

    state = CycleState()
    state.write("list", [1])
    state.write("own", Own())
    clone = state.clone()
    clone.read("list").append(2)
    state.delete("own")
    assert (state.read("list"), state.read("own", None), clone.read("own")) == ([1], None, "cloned")
    with pytest.raises(KeyError, match="not in the cycle state"):
        state.read("own")


def test_a_note_keeps_text_and_encodes_the_rest():
    class Noting(Plugin):
        def pre_filter(self, cycle):
            cycle.note("text", 'as "given"')
            cycle.note("data", {"a": np.arange(2)})

    assert evaluate(Noting, pod(), node("a")).notes == {"text": 'as "given"', "data": '{"a":[0,1]}'}
