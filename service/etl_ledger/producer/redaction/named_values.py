"""Find the values of named columns wherever they are: in a row, in a text, or in the objects that a job holds."""

import json
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache, partial
from types import FunctionType, ModuleType
from typing import Any

from etl_ledger.events import rows
from etl_ledger.events.model import REDACTED
from etl_ledger.events.rows import fold
from etl_ledger.producer.frames import held_values, is_frame
from etl_ledger.producer.redaction.secret_values import SecretValues, spellings

_PATH_SEPARATORS = re.compile(r"""[./:,\[\]()'"]|__""")
_MOST_SEGMENTS = 4
_MOST_OBJECTS = 200_000
_MOST_ATTRIBUTE_HOPS = 4
_HOLD_NO_COLUMNS = (int, float, Decimal, type, ModuleType, FunctionType, range, type(None))

_IN_QUOTES = r"""\\"[^"\n]{0,2000}\\"|"(?:\\.|[^"\\\n]){0,2000}+"|'(?:\\.|[^'\\\n]){0,2000}+'"""
_IN_BRACKETS = r"\[[^\]\n]{0,2000}+\]|\{[^}\n]{0,2000}+\}"
_CUT_SHORT = r"""["'][^"'\n]{1,2000}+$"""
_PLAIN = r"""[^\s,;&(){}\[\]<>"'=]"""
_HAS_DIGIT = rf"(?={_PLAIN}{{0,200}}?[\d@]){_PLAIN}+(?: \d+)*"
_WORDS = rf"(?!None\b|null\b){_PLAIN}+(?: {_PLAIN}++(?!=))*"
_PIECES = re.compile(rf"{_IN_QUOTES}|`[^`\n]{{1,2000}}`|(?<=[\[ ])-?\d[\d.]*(?=[,\]])")
# What a message quotes after these words is no row's value.
_NAMING = re.compile(
    r"""\b(?:relation|table|constraint|index|schema|file|pattern|format|columns?|field|type):? """
    rf"(?:{_IN_QUOTES}|{_IN_BRACKETS})"
)
# Python's, pandas's and Arrow's failed conversions, which name no column.
_UNCONVERTED = re.compile(
    r"(?:invalid literal for int\(\) with base \d+:|(?:convert|parse) string(?: to float)?:?|invalid value|time data)"
    rf" ({_IN_QUOTES})"
)
# pydantic's error names the field on a line of its own. It shortens a long row, and may leave half of a value.
_REFUSED = re.compile(
    r"^(?P<field>.*+)\n(?P<lead>(?>.*?\[type=\w+, input_value=))(?P<value>.*)(?=, input_type=)", re.MULTILINE
)
# What a join adds to a name that both sides have, in pandas, Polars and DuckDB.
_JOINED = re.compile(r"_(?:x|y|right|\d)$")
_ENTRY_NAME = re.compile(r"""["']\w{1,100}+["']:""")
_TYPE_NAME = re.compile(r"`(?:[iuf]\d{1,3}|str|bool|date|time|datetime.*|decimal.*|enum|cat|binary)`")


