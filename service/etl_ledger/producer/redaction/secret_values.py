"""Values that must not leave the job, and the finding of their copies in a text."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from etl_ledger.events import rows
from etl_ledger.events.model import REDACTED
from etl_ledger.producer.redaction import cut_values

# A shorter value is looked for only in messages, and only as a word of its own, or it would blot out half of every row.
SHORT = 4

_NO_VALUE = ("", "null", "none", "nan", "n/a")  # how a source says that it has none
_FEWEST_DIGITS = 6
_NUMBER = re.compile(r"\+?[\d(][\d ()./-]*")
_DIGIT_RUN = re.compile(rf"\d(?:[ ()./-]{{0,2}}\d){{{_FEWEST_DIGITS - 1},}}")
_NOT_DIGITS = re.compile(r"\D")
_NEEDS_NO_ESCAPE = re.compile(r"[A-Za-z0-9_.-]*")
_MOST_TO_FIND_ONE_BY_ONE = 100


def _lower(text: str) -> str:
    """Of the same length, so that a position in it is one in `text`."""
    return (
        text.lower() if text.isascii() else text.replace("İ", "i").lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}")
    )


def spellings(value: Any) -> Iterator[str]:
    """How a value may be written: as text, trimmed, line by line, or escaped for Python, JSON or a URL."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from spellings(item)
        return
    text = rows.plain_to_text(value)
    if not text or text == REDACTED:
        return
    yield text
    if isinstance(value, bytes):
        yield repr(value)[2:-1]
        text = value.decode(errors="surrogateescape")
        yield text
    elif not isinstance(value, str):
        yield from (str(value), re.sub(r"\.0+$", "", text))
    if not _NEEDS_NO_ESCAPE.fullmatch(text):
        yield from (text.strip(), repr(text)[1:-1], json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
        yield from (escape(text, safe="", errors="replace") for escape in (quote, quote_plus))
        yield from (line.strip() for line in text.splitlines() if len(line.strip()) >= SHORT)
        if text[10:11] == "T" and text[:4].isdigit():  # str() writes a time with a space
            yield text.replace("T", " ", 1)


class _Texts:
    """A set of texts to search for. With many of one length, it is quicker to look up each slice of the text."""

    def __init__(self) -> None:
        self.by_length: defaultdict[int, set[str]] = defaultdict(set)

    def spans(self, text: str, shortest: int) -> Iterator[tuple[int, int]]:
        for length, group in self.by_length.items():
            if not shortest <= length <= len(text):
                continue
            starts = range(len(text) - length + 1)
            if len(group) > min(_MOST_TO_FIND_ONE_BY_ONE, len(starts)):
                yield from ((at, at + length) for at in starts if text[at : at + length] in group)
                continue
            for wanted in group:
                at = text.find(wanted)
                while at >= 0:
                    yield at, at + length
                    at = text.find(wanted, at + length)


class SecretValues:
    """Copies are found in any letter case; those of a long number with any separators and leading zeros too.

    So is what is left of one that was cut short.
    """

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.texts: set[str] = set()
        self._lowered, self._numbers = _Texts(), _Texts()
        self.add(texts)

    def add(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text in self.texts or text.strip().lower() in _NO_VALUE:
                continue
            self.texts.add(text)
            self._lowered.by_length[len(text)].add(_lower(text))
            if len(digits := _digits(text)) >= _FEWEST_DIGITS:
                self._numbers.by_length[len(digits)].add(digits)
            elif len(digits) >= SHORT and text.isdigit():
                self._lowered.by_length[len(digits)].add(digits)

    def may_be_in(self, text: str) -> bool:
        """A cheap first test, since most texts hold no secret value."""
        if len(self.texts) > _MOST_TO_FIND_ONE_BY_ONE:
            return True
        lower = _lower(text)
        for group in self._lowered.by_length.values():
            for wanted in group:
                if wanted in lower:
                    return True
        return bool(self._numbers.by_length and _DIGIT_RUN.search(text))

    def found_in(self, text: str) -> set[str]:
        """The copies as `text` spells them."""
        return {text[start:end] for start, end in [*self._spans(text, 1, False), *self._cut(text, cut_values.LONG)]}

    def scrub_message(self, text: str, *, about_them: bool = False) -> str:
        """An error about a value may quote any beginning of it, with no sign of the cut."""
        whole = self._spans(text, 1, False) if self.may_be_in(text) else ()
        return _without(text, [*whole, *self._cut(text, cut_values.SHORTEST if about_them else cut_values.LONG)])

    def scrub(self, text: str, *, whole_words: bool = False) -> str:
        spans = list(self._spans(text, SHORT, whole_words)) if self.may_be_in(text) else []
        if cut_values.has_ellipsis(text):
            spans += self._cut(text, None)
        return _without(text, spans) if spans else text

    def _cut(self, text: str, unmarked: int | None) -> Iterator[tuple[int, int]]:
        values = (value for group in self._lowered.by_length.values() for value in group)
        return cut_values.spans(_lower(text), values, unmarked)

    def _spans(self, text: str, shortest: int, whole_words: bool) -> Iterator[tuple[int, int]]:
        for start, end in self._lowered.spans(_lower(text), shortest):
            if end - start < _FEWEST_DIGITS and _is_part_of_a_number(text, start, end):
                continue
            if (end - start >= SHORT and not whole_words) or not re.search(
                r"\w", text[start - 1 : start] + text[end : end + 1]
            ):
                yield start, end
        if self._numbers.by_length:
            for run in _DIGIT_RUN.finditer(text):
                if any(self._numbers.spans(_NOT_DIGITS.sub("", run[0]), 1)):
                    yield run.span()


def _without(text: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], REDACTED]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _is_part_of_a_number(text: str, start: int, end: int) -> bool:
    """A short number inside a longer one is taken for chance, unless the other digits are leading zeros."""
    before = text[max(start - 20, 0) : start].rstrip("0")[-1:]
    return text[start:end].isdigit() and (before.isdigit() or text[end : end + 1].isdigit())


def _digits(text: str) -> str:
    """What is left of it when it is held as an integer; nothing, if it is no number."""
    return _NOT_DIGITS.sub("", text).lstrip("0") if _NUMBER.fullmatch(text) else ""
