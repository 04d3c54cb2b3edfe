"""Liveness, readiness and metrics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from flask import Flask, Response
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from extender.engine.guard import HookTimes
from extender.scheduler.leaderelection import LeaderElector
from extender.scheduler.queue import Part
from extender.server.api import error_response, json_response
from extender.service.metrics import BUCKETS, Traffic
from extender.service.process import Process
from extender.service.schedule import ScheduleProcess
from extender.service.serve import ServeProcess
from extender.webhook.inflight import InFlight

_PREFIX = "kube_extender"
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = (*map(str, BUCKETS), "+Inf")


def add_probe_routes(app: Flask, service: Process) -> None:
    @app.get("/healthz")
    def healthz() -> Response:
        hang = service.watchdog.hang
        return error_response(503, hang) if hang else json_response(service.health())

    @app.get("/readyz")
    def readyz() -> Response:
        reason = service.engine.unready()
        return error_response(503, reason) if reason else json_response({"status": "ok"})


def add_metrics_route(app: Flask, service: Process) -> None:
    registry = CollectorRegistry()
    registry.register(_ServiceCollector(service))
    ProcessCollector(_PREFIX, registry=registry)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), content_type=_TEXT_FORMAT)


class _ServiceCollector(Collector):
    """Nothing here may wait for the cache's lock: a hung cycle is when the metrics are wanted most."""

    def __init__(self, service: Process) -> None:
        self._service = service

    def collect(self) -> Iterable[Metric]:
        service, figures = self._service, self._service.census.read()
        yield from _calls(service.traffic)
        yield from _hooks(service.hook_times)
        yield _gauge("cycle_hung", "1 while the cycle is hung, and /healthz fails.", bool(service.watchdog.hang))
        yield _gauge("ready", "1 while decisions can be made, and /readyz passes.", not service.engine.unready())
        yield _gauges("cache_objects", "Objects in the cluster cache.", "kind", figures.objects)
        yield _gauge("cache_age_seconds", "Since the cache was last known to be current.", service.engine.backend.age())
        yield _gauge("waiting_pods", "Pods that a permit plugin is holding.", figures.waiting_pods)
        yield from _writing(service)
        if isinstance(service, ServeProcess):
            yield _gauge("calls_in_progress", "Calls that have no answer yet.", len(service.traffic.in_progress))
            yield from _inflight(service.webhook.inflight or InFlight())
        if isinstance(service, ScheduleProcess):
            yield from _scheduling(service.elector, figures.queue)


def _calls(traffic: Traffic) -> Iterator[Metric]:
    labels = ["extender", "verb"]
    calls = CounterMetricFamily(f"{_PREFIX}_calls", "Calls that were answered.", labels=[*labels, "outcome"])
    durations = HistogramMetricFamily(f"{_PREFIX}_call_duration_seconds", "Time to answer a call.", labels=labels)
    for key, totals in sorted(traffic.totals().items()):
        for outcome, count in totals.outcomes.items():
            calls.add_metric([*key, outcome], count)
        buckets: Sequence[tuple[str, float]] = list(zip(_BOUNDS, accumulate(totals.buckets), strict=True))
        durations.add_metric(key, buckets, totals.seconds)
    yield from (calls, durations)


def _hooks(times: HookTimes) -> Iterator[Metric]:
    labels = ["plugin", "hook"]
    durations = SummaryMetricFamily(f"{_PREFIX}_hook_duration_seconds", "Time in plugins' hooks.", labels=labels)
    failures = CounterMetricFamily(f"{_PREFIX}_hook_failures", "Runs of a hook that ended in an error.", labels=labels)
    for key, totals in sorted(times.totals.copy().items()):
        durations.add_metric(key, totals.runs, totals.seconds)
        failures.add_metric(key, totals.failures)
    yield from (durations, failures)


def _writing(service: Process) -> Iterator[Metric]:
    yield _counter("record_failures", "Calls that could not be put in the call log.", service.log.failures)
    if reflector := service.reflector:
        yield _counter("annotation_writes", "Times that results were put on a pod.", reflector.writes)
        yield _counter("annotation_failures", "Tries to put results on a pod that failed.", reflector.failures)


def _inflight(settling: InFlight) -> Iterator[Metric]:
    meaning = "Time that filter calls waited for the pod before theirs to land."
    yield SummaryMetricFamily(f"{_PREFIX}_settle_wait_seconds", meaning, settling.waits, settling.seconds_waited)
    yield _counter("settle_timeouts", "Settle waits that ran out.", settling.timeouts)


def _scheduling(elector: LeaderElector, depths: Mapping[str, int]) -> Iterator[Metric]:
    leading = elector.scheduler is not None
    yield _gauge("leading", "1 while this replica is the one that schedules.", leading)
    parts = {part.value: depths.get(part, 0) if leading else 0 for part in Part}
    yield _gauges("queue_pods", "Pods in the scheduling queue.", "part", parts)
    attempts = CounterMetricFamily(f"{_PREFIX}_attempts", "Attempts to schedule a pod.", labels=["outcome"])
    for outcome, count in elector.attempts.items():
        attempts.add_metric([outcome], count)
    yield attempts


def _counter(name: str, meaning: str, value: float) -> Metric:
    return CounterMetricFamily(f"{_PREFIX}_{name}", meaning, value)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"{_PREFIX}_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(f"{_PREFIX}_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
