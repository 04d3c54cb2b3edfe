"""A cycle together with what the engine remembers about it between hooks."""

from collections.abc import Container
from time import perf_counter
from types import TracebackType

from extender.cluster.cache import Cache
from extender.engine.clock import Clock
from extender.engine.guard import AttemptError, HookTimes, plugin_failure
from extender.engine.profile import Profile
from extender.framework.cycle import Cycle, CycleState
from extender.framework.plugin import Plugin
from extender.framework.records import HookRecord, Recorder, discard
from extender.framework.status import Code, PreFilterResult, Status, not_a_status
from extender.model.pod import Pod

SUCCESS = Status.success()


class ActiveCycle(Cycle):
    def __init__(
        self, pod: Pod, profile: Profile, cache: Cache, clock: Clock, record: Recorder, times: HookTimes | None
    ) -> None:
        super().__init__(pod, cache.view, CycleState(), record)
        self.profile = profile
        self.cache = cache
        self.clock = clock
        self._times = times
        self.pre_filtered: dict[Plugin, Status | PreFilterResult] = {}
        self.unreadable: dict[Plugin, dict[str, str]] = {}
        """The nodes for which a column that the plugin read has no value, and why."""

    @property
    def record(self) -> Recorder:
        return self._record

    @record.setter
    def record(self, recorder: Recorder) -> None:
        self._record = recorder

    def fork(self) -> "ActiveCycle":
        """A copy that can be changed freely and leaves no record."""
        other = ActiveCycle(self.pod, self.profile, self.cache, self.clock, discard, self._times)
        try:
            other.state = self.state.clone()
        except Exception as error:
            raise AttemptError(f"the cycle state cannot be copied; give the value a clone() method: {error}") from None
        other.pre_filtered = dict(self.pre_filtered)
        other.unreadable = {plugin: dict(causes) for plugin, causes in self.unreadable.items()}
        return other

    def running(self, plugin: Plugin, hook: str, *, locked: bool = True) -> "_HookRun":
        """Wrap a hook's call and the reading of its result: whatever goes wrong becomes an AttemptError."""
        if self._times is None:
            return _HookRun(self, plugin, hook, locked)
        return _TimedHookRun(self, plugin, hook, locked, self._times)

    def checking(self, plugin: Plugin, hook: str) -> "_HookRun":
        """The same for a later look at a hook's result, which is not another run of it."""
        return _HookRun(self, plugin, hook, True)

    def run(
        self, plugin: Plugin, hook: str, *subjects: object, also: Container[Code] = (), locked: bool = True
    ) -> Status:
        """Run and record a hook that answers with a status."""
        with self.running(plugin, hook, locked=locked):
            status = checked(getattr(plugin, hook)(self, *subjects), also)
        self._record(HookRecord(hook, plugin.name, status))
        return status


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


class _HookRun:
    __slots__ = ("_cycle", "_failures", "_hook", "_outer", "_plugin")

    def __init__(self, cycle: ActiveCycle, plugin: Plugin, hook: str, locked: bool) -> None:
        self._cycle, self._plugin, self._hook = cycle, plugin, hook
        # Without the lock, the columns' failures belong to some other cycle.
        self._failures = cycle.cache.view.columns.failures if locked else {}

    def __enter__(self) -> None:
        # A dry run starts hooks inside a hook, and each must answer only for the columns that it read itself.
        self._outer = dict(self._failures)
        self._failures.clear()

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._failures:
            self._cycle.unreadable.setdefault(self._plugin, {}).update(self._failures)
            self._failures.clear()
        self._failures.update(self._outer)
        if isinstance(error, Exception | SystemExit):
            failure = plugin_failure(self._plugin.name, self._hook, error)
            self._cycle.record(HookRecord(self._hook, self._plugin.name, Status.error(str(failure))))
            raise failure from None


class _TimedHookRun(_HookRun):
    __slots__ = ("_began", "_key", "_locked", "_outermost", "_times")

    def __init__(self, cycle: ActiveCycle, plugin: Plugin, hook: str, locked: bool, times: HookTimes) -> None:
        _HookRun.__init__(self, cycle, plugin, hook, locked)
        self._key, self._locked, self._times = (plugin.name, hook), locked, times

    def __enter__(self) -> None:
        _HookRun.__enter__(self)
        times = self._times
        self._outermost = self._locked and times.current is None
        if self._outermost:
            times.turns += 1
            times.current = self._key
        self._began = perf_counter()

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        seconds, times = perf_counter() - self._began, self._times
        if self._outermost:
            times.current = None
        if self._locked:
            times.add(self._key, seconds, error is not None)
        else:
            times.add_concurrent(self._key, seconds, error is not None)
        _HookRun.__exit__(self, kind, error, trace)