class NamedValues:
    """Names match in any letter case, with any separators, and as part of a path such as customer.ssn."""

    def __init__(self, columns: Iterable[Any]) -> None:
        self.columns = frozenset(map(fold, columns))
        self.is_named = lru_cache(maxsize=4096)(self._is_named)
        names = "|".join("[ _.-]?".join(map(re.escape, column)) for column in sorted(self.columns))
        name = rf"(?:(?<!\w)_?|__)(?:{names})"
        self._mentioned = re.compile(names, re.IGNORECASE)
        # After a bare name and a colon, words are more often a message than a value: "ssn: is missing".
        self._in_text = re.compile(
            rf"""(?P<lead>{name}(?:(?P<sure>\\*["'] ?(?::|=>) *| ?=>? ?)|: *| {{4,}})(?:\w{{1,20}}\(|b(?=["']))?)"""
            rf"(?P<value>{_IN_QUOTES}|{_IN_BRACKETS}|{_CUT_SHORT}|{_HAS_DIGIT}|(?(sure){_WORDS}|(?!)))"
            rf"|(?P<tag><(?:[\w.-]{{1,40}}:)?{name}(?: [^<>]{{0,200}}+)?(?<!/)>)"
            r"(?:<!\[CDATA\[(?P<data>[^\]]{1,2000}+)\]\]>|(?P<content>[^<]+))",
            re.IGNORECASE,
        )
        self._blamed = re.compile(
            rf"""\b(?:column|field|series):? ["'`]?(?:[\w.]{{0,200}}\.)?{name}\b""", re.IGNORECASE
        )

    def _is_named(self, path: str) -> bool:
        segments = [fold(segment) for segment in _PATH_SEPARATORS.split(_JOINED.sub("", path)) if segment.strip()]
        runs = (segments[at : at + size] for at in range(len(segments)) for size in range(1, _MOST_SEGMENTS + 1))
        return fold(path) in self.columns or any("".join(run) in self.columns for run in runs)

    def _names(self, path: str, name: Any) -> bool:
        return self.is_named(str(name)) or bool(path and self.is_named(f"{path}.{name}"))

    def _is_a_name(self, value: Any) -> bool:
        return isinstance(value, str) and len(value) < 200 and fold(value) in self.columns

    def mask(self, value: Any, found: SecretValues, path: str = "") -> Any:
        """A value that `rows.plain` has given, with each named value replaced, and added to `found`."""
        if isinstance(value, str):
            return self.mask_text(value, found)
        if isinstance(value, bytes):
            return self.mask_text(value.decode(errors="surrogateescape"), found).encode(errors="surrogateescape")
        if isinstance(value, list):
            if len(value) == 2 and self._is_a_name(value[0]):  # a name and its value
                return [value[0], _masked(value[1], found)]
            return [self.mask(item, found, path) for item in value]
        if not (isinstance(value, dict) and value):
            return value
        # An entry of a list of properties: {"name": "ssn", "value": …}.
        is_property = any(fold(name) in ("name", "key") and self._is_a_name(item) for name, item in value.items())
        # pandas's itertuples numbers a column whose name has a space or a dot, so a named one may be among those.
        numbered = [name for name in value if name[:1] == "_" and name[1:].isdigit()]
        unknown = set() if not numbered or self.columns <= set(map(fold, value)) else set(numbered)
        # csv.DictReader puts a ragged line's extra values under None, and any of them may be the secret.
        return {
            name: _masked(item, found)
            if name == "None" or name in unknown or (is_property and fold(name) == "value") or self._names(path, name)
            else self.mask(item, found, _within(path, name))
            for name, item in value.items()
        }

    def mask_text(self, text: str, found: SecretValues) -> str:
        """The same in JSON, XML, a query string or an object's text."""
        if text.lstrip()[:1] in ("{", "[", '"'):
            with suppress(ValueError, RecursionError):
                parsed = rows.plain(json.loads(text, parse_float=Decimal))
                masked = self.mask(parsed, found)
                return text if masked == parsed else rows.plain_to_json(masked)
        if "input_value=" in text:
            text = _REFUSED.sub(partial(self._mask_refused, found), text)
        return self._mask_mentions(text, found) if self._mentioned.search(text) else text

    def _mask_refused(self, found: SecretValues, match: re.Match[str]) -> str:
        value = match["value"]
        if self.is_named(match["field"][-200:]):
            found.add(spellings(value.strip("'\"")))
        elif value[:1] in "'\"" or "..." not in value:
            return match[0]
        return f"{match['field']}\n{match['lead']}{REDACTED}"

    def _mask_mentions(self, text: str, found: SecretValues) -> str:
        def replace(match: re.Match[str]) -> str:
            value = match["value"] or match["content"] or match["data"]
            if value == REDACTED:
                return match[0]
            quote = value[0] if value[0] in "'\"" else ""
            for piece in _PIECES.findall(_ENTRY_NAME.sub("", value)) if value[0] in "[{" else [value]:
                found.add(spellings(piece.strip("\\\"'")))
            return f"{match['lead'] or match['tag']}{quote}{REDACTED}{quote}"

        return self._in_text.sub(replace, text)

    def is_subject_of(self, error: Mapping[str, str | None]) -> bool:
        return self.is_named(error["field"] or "") or bool(self._mentioned.search(error["message"] or ""))

    def blamed_values(self, message: str) -> Iterator[str]:
        """What a line quotes while it blames a named column, as a failed cast in Polars does."""
        for line in filter(self._blamed.search, message.splitlines()):
            for piece in _PIECES.findall(_NAMING.sub("", line)):
                if not (_TYPE_NAME.fullmatch(piece) or self.is_named(text := piece.strip("\\\"'`"))):
                    yield text

    def unconverted_values(self, trace: str) -> Iterator[str]:
        """What a failed conversion quotes, where the code that failed mentions a named column."""
        if self._mentioned.search(trace):
            yield from (piece.strip("\\\"'") for piece in _UNCONVERTED.findall(trace))

    def search(self, root: Any) -> Iterator[Any]:
        """The named values among any objects, nearest first, so that a large list cannot use up the search."""
        waiting: deque[tuple[Any, str, int]] = deque([(root, "", 0)])
        seen: dict[int, Any] = {}  # it holds each object, or a new one might get the same id
        while waiting:
            value, path, hops = waiting.popleft()
            if id(value) in seen:
                continue
            seen[id(value)] = value
            with suppress(Exception):  # any object may be among a frame's variables
                if is_frame(value):
                    yield from held_values(value, partial(self._names, path))
                    continue
                if isinstance(name := getattr(value, "name", None), str) and self.is_named(name):
                    yield from value.to_list() if hasattr(value, "to_list") else ()
                items, is_object = _items(value)
                for name, item in items if hops + is_object <= _MOST_ATTRIBUTE_HOPS else ():
                    if isinstance(name, str) and self._names(path, name):
                        yield item
                    elif len(seen) + len(waiting) >= _MOST_OBJECTS:
                        if name is None:
                            break
                    elif not isinstance(item, (str, bytes, *_HOLD_NO_COLUMNS)):
                        waiting.append((item, _within(path, name), hops + is_object))


def _masked(value: Any, found: SecretValues) -> str | None:
    found.add(spellings(value))
    return None if value is None else REDACTED


def _within(path: str, name: Any) -> str:
    return f"{path}.{name}"[-200:] if isinstance(name, str) else path


def _items(value: Any) -> tuple[Iterable[tuple[Any, Any]], bool]:
    """What a value holds, by name where it has names; and whether those are an object's attributes."""
    if isinstance(value, Mapping):
        return list(value.items()), False
    if isinstance(value, Collection) or hasattr(type(value), "cursor_description"):
        is_column = hasattr(value, "dtype") and value.shape != () and not _has_text_labels(value)
        if not is_column and (columns := rows.columns_of(value)) is not None:
            return list(columns.items()), False
        holds_numbers = is_column and getattr(value.dtype, "kind", "O") not in "OV"
        return () if holds_numbers else ((None, item) for item in value), False
    slots = rows.slots_of(value)
    return [*getattr(value, "__dict__", {}).items(), *((name, getattr(value, name, None)) for name in slots)], True


def _has_text_labels(array: Any) -> bool:
    """A pandas Series that is one row."""
    return hasattr(array, "keys") and isinstance(next(iter(array.keys()), None), str)
