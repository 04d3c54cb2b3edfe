"""The code blocks and tables of the manual's pages, for tests that hold the product to them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_VARYING = re.compile(r"(\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d([.,]\d+)?( ?(Z|UTC|[+-]\d\d:?\d\d))?|\b\d[\d.]* ?m?s\b")


class Block(NamedTuple):
    language: str
    text: str

    @property
    def file(self):
        """The name under which the reader is to save it, if its first line is a comment such as `# mine.py`."""
        found = re.match(r"# (\S+\.\w+)\n", self.text)
        return found and found[1]

    @property
    def commands(self):
        """Each `$ command` of a console block, with the output that is shown for it."""
        return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", self.text, re.M)


def blocks(page, language=None):
    """`page` is a path from the repository's root."""
    found = re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)
    return [Block(*each) for each in found if language in (None, each[0])]


def section(page, title):
    """The text under a heading, with its subsections."""
    prose = re.sub(r"^```.*?^```$", "", (ROOT / page).read_text(), flags=re.M | re.S)
    heading = re.search(rf"^(#+) {re.escape(title)}$", prose, re.M)
    return re.split(rf"^#{{1,{len(heading[1])}}} ", prose[heading.end() :], flags=re.M)[0]


def rows(text):
    """The cells of every table's rows, without the headings."""
    lines = re.findall(r"^\|(?!-)(.*)\|$(?!\n\|-)", text, re.M)
    return [[cell.strip() for cell in line.split("|")] for line in lines]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def shows(shown, printed):
    """Whether a page's output is what was printed, but for wrapping, times and durations. `...` stands for any text."""
    pattern = ".*".join(re.escape(_steady(part)) for part in shown.split("..."))
    return bool(re.fullmatch(pattern, _steady(printed)))


def _steady(text):
    return " ".join(_VARYING.sub("TIME", text).split())
