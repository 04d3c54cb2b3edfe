"""Making an engine from profiles, the built-in plugins and a cluster. Every way into the engine starts here."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from extender.cluster.cache import PODS, Cache, Needs
from extender.cluster.manifests import Manifest, read_manifests
from extender.cluster.memory import MemoryCluster
from extender.engine.clock import Clock, VirtualClock
from extender.engine.engine import Engine
from extender.engine.loading import Catalog
from extender.engine.profile import Profile, build_profile
from extender.errors import InputError
from extender.framework.plugin import Plugin
from extender.kube.client import ApiClient
from extender.kube.live import LiveCluster
from extender.plugins import DefaultPreemption
from extender.plugins.registry import BUILT_IN, DEFAULT_WEIGHTS, UNAVAILABLE
from extender.schedconfig.profiles import PluginEntry, ProfileConfig, profiles_or_default

__all__ = ["open_engine"]

PluginSpec: TypeAlias = str | type[Plugin] | Plugin
"""What `--plugin` takes, or a class, or an instance with its arguments set."""

BEHIND_KUBE_SCHEDULER = ("DefaultBinder",)
"""The base set of an extender: kube-scheduler has run its own plugins already."""

STANDALONE = tuple(plugin.name for plugin in DEFAULT_WEIGHTS)
"""The base set of `schedule` and `simulate`: kube-scheduler's own."""

_WEIGHTS = {plugin.name: weight for plugin, weight in DEFAULT_WEIGHTS.items()}


@contextmanager
def open_engine(
    *plugins: PluginSpec,
    profile: str | Path | None = None,
    cluster: str | Path | Iterable[str | Path] = (),
    kubeconfig: str | Path | None = None,
) -> Iterator[Engine]:
    """A started engine for a `Scheduler`, with the default plugins and these. The keywords mean what the flags do.

    Without `kubeconfig` the cluster is in memory, and time is virtual.
    """
    files = [Path(cluster)] if isinstance(cluster, str | Path) else [Path(each) for each in cluster]
    if kubeconfig and files:
        raise InputError("kubeconfig and cluster each give a cluster; choose one")
    profiles = build_profiles(profiles_or_default(profile), plugins, STANDALONE)
    if kubeconfig:
        engine = live_engine(profiles, ApiClient.from_kubeconfig(Path(kubeconfig)), watch_pods=True)
    else:
        engine = memory_engine(profiles, read_manifests(files), VirtualClock())
    engine.start()
    try:
        yield engine
    finally:
        engine.stop()


def extender_profiles(profile: Path | None, plugins: Sequence[PluginSpec]) -> list[Profile]:
    """What `serve` runs with these flags."""
    configs = profiles_or_default(profile)
    return build_profiles(configs, plugins or ([] if profile else ["PodTopologySpread"]), BEHIND_KUBE_SCHEDULER)


def build_profiles(
    configs: Sequence[ProfileConfig], plugins: Sequence[PluginSpec], base: Sequence[str]
) -> list[Profile]:
    catalog = Catalog(BUILT_IN, UNAVAILABLE)
    specs = [
        each if isinstance(each, str) else catalog.add(each if isinstance(each, type) else type(each)).name
        for each in plugins
    ]
    added = [PluginEntry(spec, f"--plugin {spec}", _WEIGHTS.get(spec, 0)) for spec in specs]
    inherited = [PluginEntry(name, "the base set", _WEIGHTS[name]) for name in base]
    ready = [each for each in plugins if isinstance(each, Plugin)]
    profiles = [build_profile(config, catalog, inherited, added, ready) for config in configs]
    if base == BEHIND_KUBE_SCHEDULER:
        _refuse_preemption(profiles)
    return profiles


def live_engine(
    profiles: Sequence[Profile], client: ApiClient, *, watch_pods: bool = False, max_age: float = math.inf
) -> Engine:
    """Pods are watched if a plugin needs that, or with `watch_pods`, as a Scheduler does."""
    return Engine(profiles, LiveCluster(_cache(profiles, watch_pods), client, max_age))


def memory_engine(profiles: Sequence[Profile], manifests: Iterable[Manifest], clock: Clock | None = None) -> Engine:
    cluster = MemoryCluster(_cache(profiles))
    cluster.load(manifests)
    return Engine(profiles, cluster, clock)


def _refuse_preemption(profiles: Sequence[Profile]) -> None:
    for plugin in (plugin for profile in profiles for plugin in profile.at["post_filter"]):
        if isinstance(plugin, DefaultPreemption):
            raise InputError(
                f"{plugin.name} cannot be used behind kube-scheduler: an extender cannot nominate a node, so nothing "
                "would hold the victims' room for the pod. Leave it enabled in kube-scheduler, or use "
                "`kube-extender schedule`"
            )


def _cache(profiles: Sequence[Profile], watch_pods: bool = False) -> Cache:
    needs = Needs.of(plugin for profile in profiles for plugin in profile.plugins)
    return Cache(replace(needs, watches={**needs.watches, "Pod": PODS}) if watch_pods else needs)
