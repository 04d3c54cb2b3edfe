"""The runs that one answer takes, on an input that is read once."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from msgspec.structs import replace

from extender import findings
from extender.engine.profile import Profile
from extender.errors import InputError
from extender.model.resources import Resources
from extender.scheduler import Recording
from extender.scheduler.extenders import Extenders
from extender.simulation import collector
from extender.simulation.report.result import SimulationResult
from extender.simulation.report.verdict import Answer, judge
from extender.simulation.scenario import Scenario, read_input
from extender.simulation.simulation import Simulation
from extender.text import some


class Run(NamedTuple):
    scenario: Scenario
    result: SimulationResult
    found: findings.Findings
    """Not yet reported, since another run may give the answer."""
    unmet: list[Resources]
    """The requests of the pods that stay pending."""


class Runs:
    """Plugins may keep state, so each run after the first gets new `profiles`."""

    def __init__(
        self,
        profiles: Iterator[Sequence[Profile]],
        scenario: Scenario,
        expect: Callable[[int], None] = lambda work: None,
        progress: Callable[[int, int], None] | None = None,
        extenders: Extenders | None = None,
    ) -> None:
        self._profiles, self._expect, self._progress, self._extenders = profiles, expect, progress, extenders
        self._unused: Sequence[Profile] = next(profiles)
        self._input = read_input(self._unused, scenario)

    def run(self, scenario: Scenario, recording: AbstractContextManager[Recording] | None = None) -> Run:
        collector.free_earlier_runs()
        try:
            with findings.collected() as found:
                profiles, self._unused = self._unused or next(self._profiles), ()
                simulation = Simulation(profiles, scenario, self._expect, self._input)
                with recording or nullcontext() as opened, collector.only_for_new_objects():
                    result = simulation.run(opened, self._progress, self._extenders)
        except InputError:
            findings.report_all(found)
            raise
        pending = (simulation.state.members.get(str(each)) for each in result.pending)
        return Run(scenario, result, found, [each.pod.requests for each in pending if each])

    def conclude(self, run: Run, allowed: Collection[str] = ()) -> SimulationResult:
        """Report its findings. If it fails or passes only because starting pods become Ready, that is a doubt."""
        if starting := self._starting_near(run.result):
            other = self.run(run.scenario._replace(starting_get_ready=False))
            fails, other_fails = (
                judge(each.result, each.found, allowed, False).answer is Answer.NO for each in (run, other)
            )
            if fails != other_fails:
                cause = f"still starting, and the answer is no {'once Ready' if fails else 'unless Ready soon'}"
                fix = "Try again once the cluster has come to rest."
                findings.doubt("starting-pods", f"Pod {some(starting, 1)}", cause, fix)
                run = other if fails else run
        findings.report_all(run.found)
        if not self._only_cron_jobs_collide(run):
            return run.result
        cause = "its run fits, but not at the same time as those of other CronJobs"
        fix = "If their schedules keep them apart, or one may wait, pass --allow cron-jobs-collide."
        for workload in dict.fromkeys(each.workload for each in run.result.pending):
            findings.doubt("cron-jobs-collide", workload, cause, fix)
        placed = [each for each in run.result.pods if each.node]
        return replace(run.result, pods=placed, summary=replace(run.result.summary, pending=0))

    def _only_cron_jobs_collide(self, run: Run) -> bool:
        """Whether the pods that stay pending fit once the CronJobs that did fit have ended."""
        found: findings.Findings = {}
        while waiting := {each.workload for each in run.result.pending}:
            cron_jobs = {each.workload for each in run.result.pods if each.workload.startswith("CronJob ")}
            if not waiting < cron_jobs:
                return False
            run = self.run(run.scenario._replace(idle=run.scenario.idle | (cron_jobs - waiting)))
            found |= run.found
        findings.report_all(found)  # Some show only once a pod is placed.
        return bool(run.scenario.idle)

    def _starting_near(self, result: SimulationResult) -> list[str]:
        """Readiness counts only for budgets, rollouts and StatefulSets, each of which keeps to its namespace."""
        namespaces = {each.namespace for each in result.removed} | {each.namespace for each in result.victims}
        namespaces.update(each.namespace for each in result.pods if each.workload.startswith("StatefulSet "))
        return [str(each.pod) for each in self._input.starting if result.blocked or each.pod.namespace in namespaces]
