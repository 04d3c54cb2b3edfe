"""Making an engine from profiles, the built-in plugins and a cluster. Every engine is made here."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from extender.cluster.backend import Backend
from extender.cluster.cache import PODS, Cache, Needs
from extender.cluster.memory import MemoryCluster
from extender.engine.clock import Clock, VirtualClock
from extender.engine.engine import Engine
from extender.engine.preemption.budgets import BUDGETS
from extender.engine.profile import Profile, plugins_of
from extender.errors import InputError
from extender.framework.plugin import Plugin
from extender.loading.catalog import Catalog
from extender.loading.profiles import build_profile
from extender.manifests.files import Manifest, read_manifests
from extender.model.objects import Watch
from extender.plugins import DynamicResources, NodeResourcesFit, devices
from extender.plugins.registry import BUILT_IN, DEFAULT_WEIGHTS, UNAVAILABLE
from extender.plugins.volumes.base import VolumePlugin
from extender.schedconfig.kubescheduler import KubeScheduler
from extender.schedconfig.profiles import (
    DEFAULT_SCHEDULER,
    PluginEntry,
    PluginSet,
    ProfileConfig,
    parse_profiles,
    read_profiles,
)
from extender.schedconfig.schema import MULTI_POINT
from extender.wire.protocol import MOST_BINDS

if TYPE_CHECKING:  # Importing the HTTP client is a tenth of a small simulation.
    from extender.kube.client import ApiClient

__all__ = ["open_engine"]

log = logging.getLogger(__name__)

PluginSpec: TypeAlias = str | type[Plugin] | Plugin
"""What `--plugin` takes, or a class, or an instance with its arguments set."""

BEHIND_KUBE_SCHEDULER = ("DefaultBinder",)
"""The base set of an extender: kube-scheduler has run its own plugins already."""

STANDALONE = tuple(plugin.name for plugin in DEFAULT_WEIGHTS)
"""The base set of `schedule` and `simulate`: kube-scheduler's own."""

_BASE = "the base set"
_SCORE_POINTS = ("preScore", "score")
_WEIGHTS = {plugin.name: weight for plugin, weight in DEFAULT_WEIGHTS.items()}


@contextmanager
def open_engine(
    *plugins: PluginSpec,
    profile: str | Path | None = None,
    cluster: str | Path | Iterable[str | Path] = (),
    kubeconfig: str | Path | None = None,
    context: str | None = None,
) -> Iterator[Engine]:
    """A started engine for a `Scheduler`, with the default plugins and these. The keywords mean what the flags do.

    Without `kubeconfig` the cluster is in memory, and time is virtual.
    """
    from extender.kube.client import ApiClient

    files = [Path(cluster)] if isinstance(cluster, str | Path) else [Path(each) for each in cluster]
    if kubeconfig and files:
        raise InputError("kubeconfig and cluster each give a cluster; choose one")
    if context and not kubeconfig:
        raise InputError("context names a context of a kubeconfig, so it needs kubeconfig")
    source = ApiClient.from_kubeconfig(Path(kubeconfig), context) if kubeconfig else read_manifests(files)
    profiles = build_profiles(profile_configs(profile), plugins, STANDALONE)
    engine = make_engine(profiles, source, clock=None if kubeconfig else VirtualClock(), watch_pods=bool(kubeconfig))
    engine.start()
    try:
        yield engine
    finally:
        engine.stop()


def profile_configs(
    profile: Mapping[str, Any] | str | Path | None, unnamed: str = DEFAULT_SCHEDULER
) -> list[ProfileConfig]:
    """From one entry of `profiles`, or a whole file, or nothing."""
    if isinstance(profile, Mapping):
        return parse_profiles([profile], "profile")
    return read_profiles(Path(profile), unnamed) if profile else [ProfileConfig(unnamed)]


