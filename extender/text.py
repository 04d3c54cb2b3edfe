"""Wording that the terminal and the pages share."""

import re


def visible(text: str, keep: str = "") -> str:
    """Control characters, those that reorder text among them, spelt out as escapes; all but those in `keep`."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in keep else repr(each)[1:-1] for each in text)


def encodable(text: str) -> str:
    """With each lone surrogate, which UTF-8 cannot hold, spelt out as an escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def natural_order(name: str) -> str:
    """A sort key that puts node-2 before node-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def some(names: list[str], most: int = 3) -> str:
    """The first few, and how many are left out."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def milliseconds(value: float) -> str:
    if value >= 1000:
        return f"{value / 1000:,.1f} s"
    return f"{value:.1f} ms" if value < 100 else f"{value:.0f} ms"


def number(value: float | None) -> str:
    """A score, to two decimals at most."""
    return "n/a" if value is None else f"{value:,.2f}".rstrip("0").removesuffix(".")
