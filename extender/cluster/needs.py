"""Which parts of a cluster the enabled plugins read, and so which are cached."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from extender.errors import InputError
from extender.framework.plugin import Plugin
from extender.model.objects import Watch

NODES, PODS = Watch("Node"), Watch("Pod")


@dataclass(frozen=True)
class Needs:
    watches: Mapping[str, Watch] = field(default_factory=lambda: {"Node": NODES})
    reads_pods: bool = False
    pod_annotations: frozenset[str] = frozenset()

    @staticmethod
    def of(plugins: Iterable[Plugin]) -> "Needs":
        watches, reads_pods, annotations = {"Node": NODES}, False, set[str]()
        for plugin in plugins:
            reads_pods |= reads_placed_pods(plugin)
            annotations.update(plugin.pod_annotations)
            # These hooks must hear of deleted pods, or be shown victims of which only the UID is sent.
            if reads_pods or any(map(plugin.implements, ("permit", "review_victims"))):
                watches["Pod"] = PODS
            for wanted in plugin.watches:
                try:
                    watch = Watch(wanted) if isinstance(wanted, str) else wanted
                except InputError as error:
                    raise InputError(f"{plugin.name}.watches: {error}") from None
                watches[watch.kind] = _merged(watches.get(watch.kind, watch), watch)
        return Needs(watches, reads_pods, frozenset(annotations))


def reads_placed_pods(plugin: Plugin) -> bool:
    return plugin.reads_pods or bool(plugin.pod_annotations) or "Pod" in plugin.watches


def _merged(one: Watch, other: Watch) -> Watch:
    if one.group_version != other.group_version:
        raise InputError(f"plugins watch {one.kind} in both {one.group_version} and {other.group_version}")
    fields = tuple(sorted({*one.fields, *other.fields})) if one.fields and other.fields else ()
    return msgspec.structs.replace(one, fields=fields)
