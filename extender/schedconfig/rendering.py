"""Writing new values in the style of the text around them."""

import json
import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import Any

from extender.documents import parse_documents
from extender.schedconfig.layout import LINE_BREAK, Span, line_end

_BARE = re.compile(r"[\w/][\w./:-]*(?<!:)", re.ASCII)
_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_TRAILING_LINES = re.compile(r"(?:\n[ \t]*)*\Z")


def as_json(value: object, **layout: Any) -> str:
    """JSON that is also YAML."""
    text = json.dumps(value, ensure_ascii=False, **layout)
    return _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def inline(value: object, *, in_brackets: bool = False) -> str:
    """YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(each, in_brackets=True)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(inline(each, in_brackets=True) for each in value) + "]"
    # Older parsers refuse a bare colon in brackets.
    bare = isinstance(value, str) and _BARE.fullmatch(value) and not (in_brackets and ":" in value)
    return str(value) if bare and parse_documents(str(value).encode(), "") == [value] else as_json(value)


def block_pair(key: str, value: object) -> list[str]:
    if isinstance(value, list) and value:
        return [f"{inline(key)}:", *(f"  {line}" for item in value for line in block_item(item))]
    if isinstance(value, dict) and value:
        return [f"{inline(key)}:", *(f"  {line}" for name, each in value.items() for line in block_pair(name, each))]
    return [f"{inline(key)}: {inline(value)}"]


def block_item(value: object) -> list[str]:
    if not (isinstance(value, Mapping) and value):
        return [f"- {inline(value)}"]
    first, *rest = (line for key, each in value.items() for line in block_pair(key, each))
    return [f"- {first}", *(f"  {line}" for line in rest)]


def copy_of(span: Span) -> str:
    """The span on one line and without aliases, to stand in for an alias whose anchor is about to go."""
    if span.target:
        return copy_of(span.target)
    if span.kind == "mapping":
        return "{" + ", ".join(f"{copy_of(key)}: {copy_of(value)}" for key, value in span.pairs()) + "}"
    if span.kind == "sequence":
        return "[" + ", ".join(map(copy_of, span.children)) + "]"
    return as_json(span.text) if span.style or re.search(r"[\n,:?\[\]{}]", span.text) else span.text or "null"


def restyled(text: str, span: Span, value: str, *, in_brackets: bool) -> str:
    """A string to replace the scalar at `span`, quoted as that is wherever the style can hold it."""
    if span.style in ("|", ">") and (block := _block_scalar(text, span, value)):
        return block
    if span.style == "'" and value.isprintable():
        return "'" + value.replace("'", "''") + "'"
    return as_json(value) if span.style else inline(value, in_brackets=in_brackets and ":" not in span.text)


def _block_scalar(text: str, span: Span, value: str) -> str:
    """Lines that stay the same keep their white space and line ends."""
    old, new = _TRAILING_LINES.sub("", span.text), _TRAILING_LINES.sub("", value)
    if not old.strip() or span.text[len(old) :] != value[len(new) :]:
        return ""
    if span.style == ">":  # Folding takes away one break between lines that are not indented.
        new = re.sub(r"^\S.*\n(?=\n*\S)", "\\g<0>\n", new, flags=re.MULTILINE)
    header_end = line_end(text, span.body)
    written = text[header_end : span.end]
    breaks, lines = LINE_BREAK.findall(written), LINE_BREAK.split(written)[1:]
    margin = _first_indent(lines) - _first_indent(old.split("\n"))
    wanted = new.split("\n")
    result = [breaks[0] + (" " * margin + line if line else "") for line in wanted]
    matcher = SequenceMatcher(None, [line[margin:] for line in lines], wanted, autojunk=False)
    for source, target, size in matcher.get_matching_blocks():
        for offset in range(size):
            result[target + offset] = breaks[source + offset] + lines[source + offset]
    return text[span.body : header_end] + "".join(result)


def _first_indent(lines: list[str]) -> int:
    return next(len(line) - len(line.lstrip(" ")) for line in lines if line.strip())
