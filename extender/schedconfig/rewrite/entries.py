"""The changes that lead a scheduler configuration's extenders through kube-extender, made on plain values."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from extender.errors import InputError
from extender.schedconfig.extenders import (
    PROXY_PATH,
    ExtenderConfig,
    is_own_entry,
    is_rewritten,
    parse_extender,
    spelling,
    url_problem,
)
from extender.schedconfig.layout import dotted
from extender.schedconfig.reading import POLICY, extender_entries, extenders_key
from extender.schedconfig.scoring import scoring_settings
from extender.text import some
from extender.wire.protocol import VERBS

_SAMPLE = "percentageOfNodesToScore"
_SAMPLING_CHOICE = (
    "For the plugins that is a choice: 100 gives the best of all nodes, and less is faster in a large cluster."
)
_SAMPLING_RISK = " With another extender's filter it is needed: if that rejects a whole sample, the pod stays pending."
_OWN_WEIGHT = 2
_OWN_TIMEOUT = 30


@dataclass(frozen=True)
class Destination:
    """How kube-scheduler reaches kube-extender."""

    url: str
    tls: Mapping[str, str] = field(default_factory=dict)
    """A `tlsConfig` for each entry that leads there."""

    def __post_init__(self) -> None:
        if self.tls and not self.is_https:
            raise InputError(
                f"{self.url} does not start with https://, so kube-scheduler would ignore the TLS settings"
            )

    @property
    def is_https(self) -> bool:
        return urlsplit(self.url).scheme == "https"


def override_extenders_cfg_to_simulator(cfg: MutableMapping[str, Any], simulator_port: int) -> None:
    """Change `cfg` so that its extenders are called through the proxy on this port. After an error it is unchanged."""
    key = extenders_key(cfg)
    entries = extender_entries(cfg, key)
    entries[:] = redirected(entries, Destination(local_url(simulator_port)), lambda index: f"{key}[{index}]")


def local_url(port: int, scheme: str = "http") -> str:
    if type(port) is not int or not 0 < port < 65536:
        raise InputError(f"{port!r} is not a port from 1 to 65535")
    return f"{scheme}://127.0.0.1:{port}"


def parse_base_url(url: str) -> str:
    """Where kube-scheduler reaches kube-extender, with no slash at the end."""
    if problem := url_problem(url):
        raise InputError(problem)
    if "?" in url or "#" in url:
        raise InputError(f"{url!r} cannot have a query or a fragment, since a path is added to it")
    return _base_of(url)


def _base_of(url: str) -> str:
    return url.rstrip("/").removesuffix(PROXY_PATH.rstrip("/"))


def leads_to_plugins(config: ExtenderConfig, base_url: str) -> bool:
    """Also if the entry dates from before TLS was turned on or off: one port cannot serve both schemes."""
    parts = urlsplit(base_url)
    schemes = ("http", "https") if parts.port else (parts.scheme,)
    return any(is_own_entry(config, parts._replace(scheme=scheme).geturl()) for scheme in schemes)


def redirected(entries: list[Any], service: Destination, origin: Callable[[int], str]) -> list[dict[str, Any]]:
    """The entries as they should be. Those that change are copies."""
    configs = [parse_extender(entry, origin(index)) for index, entry in enumerate(entries)]
    earlier_urls = {_base_of(each.url_prefix) for each in configs if each.verbs and is_rewritten(each)}
    result = []
    for index, (entry, config) in enumerate(zip(entries, configs, strict=True)):
        if is_own_entry(config, service.url):
            result.append(_with_tls(entry, service.tls) if service.tls else entry)
        elif any(leads_to_plugins(config, url) for url in (service.url, *earlier_urls)):
            result.append(_moved(entry, service, "", {verb: verb for verb in config.verbs}))
        else:
            result.append(_through_proxy(entry, config, index, service, origin(index)))
    return result


def _through_proxy(
    entry: dict[str, Any], config: ExtenderConfig, index: int, service: Destination, origin: str
) -> dict[str, Any]:
    verbs = {verb: f"{verb}/{index}" for verb in config.verbs}
    if not is_rewritten(config):
        return _with_tls(_pointed(entry, service.url + PROXY_PATH, verbs), service.tls)
    if config.verbs != verbs:
        raise InputError(
            f"{origin}: already rewritten, but for another place in the list; "
            "make the change in the original config and rewrite that"
        )
    if _base_of(config.url_prefix) == service.url:
        return _with_tls(entry, service.tls) if service.tls else entry
    return _moved(entry, service, PROXY_PATH, verbs)


def _moved(entry: Mapping[str, Any], service: Destination, path: str, verbs: Mapping[str, str]) -> dict[str, Any]:
    """For an entry that led to kube-extender before, so that its TLS settings are those for reaching us."""
    pointed = _pointed(entry, service.url + path, verbs)
    return pointed if service.is_https and not service.tls else _with_tls(pointed, service.tls)


def _pointed(entry: Mapping[str, Any], url_prefix: str, verbs: Mapping[str, str]) -> dict[str, Any]:
    changes = {"urlPrefix": url_prefix, **{f"{verb}Verb": path for verb, path in verbs.items()}}
    return {**entry, **{spelling(entry, name): value for name, value in changes.items()}}


def _with_tls(entry: Mapping[str, Any], tls: Mapping[str, str]) -> dict[str, Any]:
    """Without `enableHTTPS`: all that it does is to turn verification off when there is no CA."""
    kept = {key: value for key, value in entry.items() if key.lower() not in ("enablehttps", "tlsconfig")}
    return kept | {spelling(entry, "tlsConfig"): dict(tls)} if tls else kept


def with_plugins(
    values: Mapping[str, Any], kind: str, service: Destination, decide: bool = False
) -> tuple[dict[str, Any], list[str]]:
    """The config with an entry for our own verbs and without node sampling, and what to tell the user."""
    key = extenders_key(values)
    entries = extender_entries(values, key)
    configs = [parse_extender(entry, key) for entry in entries]
    own = [is_own_entry(each, service.url) for each in configs]
    binder = next((index for index, each in enumerate(configs) if "bind" in each.verbs and not own[index]), None)
    result, notes = dict(values), []
    if not any(own):
        added = _own_entry(service.url, kind, binds=binder is None)
        result[key] = [*entries, _with_tls(_deciding(added, binder is None) if decide else added, service.tls)]
        notes.append(f"Added {key}[{len(entries)}] for the Python plugins.")
    elif decide:
        position = own.index(True)
        if own.count(True) > 1:
            raise InputError(f"{key} has several entries for the Python plugins, and --decide takes one; merge them")
        converted = _deciding(entries[position], binder is None)
        result[key] = [*entries[:position], converted, *entries[position + 1 :]]
        if converted != entries[position]:
            fields = ", ".join(name for name in converted if name.lower().endswith("verb"))
            notes.append(f"Converted {key}[{position}] for --decide: it has {fields}, and no prioritizeVerb or weight.")
    if decide:
        notes += _deciding_notes(values, configs, own.index(True) if any(own) else len(configs))
    if binder is not None:
        notes.append(
            f"{key}[{binder}] binds, and only one extender may, so the plugins' entry has no bindVerb: "
            "their reserve, unreserve, permit, pre_bind, bind and post_bind hooks will not run."
        )
    others_filter = any("filter" in each.verbs and not ours for each, ours in zip(configs, own, strict=True))
    why = _SAMPLING_CHOICE + _SAMPLING_RISK * others_filter
    if kind == POLICY:
        advice = f"A Policy cannot turn node sampling off: set {_SAMPLE}: 100 in the scheduler's configuration"
        return result, [*notes, f"{advice}. {why}"]
    if (unsampled := _without_sampling(result)) != result:
        notes.append(f"Turned node sampling off ({_SAMPLE}: 100). {why}")
    return unsampled, notes


def _own_entry(base_url: str, kind: str, *, binds: bool) -> dict[str, Any]:
    return {
        "urlPrefix": base_url,
        **{f"{verb}Verb": verb for verb in VERBS if binds or verb != "bind"},
        "weight": _OWN_WEIGHT,
        "nodeCacheCapable": True,
        "httpTimeout": _OWN_TIMEOUT * 10**9 if kind == POLICY else f"{_OWN_TIMEOUT}s",
    }


def _deciding(entry: Mapping[str, Any], binds: bool) -> dict[str, Any]:
    dropped = ("prioritizeverb", "weight", *(() if binds else ("bindverb",)))
    kept = {key: value for key, value in entry.items() if key.lower() not in dropped}
    keys = {spelling(entry, f"{verb}Verb"): verb for verb in ("filter", "preempt", *(("bind",) if binds else ()))}
    return kept | {key: verb for key, verb in keys.items() if not kept.get(key)}


def _deciding_notes(values: Mapping[str, Any], configs: Sequence[ExtenderConfig], own: int) -> Iterator[str]:
    key = extenders_key(values)
    yield "Run `serve` with --decide: this entry has no prioritizeVerb, so without it the plugins' scores do not count."
    if later := configs[own + 1 :]:
        risk = " A later filter that rejects the chosen node strands the pod." * any("filter" in e.verbs for e in later)
        yield (
            f"Warning: {key}[{own}] should be last, and cannot be moved, since the proxy knows the others by their "
            f"index.{risk} Move it to the end of the original config, or take it out, and rewrite that."
        )
    for index, config in enumerate(configs):
        if index != own and "prioritize" in config.verbs:
            yield f"Warning: the prioritize of {key}[{index}] is never asked, since the plugins leave only one node."
    if settings := [dotted(each.steps) for each in scoring_settings(values)]:
        yield (
            f"Warning: kube-scheduler's own scoring settings no longer count: {some(settings, 8)}. "
            "Give them to `serve --profile`, which reads this same format."
        )


def _without_sampling(values: Mapping[str, Any]) -> dict[str, Any]:
    heading = {key: values[key] for key in ("apiVersion", "kind") if key in values}
    result = {**heading, _SAMPLE: 100, **values} | {_SAMPLE: 100}  # In this order a new key lands below `kind`.
    if isinstance(profiles := values.get("profiles"), list):
        # A profile's own setting wins, even a 0, which means the default share.
        result["profiles"] = [
            each | {_SAMPLE: 100} if isinstance(each, dict) and each.get(_SAMPLE) is not None else each
            for each in profiles
        ]
    return result