def extender_profiles(
    profile: Path | None,
    plugins: Sequence[PluginSpec],
    decide: bool = False,
    caller: KubeScheduler | None = None,
    proxied: Sequence[str] = (),
) -> list[Profile]:
    """What `serve` runs with these flags. `proxied` are the resources that are left to a proxied extender."""
    plugins = plugins or ([] if profile or decide else ["PodTopologySpread"])
    own = {config.scheduler_name: config for config in profile_configs(profile)}
    first = next(iter(own.values()))
    stocks = caller.profiles if caller else [ProfileConfig(name) for name in own]
    catalog, profiles = Catalog(BUILT_IN, UNAVAILABLE), list[Profile]()
    for theirs in stocks:
        name = theirs.scheduler_name
        if (config := own.get(name) if len(own) > 1 else first) is None:
            raise InputError(f"kube-scheduler has the profile {name}, but {profile} has only {', '.join(own)}")
        ignored = [*theirs.ignored_resources, *config.ignored_resources, *proxied]
        stock = _stock(replace(theirs, ignored_resources=ignored), warn=decide)
        config, base = replace(config, scheduler_name=name, ignored_resources=ignored), _base(BEHIND_KUBE_SCHEDULER)
        if decide:  # kube-scheduler scores nothing then. Its filters have run, so these only score.
            base += [PluginEntry(each, _BASE, weight, points=_SCORE_POINTS) for each, weight in stock.weights.items()]
            scoring = [each for each in theirs.plugin_config if each.name in stock.weights]
            config = replace(config, plugin_config=_merged(scoring, config.plugin_config))
        # One profile of ours serves all of kube-scheduler's names, and a plugin's reservations must hold across them.
        shared = (
            [each for each in profiles[0].plugins if each.name not in _WEIGHTS] if len(own) == 1 and profiles else []
        )
        profiles.append(replace(_build(config, plugins, base, catalog, shared), stock=stock))
    leave_allocating(profiles)
    return profiles


def stock_profile(profile: Path | None, ignored: Sequence[str] = ()) -> Profile:
    """Our port of kube-scheduler's default plugins."""
    ignored = [*profile_configs(profile)[0].ignored_resources, *ignored]
    return _stock(ProfileConfig(ignored_resources=ignored), warn=False)


def _stock(config: ProfileConfig, warn: bool) -> Profile:
    """A profile of kube-scheduler's, without the plugins that only it has."""

    def ported(entries: Sequence[PluginEntry]) -> list[PluginEntry]:
        return [each for each in entries if each.name in _WEIGHTS or each.name == "*"]

    for point in (MULTI_POINT, "score") if warn else ():
        for entry in config.points.get(point, PluginSet()).enabled:
            if entry.name not in _WEIGHTS:
                log.warning("%s: %s is not ported, so with --decide it scores nothing", entry.origin, entry.name)
    points = {point: PluginSet(ported(each.enabled), ported(each.disabled)) for point, each in config.points.items()}
    config = replace(config, points=points, plugin_config=ported(config.plugin_config))
    (stock,) = lenient(leave_allocating(build_profiles([config], (), STANDALONE)))
    for plugin in stock.plugins:
        if isinstance(plugin, DynamicResources):
            plugin.lenient = plugin.ignores_unported = True
    return stock


def leave_allocating(profiles: Sequence[Profile]) -> Sequence[Profile]:
    """Have the plugins count devices as kube-scheduler will allocate them, and write nothing."""
    for profile in profiles:
        for plugin in profile.plugins:
            if isinstance(plugin, DynamicResources):
                plugin.allocates = False
            elif isinstance(plugin, NodeResourcesFit) and plugin in profile.at["filter"]:
                plugin.counts_devices = True
    return profiles


def _merged(beneath: Sequence[PluginEntry], above: Sequence[PluginEntry]) -> list[PluginEntry]:
    """Two lists of plugins' arguments, of which the later wins, argument by argument."""
    over = {each.name: each.args for each in above}
    merged = [replace(each, args={**each.args, **over.get(each.name, {})}) for each in beneath]
    return merged + [each for each in above if all(each.name != other.name for other in beneath)]


