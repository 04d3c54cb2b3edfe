"""What becomes of the victims that a plugin's own post_filter names."""

import pytest

from extender import Nomination, Plugin, Status
from extender.testing import Sandbox, node, pod

RESIDENTS = {"low": (0, 1), "equal": (5, 1), "high": (9, 2)}


class Slots(Plugin):
    reads_pods = True
    named = ()

    def filter(self, cycle, node):
        if sum(int(each.labels["slots"]) for each in (*node.pods, cycle.pod)) > 4:
            return Status.unschedulable("node(s) had too few slots")
        return None

    def post_filter(self, cycle, rejected):
        for each in cycle.cluster.node("a").pods:
            if each.name in self.named:
                self.evict(each, cycle.pod)
        return Nomination("a")

    def evict(self, victim, pod):
        self.handle.evict(victim, preempted_by=pod)


def gone(slots, named, **members):
    residents = [pod(name, {"slots": str(n)}, node="a", priority=priority) for name, (priority, n) in RESIDENTS.items()]
    with Sandbox([node("a"), *residents], plugins=[type("Mine", (Slots,), {"named": named, **members})]) as sandbox:
        sandbox.schedule(pod("new", {"slots": str(slots)}, priority=5))
        return RESIDENTS.keys() - {each.name for each in sandbox.cluster.node("a").pods}


@pytest.mark.parametrize(
    ("slots", "named", "expected", "warning"),
    [
        (1, ["low", "equal"], {"low"}, ""),
        (2, ["low", "equal", "high"], {"low", "equal"}, "whose priority is lower"),
        (1, ["high"], set(), "whose priority is lower"),
        (2, ["low"], set(), "leave too little room on a"),
    ],
)
def test_only_those_go_that_make_room_and_none_of_higher_priority(slots, named, expected, warning, caplog):
    assert gone(slots, named) == expected
    assert warning in caplog.text if warning else not caplog.messages


def test_all_go_if_the_filters_cannot_show_their_part():
    assert gone(1, ["low", "equal"], filter=lambda *_: Status.unschedulable("no")) == {"low", "equal"}


def test_a_veto_spares_them():
    assert gone(1, ["low"], review_victims=lambda *_: Status.unschedulable("no")) == set()


def test_a_plain_eviction_is_not_checked_and_gets_a_warning(caplog):
    assert gone(1, ["low", "high"], evict=lambda self, victim, _: self.handle.evict(victim)) == {"low", "high"}
    assert "plugin Mine evicts without `preempted_by`" in caplog.text
