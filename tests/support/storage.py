"""Manifests of the storage kinds."""

from extender import Watch

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
DRIVER = "disk.example.com"


def stored(kind, name, metadata=None, **fields):
    metadata = {"name": name, **(metadata or {})}
    return {"apiVersion": Watch(kind).group_version, "kind": kind, "metadata": metadata, **fields}


def storage_class(name, provisioner=DRIVER, default=False, **fields):
    marks = {"annotations": {"storageclass.kubernetes.io/is-default-class": str(default).lower()}}
    fields = {"volumeBindingMode": "WaitForFirstConsumer"} | fields
    return stored("StorageClass", name, marks, provisioner=provisioner, **fields)


LOCAL = storage_class("local", "kubernetes.io/no-provisioner")


def volume(name, host=None, size="10Gi", labels=None, **spec):
    spec = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}} | spec
    if host:
        term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [host]}]}
        spec |= {"local": {"path": "/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    return stored("PersistentVolume", name, {"labels": labels or {}}, spec=spec)


def claim(name, class_name="local", size="1Gi", mode="ReadWriteOnce", bound_to=None, **metadata):
    spec = {"storageClassName": class_name, "accessModes": [mode], "resources": {"requests": {"storage": size}}}
    if bound_to:
        spec["volumeName"], metadata["annotations"] = bound_to, {"pv.kubernetes.io/bind-completed": "yes"}
    return stored("PersistentVolumeClaim", name, {"namespace": "default", **metadata}, spec=spec)


def mounts(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
