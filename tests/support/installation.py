"""A kustomization, applied to a real API server whose audit log shows what its service account did."""

import itertools
import json
import subprocess
from contextlib import ExitStack

import yaml

from tests.support.controlplane import ControlPlane
from tests.support.kubelet import LocalPod
from tests.support.waiting import until


def audited_plane(folder):
    rules = [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules}
    (folder / "audit.json").write_text(json.dumps(policy))
    (folder / "audit.log").touch()
    return ControlPlane(folder, "--audit-policy-file=audit.json", "--audit-log-path=audit.log")


class Installation(ExitStack):
    def __init__(self, plane, folder, kustomization):
        super().__init__()
        self.plane, self.folder, self.kustomization = plane, folder, kustomization
        self._numbers = itertools.count()
        self._requests = []

    def apply(self):
        self._audit = self.enter_context((self.plane.folder / "audit.log").open("rb"))
        self._audit.seek(0, 2)
        self.objects = list(yaml.safe_load_all(self.kubectl("kustomize", self.kustomization)))
        # Pod Security only warns about a Deployment.
        self.kubectl("apply", "--kustomize", self.kustomization, "--warnings-as-errors")
        (self.deployment,) = (each for each in self.objects if each["kind"] == "Deployment")
        self.namespace = self.deployment["metadata"]["namespace"]
        self.callback(self.plane.api, "DELETE", f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases")
        self.callback(self.plane.api, "DELETE", f"/api/v1/namespaces/{self.namespace}/pods")

    def kubectl(self, *words):
        own = ["--kubeconfig", self.plane.kubeconfig, "--cache-dir", self.plane.folder / "kubectl"]
        command = [self.plane.programs / "kubectl", *own, *words]
        done = subprocess.run(command, env={"HOME": str(self.folder)}, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create_pod(self, **changes):
        """What the Deployment's controller would send, so that admission has its say."""
        template = self.deployment["spec"]["template"]
        name = f"{self.deployment['metadata']['name']}-{next(self._numbers)}"
        metadata = template["metadata"] | {"name": name, "namespace": self.namespace}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"] | changes}
        return self.plane.create(pod)[0]

    def start(self, ports=()):
        """Run as many replicas as the Deployment asks for, until their probes pass."""
        pods = [self.create_pod() for _ in range(self.deployment["spec"]["replicas"])]
        replicas = [
            self.enter_context(LocalPod(self.plane, self.folder / each["metadata"]["name"], each, ports))
            for each in pods
        ]
        for each in replicas:
            each.start(self.check_nothing_was_forbidden)
        return replicas

    def until(self, condition, what):
        """A missing permission ends the wait at once, and is named."""
        return until(lambda: self.check_nothing_was_forbidden() or condition(), what, 60)

    def check_nothing_was_forbidden(self):
        forbidden = {permission for permission, status in self._read_requests() if status == 403}
        assert not forbidden, f"the service account was forbidden to {sorted(forbidden)}"

    def unused_permissions(self):
        """Of those that the kustomization's own roles grant."""
        rules = [rule for each in self.objects if each["kind"].endswith("Role") for rule in each["rules"]]
        granted = {
            permission
            for rule in rules
            for permission in itertools.product(rule["verbs"], rule["apiGroups"], rule["resources"])
        }
        return granted - {permission for permission, _ in self._read_requests()}

    def _read_requests(self):
        while (line := self._audit.readline()).endswith(b"\n"):
            entry = json.loads(line)
            target = entry.get("objectRef", {"resource": entry["requestURI"]})
            resource = "/".join(filter(None, (target["resource"], target.get("subresource"))))
            permission = entry["verb"], target.get("apiGroup", ""), resource
            self._requests.append((permission, entry.get("responseStatus", {}).get("code")))
        self._audit.seek(-len(line), 1)
        return self._requests
