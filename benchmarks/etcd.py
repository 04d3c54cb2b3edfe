"""Filling a control plane through etcd, which takes seconds where the API server would take many minutes."""

import base64
from collections.abc import Iterable
from itertools import islice

import msgspec
import urllib3

from benchmarks.clusters import Manifest, uid_of
from tests.support.controlplane import ControlPlane

_BATCH = 128  # etcd's limit on the operations in one transaction


def store(plane: ControlPlane, manifests: Iterable[Manifest]) -> None:
    """Nodes and pods only. The API server reads JSON from etcd as readily as its own encoding."""
    remaining = iter(manifests)
    with urllib3.PoolManager() as http:
        while batch := list(islice(remaining, _BATCH)):
            reply = http.request("POST", f"{plane.etcd_url}/v3/kv/txn", json={"success": list(map(_put, batch))})
            if reply.status != 200:
                raise RuntimeError(f"etcd: {reply.status} {reply.data[:300]!r}")


def _put(manifest: Manifest) -> Manifest:
    metadata = manifest["metadata"]
    folder = "minions" if manifest["kind"] == "Node" else f"pods/{metadata['namespace']}"
    stored = manifest | {
        "metadata": {"uid": uid_of(metadata["name"]), "creationTimestamp": "2025-01-01T00:00:00Z", **metadata}
    }
    key, value = f"/registry/{folder}/{metadata['name']}".encode(), msgspec.json.encode(stored)
    return {"requestPut": {"key": base64.b64encode(key).decode(), "value": base64.b64encode(value).decode()}}
