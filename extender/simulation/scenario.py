"""What a simulation is asked, and reading its input."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from extender.assembly import needs_of
from extender.engine.profile import Profile
from extender.manifests.admission import Admission
from extender.manifests.files import Manifest
from extender.simulation.apiserver.initial_state import InitialState
from extender.simulation.apiserver.objects import KINDS, Objects, Snapshot

if TYPE_CHECKING:
    from extender.simulation.apiserver.dry_run import DryRun


class Scenario(NamedTuple):
    files: Sequence[Manifest]
    snapshot: Snapshot = Snapshot((), {})
    namespace: str = "default"
    drain: Sequence[str] = ()
    lose: Sequence[str] = ()
    added_nodes: Sequence[Manifest] = ()
    added_parts: Sequence[Manifest] = ()
    """Their CSINodes and ResourceSlices."""
    starting_get_ready: bool = True
    idle: frozenset[str] = frozenset()
    """CronJobs whose run is left out."""
    seed: int = 0
    first_of_equals: bool = False
    admission_plugins: Sequence[str] = ()
    dry_run: "DryRun | None" = None


def read_input(profiles: Sequence[Profile], scenario: Scenario) -> InitialState:
    watched = {each.kind for each in needs_of(profiles).watches.values()}
    objects = Objects(scenario.snapshot.manifests, scenario.files, watched, scenario.namespace)
    admission = Admission(strict=True, plugins=scenario.admission_plugins)
    admission.learn(each.manifest for kind in KINDS for each in objects.of_kind(kind) if kind != "Pod" or each.accepted)
    return InitialState(objects, admission, scenario.dry_run)
