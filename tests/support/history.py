"""Whole states of a recorded cluster, to compare in tests."""

import json
from typing import NamedTuple

from extender.history.reader import History


class State(NamedTuple):
    objects: list
    assumed: dict
    position: int
    kinds: frozenset


class States(History):
    def at_call(self, call):
        mark = self.mark(call)
        return self._at(mark.position, mark.assumed)

    def at_time(self, time):
        return self._at(self.position_at(time), {})

    def _at(self, position, assumed):
        return State(list(map(json.loads, self.manifests(position))), assumed, position, self.kinds(position))
