"""A cycle together with what the engine remembers about it between hooks."""

import copy
from collections.abc import Callable, Container
from types import TracebackType
from typing import TypeVar

from extender.cluster.view import NotWatched
from extender.engine.guard import AttemptError, PluginCall, describe, log_failure
from extender.engine.profile import Profile
from extender.engine.runtime import Runtime
from extender.errors import InvalidPod, is_interrupt
from extender.framework.cycle import Cycle, CycleState
from extender.framework.nodes import Nodes
from extender.framework.plugin import Plugin
from extender.framework.records import HookRecord, Recorder, discard
from extender.framework.status import Code, PreFilterResult, Status, not_a_status
from extender.model.node import PodsNotTracked
from extender.model.pod import Pod

T = TypeVar("T")

SUCCESS = Status.success()
_NOT_THE_NODES_FAULT = (AttemptError, InvalidPod, NotWatched, PodsNotTracked)


class ActiveCycle(Cycle):
    def __init__(self, engine: Runtime, pod: Pod, profile: Profile, record: Recorder) -> None:
        super().__init__(pod, engine.cache.view, CycleState(), record)
        self.engine = engine
        self.cache = engine.cache
        self.profile = profile if pod.volumes else profile.without_volumes
        if not pod.may_have_claims:
            self.profile = self.profile.without_claims
        self.pre_filtered: dict[Plugin, Status | PreFilterResult] = {}
        self.not_scoring: set[Plugin] = set()
        """The plugins that skipped in pre_score."""
        self.unreadable: dict[Plugin, dict[str, str]] = {}
        """The nodes on which the plugin's per-node hook failed, or a column that it read has no value, and why."""

    @property
    def is_hopeless(self) -> bool:
        """Whether `pre_filter` has refused the pod for good, so that later plugins have prepared nothing."""
        return any(map(is_final, self.pre_filtered.values()))

    @property
    def record(self) -> Recorder:
        return self._record

    def recorded_by(self, record: Recorder) -> "ActiveCycle":
        """The same attempt, with the same state, whose further results go there."""
        other = copy.copy(self)
        other._record = record
        return other

    def clone(self) -> "ActiveCycle":
        """A copy on trial, which can be changed freely."""
        other = trial_cycle(self.engine, self.pod, self.profile)
        try:
            other.state = self.state.clone()
        except BaseException as error:
            if is_interrupt(error):
                raise
            advice = "give the value a clone() method"
            raise AttemptError(f"the cycle state cannot be copied; {advice}: {describe(error)}") from None
        other.pre_filtered = dict(self.pre_filtered)
        other.unreadable = {plugin: dict(causes) for plugin, causes in self.unreadable.items()}
        return other

    def _excuse(self, node_name: str, error: BaseException) -> None:
        if self.engine.strict or is_interrupt(error) or isinstance(error, _NOT_THE_NODES_FAULT):
            raise error
        failures = self.cache.view.columns.failures
        if not failures:  # The first of a batch stands for the rest.
            plugin, hook = self._running
            log_failure(f"plugin {plugin} failed in {hook} on node {node_name} alone: {describe(error)}", error)
        failures[node_name] = f"node(s) made it fail with {describe(error)}"

    def running(self, plugin: Plugin, hook: str, *, locked: bool = True) -> PluginCall:
        self._running = plugin.name, hook
        # Without the lock, the columns' failures belong to some other cycle.
        failures = self.cache.view.columns.failures if locked else {}
        # A dry run starts hooks inside a hook, and each must answer only for the columns that it read itself.
        outer = failures.copy()
        failures.clear()
        guard = self.engine.guard
        return _HookCall(guard, plugin.name, hook, locked, cycle=self, owner=plugin, failures=failures, outer=outer)

    def run(
        self, plugin: Plugin, hook: str, *subjects: object, also: Container[Code] = (), locked: bool = True
    ) -> Status:
        """Run and record a hook that answers with a status."""
        with self.running(plugin, hook, locked=locked):
            status = checked(getattr(plugin, hook)(self, *subjects), also)
        self._record(HookRecord(hook, plugin.name, status))
        return status

    def unless_kept(self, step: Callable[["ActiveCycle", Plugin, Nodes], T], plugin: Plugin, nodes: Nodes) -> T:
        """A static plugin's step gives what it gave for the last such pod and the same batch."""
        if not plugin.static_by or plugin in self.unreadable:
            return step(self, plugin, nodes)
        key = step, plugin, self.profile.weights.get(plugin.name), getattr(self.pod, plugin.static_by)
        result = self.cache.view.kept_for(nodes, key, step, self, plugin, nodes)
        if plugin in self.unreadable:  # A failure is reported each time.
            nodes._kept.clear()
        return result


def is_final(result: Status | PreFilterResult) -> bool:
    """Of `pre_filter`: a rejection that stands whatever pods leave."""
    return isinstance(result, Status) and result.is_rejected and result.code != Code.UNSCHEDULABLE


def trial_cycle(engine: Runtime, pod: Pod, profile: Profile | None = None) -> ActiveCycle:
    """It leaves no record. By default it runs all that the pod must pass, kube-scheduler's plugins included."""
    cycle = ActiveCycle(engine, pod, profile or engine.profile_for(pod).whole, discard)
    cycle.trial = True
    return cycle


def checked(result: object, also: Container[Code] = ()) -> Status:
    """A success, a rejection, or one of the other codes that this hook may give."""
    if result is None:
        return SUCCESS
    if not isinstance(result, Status):
        raise not_a_status(result)
    if result.code == Code.ERROR:
        raise AttemptError(result.message or "no reason was given")
    if result.code in (Code.SKIP, Code.WAIT) and result.code not in also:
        raise AttemptError(f"this hook cannot return Status.{result.code.name.lower()}")
    return result


class _HookCall(PluginCall, kw_only=True):
    """It also records a failure, and notes the nodes that the plugin's columns could not read."""

    cycle: ActiveCycle
    owner: Plugin
    failures: dict[str, str]
    outer: dict[str, str]

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if self.failures:
            self.failed = True
            self.cycle.unreadable.setdefault(self.owner, {}).update(self.failures)
            self.failures.clear()
        if self.outer:
            self.failures.update(self.outer)
        PluginCall.__exit__(self, kind, error, trace)

    def _failure(self, error: BaseException) -> AttemptError:
        failure = super()._failure(error)
        self.cycle.record(HookRecord(self.hook, self.plugin, Status.error(str(failure))))
        return failure
