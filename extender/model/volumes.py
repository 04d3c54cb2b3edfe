"""The volumes of a pod that bear on where it can run."""

from collections.abc import Iterable

from extender.model import schema
from extender.model.frozen import Value


class Volume(Value, frozen=True, gc=False):
    """A claim or an inline disk. `source` is its field in the manifest, such as `ephemeral` or `iscsi`."""

    source: str
    name: str
    """The claim's name, or what identifies the disk: its ID, name, URI or IQN, or RBD's `pool/image`."""
    read_only: bool = False
    monitors: tuple[str, ...] = ()

    @property
    def is_claim(self) -> bool:
        return self.source in ("persistentVolumeClaim", "ephemeral")


def read_volumes(parts: Iterable[schema.Volume], pod_name: str) -> tuple[Volume, ...]:
    found = []
    for part in parts:
        if claim := part.persistent_volume_claim:
            found.append(Volume("persistentVolumeClaim", claim.claim_name, bool(claim.read_only)))
        elif part.ephemeral:
            found.append(Volume("ephemeral", f"{pod_name}-{part.name}"))
        elif disk := part.aws_elastic_block_store:
            found.append(Volume("awsElasticBlockStore", disk.volume_id, bool(disk.read_only)))
        elif disk := part.gce_persistent_disk:
            found.append(Volume("gcePersistentDisk", disk.pd_name, bool(disk.read_only)))
        elif disk := part.azure_disk:
            found.append(Volume("azureDisk", disk.disk_uri, bool(disk.read_only)))
        elif disk := part.cinder:
            found.append(Volume("cinder", disk.volume_id, bool(disk.read_only)))
        elif disk := part.iscsi:
            found.append(Volume("iscsi", disk.iqn, bool(disk.read_only)))
        elif disk := part.rbd:
            found.append(Volume("rbd", f"{disk.pool or 'rbd'}/{disk.image}", bool(disk.read_only), disk.monitors or ()))
    return tuple(found)
