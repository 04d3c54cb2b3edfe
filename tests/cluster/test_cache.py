"""Whatever happens to the cluster, what the cache keeps equals a recount from a plain model of it."""

import math
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from extender import Node, Pod, Requirement, Selector, column, tally
from extender.cluster.cache import Cache, Needs
from extender.testing import node, pod

SELECTORS = [
    Selector(),
    Selector.parse(None),
    Selector.of({"k": "1"}),
    Selector.of({"k": "1", "j": "2"}),
    Selector((Requirement("k", "In", ("", "2")),)),
    Selector((Requirement("k", "NotIn", ("1",)),)),
    Selector((Requirement("k", "Gt", ("1",)),)),
    Selector((Requirement("j", "Exists"),)),
    Selector((Requirement("j", "DoesNotExist"),)),
]
NODE_NAMES, POD_NAMES = st.sampled_from("abc"), st.sampled_from("pqrs")
LABELS = st.dictionaries(st.sampled_from("kj"), st.sampled_from(["", "1", "2"]))
QUERIES = st.tuples(st.sampled_from(SELECTORS), st.sampled_from([None, ("x",), ("x", "y")]), st.booleans())
STATES = st.sampled_from(["Running", "Running", "Terminating", "Succeeded"])
STEPS = st.one_of(
    st.tuples(st.just("put_node"), NODE_NAMES, LABELS),
    st.tuples(st.just("remove_node"), NODE_NAMES),
    st.tuples(st.just("put_pod"), POD_NAMES, LABELS, NODE_NAMES | st.none(), STATES),
    st.tuples(st.just("reserve"), POD_NAMES, LABELS, NODE_NAMES),
    st.tuples(st.sampled_from(["remove_pod", "release", "expire", "pretend"]), POD_NAMES),
    st.tuples(st.just("crowd")),
)


@column
def load(node) -> int:
    return node.requested["cpu"]


@column(reads_pods=False)
def label(node, key) -> str:
    return node.labels.get(key)


@tally(selector=lambda key: SELECTORS[key])
def claims(pod):
    """Two of the selectors' positions, which vary with the pod."""
    return [(pod.requests["cpu"] // 1000, 2), (sum(map(ord, pod.name + pod.node_name)) % len(SELECTORS), 1)]


def make_pod(name, labels, node_name, state="Running"):
    manifest = pod(name, labels, namespace="x" if name < "r" else "y", node=node_name, cpu=1 + len(labels))
    manifest["metadata"] |= {"uid": name, "deletionTimestamp": "now" if state == "Terminating" else None}
    return Pod.parse(manifest | {"status": {"phase": state}})


class World:
    def __init__(self):
        self.cache = Cache(Needs(reads_pods=True))
        self.nodes, self.placed, self.reservations = {}, {}, {}

    def put_node(self, name, labels):
        self.nodes[name] = labels
        self.cache.put("Node", Node.parse(node(name, labels)))

    def remove_node(self, name):
        self.nodes.pop(name, None)
        self.cache.remove("Node", name)

    def crowd(self):
        """Pods on unknown nodes take rows, so every array has to grow."""
        for number in range(17):
            self.put_pod(f"extra-{number}", {"k": "1"}, f"unknown-{number}", "Running")

    def put_pod(self, name, labels, node_name, state):
        self.cache.put("Pod", item := make_pod(name, labels, node_name, state))
        if node_name or item.finished or name not in self.reservations:
            self._forget(name)
        if node_name and not item.finished:
            self.placed[name] = item

    def remove_pod(self, name):
        self.cache.remove("Pod", name)
        self._forget(name)

    def reserve(self, name, labels, node_name):
        stale = self.reservations.get(name)
        self.placed[name] = make_pod(name, labels, node_name)
        self.reservations[name] = self.cache.pods.assume(self.placed[name])
        if stale:
            self.cache.pods.forget(stale)

    def release(self, name):
        if name in self.reservations:
            self.cache.pods.forget(self.reservations[name])
            self._forget(name)

    def expire(self, name):
        if name in self.reservations:
            self.cache.pods.finish_binding(self.reservations[name])
            self.cache.pods.expire(math.inf)
            self._forget(name)

    def pretend(self, name):
        guest = make_pod("guest", {"k": "1"}, "a")
        with self.cache.pods.overlay([name], [guest]):
            others = [each for each in self.placed.values() if each.name != name]
            self.check([(SELECTORS[2], None, True)], [*others, guest])

    def check(self, queries, placed):
        nodes = self.cache.view.nodes
        assert sorted(nodes.names) == sorted(self.nodes)
        labels = [self.nodes[name] for name in nodes.names]
        pods = [[each for each in placed if each.node_name == name] for name in nodes.names]
        assert [set(each.pods) for each in nodes] == list(map(set, pods))
        assert load(nodes).tolist() == [sum(each.requests["cpu"] for each in group) for group in pods]
        assert label(nodes, "k").tolist() == [each.get("k") for each in labels]
        self.check_tally(nodes, pods, placed)
        topology = nodes.topology("k")
        assert topology.ids.tolist() == [topology.id_of[each["k"]] if "k" in each else 0 for each in labels]
        assert set(topology.id_of) == {each["k"] for each in labels if "k" in each}
        for selector, namespaces, terminating in queries:
            assert nodes.matching(selector).tolist() == list(map(selector.matches, labels))
            counted = [
                each.node_name
                for each in placed
                if selector.matches(each.labels)
                and each.namespace in (namespaces or "xy")
                and (terminating or not each.terminating)
            ]
            counts = nodes.count_pods(selector, namespaces, terminating=terminating)
            assert counts.tolist() == list(map(counted.count, nodes.names))

    def check_tally(self, nodes, pods, placed):
        entries = [[entry for each in group for entry in claims.function(each)] for group in pods]
        for keys in [*([key] for key in range(len(SELECTORS))), [1, 2, 3]]:
            assert claims(nodes, *keys).tolist() == [sum(n for key, n in each if key in keys) for each in entries]
        live = sorted({key for each in placed for key, _ in claims.function(each)})
        assert sorted(claims.keys(nodes)) == live
        for labels in ({}, {"k": "1", "j": "2"}, {"k": "2"}):
            assert sorted(claims.keys(nodes, labels)) == [key for key in live if SELECTORS[key].matches(labels)]

    def _forget(self, name):
        self.placed.pop(name, None)
        self.reservations.pop(name, None)


@settings(max_examples=100)
@given(
    st.lists(QUERIES, min_size=3, max_size=3),
    st.lists(st.tuples(STEPS, st.integers(0, 3)), min_size=15, max_size=40),
    st.sampled_from([1, 2, 512]),
)
def test_counts_columns_tallies_and_topologies_equal_a_recount_after_any_changes(queries, steps, room):
    world = World()
    world.put_node("a", {"k": "1"})
    world.put_node("b", {})
    with (
        patch("extender.cluster.counts.MOST_QUERIES", room),
        patch("extender.cluster.columns.MOST_COLUMNS", room),
        patch("extender.cluster.tallies.ROWS_PER_AMOUNT", 8 * room),
        patch("extender.cluster.tallies.FEW_KEYS", room // 2),
    ):
        for (action, *subjects), reads in steps:
            getattr(world, action)(*subjects)
            if reads:
                world.check(queries[:reads], world.placed.values())
        world.check(queries, world.placed.values())
