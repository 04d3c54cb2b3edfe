"""Reading YAML and JSON files the way Kubernetes does, whatever editor or shell saved them."""

import codecs
import math
import re
import sys
from pathlib import Path
from typing import Any

import msgspec
import yaml

from extender.errors import InputError
from extender.model import schema

STANDARD_INPUT = Path("-")

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_TRUE = ("y", "yes", "true", "on")
_FALSE = ("n", "no", "false", "off")
# The scalars that Go's YAML library does not read as strings. Dates and `1:30` are strings there.
_SCALARS = {
    "null": "~|null|Null|NULL|",
    "bool": "|".join(spelling for word in _TRUE + _FALSE for spelling in (word, word.title(), word.upper())),
    "int": r"[-+]?(?:0b[01][01_]*|0o?[0-7][0-7_]*|0x[0-9a-fA-F][0-9a-fA-F_]*|0|[1-9][0-9_]*)",
    "float": r"[-+]?(?:\.[0-9]+|[0-9][0-9_]*(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?",
    "merge": "<<",
}
_TEMPLATE = re.compile(r"^[^#\n'\"]*\{\{.*\}\}", re.MULTILINE)
_TAG = "tag:yaml.org,2002:"
_DEEPEST = 200
_MOST_REPEATED = 10_000_000
"""How many values the aliases of one file may stand for."""
_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_Base):  # type: ignore[misc]
    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML's own class-level table)
        None: [(_TAG + kind, re.compile(f"(?:{pattern})$")) for kind, pattern in _SCALARS.items()]
    }

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._flattened: set[yaml.MappingNode] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Make keys strings and refuse repeated ones. Only once, since merging `<<` repeats keys on purpose."""
        if node in self._flattened:
            return
        self._flattened.add(node)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                if key.value in seen:
                    problem = f"the key {key.value} appears twice; is a `---` missing between two objects?"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = _TAG + "str"
        super().flatten_mapping(node)

    def construct_document(self, node: yaml.Node) -> Any:
        self._flattened.clear()
        return super().construct_document(node)


def _integer(loader: _Loader, node: yaml.ScalarNode) -> int:
    digits = loader.construct_scalar(node).replace("_", "")
    return int(digits, 8 if re.match(r"[-+]?0[0-7]", digits) else 0)


def _float(loader: _Loader, node: yaml.ScalarNode) -> float | str:
    text: str = loader.construct_scalar(node)
    if not math.isfinite(number := float(text.replace("_", ""))):
        return text  # as in Go, where `1e999` is no number
    return int(number) if number.is_integer() else number  # as Go writes it in the JSON that Kubernetes then reads


_Loader.add_constructor(_TAG + "bool", lambda loader, node: loader.construct_scalar(node).lower() in _TRUE)
_Loader.add_constructor(_TAG + "int", _integer)
_Loader.add_constructor(_TAG + "float", _float)
_Loader.add_constructor(_TAG + "timestamp", _Loader.construct_yaml_str)
_Loader.add_constructor(_TAG + "set", _Loader.construct_yaml_map)
_Loader.add_constructor(_TAG + "omap", _Loader.construct_yaml_seq)
_Loader.add_constructor(_TAG + "pairs", _Loader.construct_yaml_seq)


def read_file(path: Path) -> bytes:
    """The file's content as UTF-8."""
    return to_utf8(read_bytes(path), source_name(path))


def read_bytes(path: Path) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == STANDARD_INPUT else path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def source_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def to_utf8(data: bytes, source: str) -> bytes:
    if data.isascii() and b"\0" not in data[:2]:
        return data
    unmarked = "utf-16-be" if data[:1] == b"\0" else "utf-16-le" if data[1:2] == b"\0" else "utf-8"
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), unmarked)
    try:
        return data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}, line {line}: not valid {encoding.upper()} text; save the file as UTF-8") from None


def parse_documents(data: bytes, source: str) -> list[Any]:
    """The values of the documents that are not empty."""
    values = [schema.decode(document, object, f"{source}:") for document in json_documents(data, source)]
    level = values
    for _ in range(_DEEPEST):  # JSON and aliases get past the check of YAML's own nesting.
        collections = (each for each in level if isinstance(each, dict | list))
        level = [inner for each in collections for inner in (each.values() if isinstance(each, dict) else each)]
    if any(isinstance(each, dict | list) for each in level):
        raise InputError(f"{source}: it is nested more than {_DEEPEST} levels deep")
    return values


def starts_as_json(data: bytes) -> bool:
    return re.match(rb"\s*[{\[]", data) is not None


def json_documents(data: bytes, source: str) -> list[msgspec.Raw]:
    """The documents that are not empty, as JSON. A JSON file is only split, so a huge one stays cheap."""
    if starts_as_json(data):
        try:
            return [msgspec.json.decode(data, type=msgspec.Raw)]
        except (msgspec.DecodeError, RecursionError):
            try:
                return msgspec.json.Decoder(msgspec.Raw).decode_lines(data)
            except (msgspec.DecodeError, RecursionError):
                pass  # YAML's flow style starts alike, and its errors give the line.
    try:
        _refuse_excess(data)
        return [msgspec.Raw(msgspec.json.encode(each)) for each in yaml.load_all(data, _Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, data.decode(), source) from None
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{source}: not valid YAML or JSON: {str(error).splitlines()[0]}") from None


def _refuse_excess(data: bytes) -> None:
    """libyaml's composer recurses in C, where running out of stack ends the process; aliases of aliases fill memory."""
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    repeated = 0
    for written, event in enumerate(yaml.parse(data, _Loader)):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, written + repeated))
            if len(opened) > _DEEPEST:
                raise ValueError(f"it is nested more than {_DEEPEST} levels deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = written + repeated - before
        elif isinstance(event, yaml.AliasEvent):
            repeated += sizes.get(event.anchor, 0)
            if repeated > _MOST_REPEATED:
                raise ValueError(f"its aliases stand for more than {_MOST_REPEATED:,} values")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, source: str) -> InputError:
    if template := _TEMPLATE.search(text):
        line = text.count("\n", 0, template.start()) + 1
        return InputError(
            f"{source}, line {line}: this is an unrendered template; render it first, as with `helm template`"
        )
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    content = "".join(text.split("\n")[line - 1 : line])
    hint = ""
    if re.match(r" *\t", content):
        hint = "; indent with spaces, not tabs"
    elif content.startswith("```"):
        hint = "; remove the Markdown fence around the text"
    elif "\N{NO-BREAK SPACE}" in text:
        hint = "; the file has no-break spaces, which YAML does not take for spaces"
    return InputError(f"{source}, line {line}: not valid YAML or JSON: {error.problem}{hint}")
