"""Without bind calls, letting plugins remember the pods that were on their way from reserve to post_bind."""

from collections.abc import Mapping
from contextlib import suppress

from extender.engine.cycle import ActiveCycle
from extender.engine.engine import Engine
from extender.engine.filtering import run_pre_filter
from extender.engine.guard import AttemptError
from extender.framework.plugin import Plugin
from extender.model.node import Node


class Reservations:
    """unreserve stands in for post_bind, which may act on the world. A permit plugin would take that for a failure."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._held: dict[str, tuple[ActiveCycle, Node]] = {}
        self._wanted = any(_remembers(plugin) for each in engine.profiles.values() for plugin in each.at["reserve"])

    def follow(self, assumed: Mapping[str, str]) -> None:
        """`assumed` has the node of each reserved pod, in the order of their reservations."""
        if not self._wanted:
            return
        cache = self._engine.cache
        with cache.lock:
            for uid in [uid for uid, (_, node) in self._held.items() if assumed.get(uid) != node.name]:
                cycle, node = self._held.pop(uid)
                for plugin in filter(_remembers, reversed(cycle.profile.at["reserve"])):
                    with suppress(AttemptError), cycle.running(plugin, "unreserve"):
                        plugin.unreserve(cycle, node)
            new = [uid for uid in assumed if uid not in self._held and uid in cache.pods.pending]
            for index, uid in enumerate(new):
                with suppress(AttemptError), cache.pods.overlay(new[index:]):
                    self._reserve(self._engine.new_cycle(cache.pods.pending[uid]), assumed[uid])

    def _reserve(self, cycle: ActiveCycle, node_name: str) -> None:
        if node := cycle.cluster.node(node_name):
            self._held[cycle.pod.uid] = cycle, node
            run_pre_filter(cycle)
            for plugin in filter(_remembers, cycle.profile.at["reserve"]):
                cycle.run(plugin, "reserve", node)


def _remembers(plugin: Plugin) -> bool:
    return plugin.implements("post_bind") and not plugin.implements("permit")
