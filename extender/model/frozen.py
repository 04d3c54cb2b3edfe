"""Immutable building blocks, and sharing of the equal ones among many pods."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any, NoReturn, Self, TypeVar, cast

import msgspec

V = TypeVar("V")
H = TypeVar("H", bound=Hashable)


class Value(msgspec.Struct, frozen=True):
    """An immutable record, which a copy of the cycle state may therefore share."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


class FrozenDict(dict[str, V]):
    """A read-only dict. Unlike a mapping proxy it is hashable, reads at full speed and encodes as JSON."""

    __slots__ = ()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("this mapping is read-only; copy it with dict(...)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


EMPTY: Mapping[str, Any] = FrozenDict()


@lru_cache(maxsize=32_768, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value


def shared(value: H) -> H:
    """One copy of a value that many objects repeat. `sys.intern` would never free strings on Python 3.12."""
    return cast(H, _first_seen(value))


def shared_labels(labels: Mapping[str, str] | None) -> Mapping[str, str]:
    return _labels(tuple(labels.items())) if labels else EMPTY


@lru_cache(maxsize=4096)
def _labels(items: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return FrozenDict({shared(key): shared(value) for key, value in items})
