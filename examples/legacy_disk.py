"""A predicate from a hand-written extender, unchanged, and the line that makes it a plugin."""

from typing import Any

from extender.migration import from_predicate

DISK = "example.com/disk"


def has_disk(pod: dict[str, Any], node: dict[str, Any]) -> tuple[bool, list[str]]:
    """Keeps a pod with an `example.com/disk` annotation on nodes with that label."""
    wanted = pod["metadata"].get("annotations", {}).get(DISK)
    if wanted and node["metadata"].get("labels", {}).get(DISK) != wanted:
        return False, [f"node(s) had no {wanted} disk"]
    return True, []


HasDisk = from_predicate("HasDisk", has_disk, dicts=True, unresolvable=True)
