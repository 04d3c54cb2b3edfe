"""The standalone scheduler on a cluster in memory and a virtual clock."""

from extender import Pod, assembly
from extender.cluster.manifests import manifests_in
from extender.engine.clock import VirtualClock
from extender.schedconfig.profiles import parse_profiles
from extender.scheduler import Observer, Scheduler


class Rehearsal(Observer):
    """`args` holds each plugin's arguments by its name. Pods are known by name."""

    def __init__(self, *manifests, plugins=(), args=None):
        self.nodes, self.times, self.failures, self.victims = {}, {}, {}, []
        profile = {"pluginConfig": [{"name": name, "args": each} for name, each in (args or {}).items()]}
        configs = parse_profiles({"profiles": [profile]}, "profile")
        self.clock = VirtualClock()
        self.engine = assembly.memory_engine(
            assembly.build_profiles(configs, plugins, assembly.STANDALONE), (), self.clock
        )
        self.engine.start()
        self.scheduler = Scheduler(self.engine, observer=self, seed=0)
        self.add(*manifests)

    def add(self, *manifests):
        self.engine.backend.load(manifests_in(list(manifests), "manifests"))
        return self

    def remove(self, manifest):
        self.engine.backend.evict(Pod.parse(manifest))
        return self

    def run(self, seconds=None):
        """For that long, or until nothing more can happen."""
        if seconds is None:
            self.scheduler.run_until_idle()
            return self
        end = self.clock.now() + seconds
        while (pod := self.scheduler.scheduling_queue.pop()) or self.clock.step(end):
            if pod:
                self.scheduler.schedule_one(pod)
        self.clock.advance(end - self.clock.now())
        return self

    def placed(self, pod, node_name):
        self.nodes[pod.name], self.times[pod.name] = node_name, self.clock.now()

    def failed(self, pod, failure):
        self.failures[pod.name] = failure

    def preempted(self, victim, preemptor):
        self.victims.append(victim.name)
