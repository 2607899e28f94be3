"""The finding of values that a tool has cut short before it quoted them."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import takewhile
from operator import eq

SHORTEST = 4
LONG = 16  # a beginning of this length is no chance
_MOST_TO_FIND_ONE_BY_ONE = 100
_WORD_START = re.compile(r"(?<!\w)\S")
_ELLIPSIS = re.compile(r"""["'`]? ?[\[\]()]?(?:\.\.|…)""")  # of its three dots, one may have matched the value's


def has_ellipsis(text: str) -> bool:
    return "..." in text or "…" in text


def spans(text: str, values: Iterable[str], unmarked: int | None) -> Iterator[tuple[int, int]]:
    """A value's beginning before an ellipsis, its end after one, and any beginning of `unmarked` characters or more."""
    values, marked = [value for value in values if len(value) > SHORTEST], has_ellipsis(text)
    for start, end in _beginnings(text, values, SHORTEST if marked else unmarked or SHORTEST):
        ends_word = not text[end : end + 1].isalnum()
        if _ELLIPSIS.match(text, end) or (unmarked and end - start >= (unmarked if ends_word else LONG)):
            yield start, end
    if marked:
        backwards = text[::-1]
        for start, end in _beginnings(backwards, [value[::-1] for value in values], SHORTEST):
            if _ELLIPSIS.match(backwards, end):
                yield len(text) - end, len(text) - start


def _beginnings(text: str, values: list[str], shortest: int) -> Iterator[tuple[int, int]]:
    """From the start of each word, as much as begins a value."""
    heads = {value[:shortest] for value in values if len(value) > shortest}
    if len(heads) <= _MOST_TO_FIND_ONE_BY_ONE and not any(head in text for head in heads):
        return
    ordered, longest, done = sorted(values), max(map(len, values)), 0
    for word in _WORD_START.finditer(text):
        if (start := word.start()) < done or text[start : start + shortest] not in heads:
            continue
        size = 2 * LONG
        while (length := _shared(text[start : start + size], ordered)) == size and size < longest:
            size *= 2
        yield start, start + length
        if length >= LONG:  # or a long value that repeats itself would be compared again at each word
            done = start + length


def _shared(piece: str, ordered: list[str]) -> int:
    """The value that shares most of its beginning is next to it in sorted order."""
    at = bisect_left(ordered, piece)
    return max(sum(takewhile(bool, map(eq, piece, value))) for value in ordered[max(at - 1, 0) : at + 1])
