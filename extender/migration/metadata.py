"""What old-style functions work out once for a pod, held in the cycle state."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from extender import CycleState

PREDICATES_STATE_KEY = "predicates"
PRIORITIES_STATE_KEY = "priorities"

Function = Callable[..., Any]


@dataclass
class StateData:
    key: ClassVar[str]
    reference: Any = None
    producer: Function | None = field(default=None, kw_only=True)
    """The metadata function that made it, if an adapter wrote it."""
    cloned: bool = field(default=False, init=False, compare=False)
    """It was made for another cycle state, and so perhaps with other pods on the nodes."""

    def clone(self) -> Self:
        """Copies the reference, not the metadata. In a dry run the adapters replace it rather than change it."""
        other = copy.copy(self)
        other.cloned = True
        return other


class PredicatesStateData(StateData):
    """Refers to predicate metadata."""

    key = PREDICATES_STATE_KEY


class PrioritiesStateData(StateData):
    """Refers to priority metadata."""

    key = PRIORITIES_STATE_KEY


def predicate_metadata(state: CycleState | None, producer: Function | None = None) -> Any:
    """What is under PREDICATES_STATE_KEY, or what the given metadata function made. None if there is nothing."""
    return _reference(state, PredicatesStateData, producer)


def priority_metadata(state: CycleState | None, producer: Function | None = None) -> Any:
    """What is under PRIORITIES_STATE_KEY, or what the given metadata function made. None if there is nothing."""
    return _reference(state, PrioritiesStateData, producer)


def stored(state: CycleState, kind: type[StateData], key: Hashable) -> StateData | None:
    data = state.read(key, None)
    if data is not None and not isinstance(data, kind):
        raise TypeError(f"the cycle state holds {data!r:.60} under {key!r}; wrap it in {kind.__name__}")
    return data


def publish(state: CycleState, data: StateData) -> None:
    """Each metadata function has a key of its own. The plain key stays with whoever wrote it first."""
    state.write((data.key, data.producer), data)
    first = stored(state, type(data), data.key)
    if first is None or first.producer == data.producer:
        state.write(data.key, data)


def _reference(state: CycleState | None, kind: type[StateData], producer: Function | None) -> Any:
    if state is None:
        return None
    data = stored(state, kind, kind.key if producer is None else (kind.key, producer))
    return None if data is None else data.reference
