"""Finding one pod in the cluster's history, without loading a state."""

import msgspec

from extender.recording.calllog.reader import CallReader
from extender.recording.calllog.versions import CURRENT, Version, VersionReader


def last_version(log: CallReader, namespace: str, name: str) -> Version | None:
    """Of any pod of this name, with its JSON unpacked. For one that is gone, it goes through a whole index."""
    return next(filter(None, (_last_in(each, namespace, name) for each in VersionReader.nearest(log))), None)


def last_pending(log: CallReader, namespace: str, name: str) -> tuple[Version, VersionReader] | None:
    """The last version without a node, and the history that has it."""
    for each in VersionReader.nearest(log):
        if version := _last_in(each, namespace, name, pending=True):
            return version, each
    return None


def _last_in(versions: VersionReader, namespace: str, name: str, *, pending: bool = False) -> Version | None:
    named = "kind = 'Pod' AND key > ?1 || '/' AND key < ?1 || '0' AND position < until" + " AND pending" * pending
    for period in (f"until = {CURRENT}", f"until < {CURRENT}") if versions.spans()[0] else ():
        query = (
            f"SELECT * FROM versions INDEXED BY versions_by_end WHERE {period} AND {named} ORDER BY until DESC LIMIT 1"
        )
        for version in map(Version._make, versions.rows(query, (f"{namespace}/{name}",))):
            return version._replace(object=versions.unpacked(version.object))
    return None


def node_of(log: CallReader, namespace: str, name: str, uid: str) -> str:
    """Empty unless the pod has a node and is still there. The log must have a history."""
    versions = VersionReader.nearest(log)[0]
    query = f"SELECT object FROM versions WHERE until = {CURRENT} AND kind = 'Pod' AND key = ? AND NOT pending"
    found = versions.rows(query, (f"{namespace}/{name}/{uid}",))
    return str(msgspec.json.decode(versions.unpacked(found[0][0]))["spec"]["nodeName"]) if found else ""
