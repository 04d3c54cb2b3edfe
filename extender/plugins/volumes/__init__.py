"""The four volume plugins."""

from extender.plugins.volumes.binding import VolumeBinding
from extender.plugins.volumes.limits import NodeVolumeLimits
from extender.plugins.volumes.restrictions import VolumeRestrictions
from extender.plugins.volumes.zone import VolumeZone

__all__ = ["NodeVolumeLimits", "VolumeBinding", "VolumeRestrictions", "VolumeZone"]
