"""PostgreSQL's text for arrays and ranges, taken apart so that their elements are read like any other value."""

import re
from collections.abc import Callable
from typing import Any

from etl_ledger.load.values.reading import Unfit, plain

Fit = Callable[[Any], Any]

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_ELEMENT = re.compile(rf'{_QUOTED}|(?:[^{{}},"\\\s]|\\.)(?:[^{{}},"\\]|\\.)*+|(?P<stray>["\\])', re.DOTALL)
_BOUND = rf'({_QUOTED}|[^,"()\[\]]*+)'
_RANGE = re.compile(rf"([\[(])\s*+{_BOUND}\s*+,\s*+{_BOUND}\s*+([\])])")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def array_from_items(items: list[Any] | tuple[Any, ...], fit: Fit) -> str:
    parts = (
        array_from_items(item, fit) if isinstance(item, list | tuple) else _quoted(fit(item)) or "NULL"
        for item in map(plain, items)
    )
    return "{" + ",".join(parts) + "}"


def array_from_text(text: str, fit: Fit) -> str:
    """The braces and commas stay as they are, for the server to judge."""

    def element(match: re.Match[str]) -> str:
        if match["stray"]:
            raise Unfit("is an array with a quote left open")
        given = match[0].strip()
        return given if given.upper() == "NULL" else _quoted(fit(_unquoted(given))) or "NULL"

    bounds, brace, rest = text.partition("{")
    if not brace:
        raise Unfit("is not an array: give a list, or text such as {1,2}")
    return bounds + brace + _ELEMENT.sub(element, rest)


def ranges_from_text(text: str, fit: Fit) -> str:
    """One range, or the several of a multirange."""

    def one(match: re.Match[str]) -> str:
        low, high = (_quoted(fit(_unquoted(bound.strip()))) for bound in match.group(2, 3))
        return f"{match[1]}{low},{high}{match[4]}"

    if _RANGE.sub("", text).lower().replace("empty", "").strip("{}, \t"):
        raise Unfit("is not a range, such as [1,5)")
    return _RANGE.sub(one, text)


def _unquoted(text: str) -> str:
    return _ESCAPE.sub(r"\1", text[1:-1] if text.startswith('"') else text)


def _quoted(value: Any) -> str:
    if value is None:
        return ""
    text = rf"\x{value.hex()}" if isinstance(value, bytes) else str(value)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