def lenient(profiles: Sequence[Profile], *, ignore_unported: bool = False) -> Sequence[Profile]:
    """Have the plugins for volumes and devices pass the pods that they cannot check for want of a kind."""
    for plugin in (plugin for profile in profiles for plugin in profile.plugins):
        if isinstance(plugin, VolumePlugin | DynamicResources):
            plugin.lenient = True
        if isinstance(plugin, DynamicResources):
            plugin.ignores_unported = ignore_unported
    return profiles


def stock_watches(profiles: Sequence[Profile]) -> list[Watch]:
    """What the default plugins read, unless these profiles mean something else by a kind's name."""
    own = Needs.of(plugins_of(profiles)).watches
    stock = needs_of([stock_profile(None)]).watches
    return [each for kind, each in stock.items() if own.get(kind, each).group_version == each.group_version]


def build_profiles(
    configs: Sequence[ProfileConfig], plugins: Sequence[PluginSpec], base: Sequence[str]
) -> list[Profile]:
    catalog = Catalog(BUILT_IN, UNAVAILABLE)
    return [_build(config, plugins, _base(base), catalog) for config in configs]


def _base(names: Sequence[str]) -> list[PluginEntry]:
    return [PluginEntry(name, _BASE, _WEIGHTS[name]) for name in names]


def _build(
    config: ProfileConfig,
    plugins: Sequence[PluginSpec],
    base: Sequence[PluginEntry],
    catalog: Catalog,
    shared: Sequence[Plugin] = (),
) -> Profile:
    specs = [
        each if isinstance(each, str) else catalog.add(each if isinstance(each, type) else type(each)).name
        for each in plugins
    ]
    added = [PluginEntry(spec, f"--plugin {spec}", _WEIGHTS.get(spec, 0)) for spec in specs]
    if config.ignored_resources:  # In place of the plugin's own, as in kube-scheduler.
        ignoring = PluginEntry(NodeResourcesFit.name, "extenders", args={"ignoredResources": config.ignored_resources})
        config = replace(config, plugin_config=_merged(config.plugin_config, [ignoring]))
    return build_profile(config, catalog, base, added, [each for each in plugins if isinstance(each, Plugin)], shared)


def make_engine(
    profiles: Sequence[Profile],
    source: "ApiClient | Iterable[Manifest] | type[MemoryCluster]",
    *,
    clock: Clock | None = None,
    watch_pods: bool = False,
    optional: Sequence[Watch] = (),
    max_age: float = math.inf,
    can_activate: bool = True,
    strict: bool = False,
) -> Engine:
    """On a live cluster, manifests, or an empty cluster of a class. It watches what plugins read and keywords add."""
    needs, behind = needs_of(profiles), any(profile.stock for profile in profiles)
    needs = needs.plus([PODS] * watch_pods, optional=False).plus(optional, optional=True)
    backend: Backend
    if isinstance(source, type):
        backend = source(Cache(needs))
    elif isinstance(source, Iterable):
        (backend := MemoryCluster(Cache(needs))).load(source)
    else:
        from extender.kube.live import LiveCluster

        backend = LiveCluster(Cache(needs), source, max_age)
    waiting = MOST_BINDS if behind else math.inf
    return Engine(profiles, backend, clock, strict=strict, can_activate=can_activate, most_waiting_pods=waiting)


def needs_of(profiles: Sequence[Profile]) -> Needs:
    """What the plugins read, and what preemption does on their behalf."""
    needs = Needs.of(plugins := plugins_of(profiles))
    if any(isinstance(each, NodeResourcesFit) and each.counts_devices for each in plugins):
        needs = needs.plus(devices.WATCHES, optional=True)
    if any(profile.preempts for profile in profiles):
        needs = needs.plus([PODS], optional=False).plus([BUDGETS], optional=True)
    if any(profile.preempts and profile.stock for profile in profiles):
        needs = needs.plus(stock_watches(profiles), optional=True)
    return needs
