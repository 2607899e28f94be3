"""PostgreSQL's text for arrays, ranges and composites, taken apart so that each part is read like any other value."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from etl_ledger.load.values.python_values import plain
from etl_ledger.load.values.source_format import InvalidValue

Fit = Callable[[Any], Any]

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_ELEMENT = re.compile(rf'{_QUOTED}|(?:[^{{}},"\\\s]|\\.)(?:[^{{}},"\\]|\\.)*+|(?P<stray>["\\])', re.DOTALL)
_BOUND = rf'({_QUOTED}|[^,"()\[\]]*+)'
_RANGE = re.compile(rf"([\[(])\s*+{_BOUND}\s*+,\s*+{_BOUND}\s*+([\])])")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_FIELD = re.compile(rf'((?:{_QUOTED}|[^,"\\)]|\\.)*+),', re.DOTALL)
_FIELD_PART = re.compile(rf"\\(.)|(?:{_QUOTED})++", re.DOTALL)
_ESCAPE_OR_QUOTES = re.compile(r'\\(.)|""', re.DOTALL)


def array_from_items(items: list[Any] | tuple[Any, ...], fit: Fit, *, of_tuples: bool) -> str:
    """With `of_tuples`, a tuple is an element and not another dimension."""
    inner = list if of_tuples else (list, tuple)
    parts = (
        array_from_items(item, fit, of_tuples=of_tuples) if isinstance(item, inner) else _quoted(fit(item)) or "NULL"
        for item in map(plain, items)
    )
    return "{" + ",".join(parts) + "}"


def array_from_text(text: str, fit: Fit) -> str:
    """The braces and commas stay as they are, for the server to judge."""

    def element(match: re.Match[str]) -> str:
        if match["stray"]:
            raise InvalidValue("is an array with a quote left open")
        given = match[0].strip()
        return given if given.upper() == "NULL" else _quoted(fit(_unquoted(given))) or "NULL"

    bounds, brace, rest = text.partition("{")
    if not brace:
        raise InvalidValue("is not an array: give a list, or text such as {1,2}")
    return bounds + brace + _ELEMENT.sub(element, rest)


def ranges_from_text(text: str, fit: Fit) -> str:
    """One range, or the several of a multirange."""

    def one(match: re.Match[str]) -> str:
        low, high = (_quoted(fit(_unquoted(bound.strip()))) for bound in match.group(2, 3))
        return f"{match[1]}{low},{high}{match[4]}"

    if _RANGE.sub("", text).lower().replace("empty", "").strip("{}, \t"):
        raise InvalidValue("is not a range, such as [1,5)")
    return _RANGE.sub(one, text)


def composite(value: Any, fits: Sequence[Fit]) -> str:
    given = _fields(value.strip()) if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or len(given) != len(fits):
        raise InvalidValue(f"is not a tuple of {len(fits)} fields, or their text in brackets")
    return "(" + ",".join(_quoted(fit(field)) for fit, field in zip(fits, given, strict=True)) + ")"


def _fields(text: str) -> list[str | None] | None:
    if not (text.startswith("(") and text.endswith(")")):
        return None
    found: list[str | None] = []
    text, place = text[1:-1] + ",", 0
    while field := _FIELD.match(text, place):
        # An empty field is NULL, and empty text is in quotes.
        found.append(_FIELD_PART.sub(_field_part, field[1]) if field[1] else None)
        place = field.end()
    return found if place == len(text) else None


def _field_part(match: re.Match[str]) -> str:
    return match[1] or _ESCAPE_OR_QUOTES.sub(lambda inner: inner[1] or '"', match[0][1:-1])


def _unquoted(text: str) -> str:
    return _ESCAPE.sub(r"\1", text[1:-1] if text.startswith('"') else text)


def _quoted(value: Any) -> str:
    if value is None:
        return ""
    text = rf"\x{value.hex()}" if isinstance(value, bytes) else str(value)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
