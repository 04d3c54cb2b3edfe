"""A config's extenders, each with its place."""

from typing import NamedTuple

from extender.analysis.doctor.findings import Place
from extender.errors import InputError
from extender.schedconfig.entry_schema import spelling
from extender.schedconfig.extenders import ExtenderConfig, parse_extender
from extender.schedconfig.reading import extenders_key


class Entry(NamedTuple):
    place: Place
    config: ExtenderConfig
    position: int

    def at(self, key: str) -> Place:
        """A Policy may spell a key in any letter case."""
        return self.place / spelling(self.place.value or {}, key)

    @property
    def may_be_ours(self) -> bool:
        """Whether its verbs are those of the Python plugins."""
        return bool(self.config.verbs) and all(verb == path.strip("/") for verb, path in self.config.verbs.items())


def read_entries(top: Place) -> tuple[list[Entry], list[tuple[Place, str]]]:
    """Those that can be read, and what is wrong with each of the others."""
    entries, problems = [], []
    for position, place in enumerate((top / extenders_key(top.value)).items()):
        try:
            entries.append(Entry(place, parse_extender(place.value or {}, ""), position))
        except InputError as error:
            problems.append((place, str(error)))
    return entries, problems
