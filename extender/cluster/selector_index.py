"""Finding, among many selectors, those that match some labels."""

from collections.abc import Hashable, Mapping
from typing import TypeAlias

from extender.model.selectors import Selector

_Shelf: TypeAlias = tuple[str, str] | None
"""A label and its value; None holds the selectors that require no particular value."""


class SelectorIndex:
    """Each selector is filed under one label that it requires, the one that has the fewest others under it."""

    def __init__(self) -> None:
        self._shelves: dict[_Shelf, dict[Hashable, Selector]] = {}
        self._places: dict[Hashable, list[_Shelf]] = {}

    def add(self, key: Hashable, selector: Selector) -> None:
        options: list[list[_Shelf]] = [
            [(each.key, value) for value in set(each.values)] for each in selector.requirements if each.operator == "In"
        ]
        places = self._places[key] = min(options, key=self._crowd) if options else [None]
        for place in places:
            self._shelves.setdefault(place, {})[key] = selector

    def remove(self, key: Hashable) -> None:
        for place in self._places.pop(key):
            del self._shelves[place][key]
            if not self._shelves[place]:
                del self._shelves[place]

    def keys(self, labels: Mapping[str, str] | None) -> list[Hashable]:
        """Those whose selector matches the labels, or all of them for None."""
        if labels is None:
            return list(self._places)
        return [
            key
            for place in (None, *labels.items())
            if place in self._shelves
            for key, selector in self._shelves[place].items()
            if selector.matches(labels)
        ]

    def _crowd(self, places: list[_Shelf]) -> int:
        return sum(len(self._shelves.get(place, ())) for place in places)
