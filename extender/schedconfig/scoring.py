"""A config's settings for kube-scheduler's own scoring, which it skips when an extender leaves it one node."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from extender.schedconfig.layout import Steps
from extender.schedconfig.schema import MULTI_POINT

_SCORING_ARGUMENTS = {
    "ImageLocality": (),
    "InterPodAffinity": ("hardPodAffinityWeight", "ignorePreferredTermsOfExistingPods"),
    "NodeAffinity": ("addedAffinity",),
    "NodeResourcesBalancedAllocation": ("resources",),
    "NodeResourcesFit": ("scoringStrategy",),
    "PodTopologySpread": ("defaultingType",),
    "TaintToleration": (),
    "VolumeBinding": ("shape",),
}
"""Of every stock plugin that scores."""


class ScoringSetting(NamedTuple):
    steps: Steps
    plugin: str
    weight: int | None = None
    """What it makes of the plugin's weight, if that is all that it does: 0 turns its score off."""


def scoring_settings(values: Mapping[str, Any]) -> Iterator[ScoringSetting]:
    """Anything of the wrong shape is passed over."""
    for at, profile in _listed(values, (), "profiles"):
        for point in (MULTI_POINT, "preScore", "score"):
            for key in ("enabled", "disabled"):
                for steps, entry in _listed(profile, at, "plugins", point, key):
                    name, weight = str(entry.get("name")), entry.get("weight")
                    if point != MULTI_POINT or weight or name in (*_SCORING_ARGUMENTS, "*"):
                        left = (weight or 1) if key == "enabled" else 0
                        yield ScoringSetting(steps, name, None if name == "*" else left)
        for steps, entry in _listed(profile, at, "pluginConfig"):
            name = str(entry.get("name"))
            for key in _SCORING_ARGUMENTS.get(name, ()):
                if _affects_scores(key, _inside(entry, "args", key)):
                    yield ScoringSetting((*steps, "args", key), name)


def _affects_scores(key: str, value: object) -> bool:
    if key == "addedAffinity":
        return bool(_inside(value, "preferredDuringSchedulingIgnoredDuringExecution"))
    # Any list, even of hard constraints alone, takes the place of the system's soft ones.
    return value == "List" if key == "defaultingType" else value is not None


def _listed(value: object, at: Steps, *keys: str) -> list[tuple[Steps, Mapping[str, Any]]]:
    items = _inside(value, *keys)
    numbered = enumerate(items if isinstance(items, list) else ())
    return [((*at, *keys, index), item) for index, item in numbered if isinstance(item, Mapping)]


def _inside(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value
