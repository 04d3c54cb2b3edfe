"""The `profiles` of a KubeSchedulerConfiguration, which say what Python plugins run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from marshmallow import Schema, ValidationError, fields, pre_load, validate

from extender.documents import parse_documents, read_file
from extender.errors import InputError, field_errors, suggestion
from extender.schedconfig.schema import KIND, MULTI_POINT, POINTS


@dataclass(frozen=True)
class PluginEntry:
    """One mention of a plugin."""

    name: str
    origin: str
    """Where it stands, for messages."""
    weight: int = 0
    args: Mapping[str, Any] = field(default_factory=dict)
    folder: Path = Path()
    """What a plugin file's relative path starts from."""


@dataclass(frozen=True)
class PluginSet:
    enabled: Sequence[PluginEntry] = ()
    disabled: Sequence[PluginEntry] = ()


@dataclass(frozen=True)
class ProfileConfig:
    scheduler_name: str = "default-scheduler"
    points: Mapping[str, PluginSet] = field(default_factory=dict)
    plugin_config: Sequence[PluginEntry] = ()


class _Strict(Schema):
    @pre_load
    def _known_keys(self, data: Any, **_: object) -> Any:
        """Like Go, read null as absent. Unlike marshmallow, offer the nearest key for an unknown one."""
        if not isinstance(data, Mapping):
            return data
        for key in data:
            if key not in self.fields:
                raise ValidationError({key: [f"unknown field{suggestion(key, self.fields)}"]})
        return {key: value for key, value in data.items() if value is not None}


def _record(**declared: fields.Field[Any]) -> fields.Nested:
    return fields.Nested(_Strict.from_dict(declared), error_messages={"type": "expected a mapping"})


_NAME = fields.String(required=True, validate=validate.Length(min=1))
_ENTRIES = fields.List(_record(name=_NAME, weight=fields.Integer(strict=True, validate=validate.Range(0, 2**31 - 1))))
_PROFILE = _record(
    schedulerName=fields.String(),
    percentageOfNodesToScore=fields.Integer(strict=True),
    plugins=_record(**{point: _record(enabled=_ENTRIES, disabled=_ENTRIES) for point in (MULTI_POINT, *POINTS)}),
    pluginConfig=fields.List(_record(name=_NAME, args=fields.Dict())),
)
_FOR_KUBE_SCHEDULER = (
    *("apiVersion", "kind", "metadata", "clientConnection", "delayCacheUntilActive", "enableContentionProfiling"),
    *("enableProfiling", "extenders", "healthzBindAddress", "leaderElection", "metricsBindAddress", "parallelism"),
    *("percentageOfNodesToScore", "podInitialBackoffSeconds", "podMaxBackoffSeconds"),
)
_CONFIG = _Strict.from_dict({"profiles": fields.List(_PROFILE), **{key: fields.Raw() for key in _FOR_KUBE_SCHEDULER}})


def profiles_or_default(path: str | Path | None) -> list[ProfileConfig]:
    return read_profiles(Path(path)) if path else [ProfileConfig()]


def read_profiles(path: Path) -> list[ProfileConfig]:
    documents = [each for each in parse_documents(read_file(path), str(path)) if isinstance(each, dict)]
    configs = [each for each in documents if each.get("kind") == KIND or ("kind" not in each and "profiles" in each)]
    if len(configs) != 1:
        found = ", ".join(str(each.get("kind", "an object with no kind")) for each in documents) or "none"
        raise InputError(f"{path}: expected one {KIND}, found {found}")
    return parse_profiles(configs[0], str(path), path.parent)


def parse_profiles(config: Mapping[str, Any], source: str, folder: Path = Path()) -> list[ProfileConfig]:
    try:
        loaded = _CONFIG().load(config)
    except ValidationError as error:
        raise InputError(f"{source}: {field_errors(error.messages)}") from None
    profiles = [
        _profile(each, f"{source}: profiles[{index}]", folder)
        for index, each in enumerate(loaded.get("profiles") or [{}])
    ]
    names = [profile.scheduler_name for profile in profiles]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise InputError(f"{source}: profiles[{index}].schedulerName: {name} is the name of an earlier profile")
    return profiles


def _profile(loaded: Mapping[str, Any], origin: str, folder: Path) -> ProfileConfig:
    def entries(parent: Mapping[str, Any], key: str, path: str) -> list[PluginEntry]:
        listed = enumerate(parent.get(key, ()))
        return [PluginEntry(origin=f"{origin}{path}.{key}[{index}]", folder=folder, **each) for index, each in listed]

    points = {
        point: PluginSet(
            entries(lists, "enabled", f".plugins.{point}"), entries(lists, "disabled", f".plugins.{point}")
        )
        for point, lists in loaded.get("plugins", {}).items()
    }
    return ProfileConfig(
        loaded.get("schedulerName") or "default-scheduler", points, entries(loaded, "pluginConfig", "")
    )
