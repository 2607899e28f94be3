"""What someone may mean by a key that they have typed, or copied from the console."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from etl_ledger.events.key_text import untyped_text
from etl_ledger.events.sanitize import clean_text
from etl_ledger.rules.visible_text import MARK, as_it_looks, from_visible, visible

_MOST_DOUBTFUL_COMMAS = 5
_MOST_WORDS = 8
_UNSEEN_IN_JSON = r"[^!-~]|\\[bfnrt]|\\u...."  # or any other character that is not ASCII


def readings(parts: Sequence[str]) -> list[list[str]]:
    """Each way to split it into columns, as name=value or a bare value. A value may hold a comma or an equals sign."""
    given = [clean_text(part) for part in parts]
    pieces = [piece.strip() for part in given for piece in part.split(",")]
    spaced = ["=".join(side.strip() for side in piece.split("=", 1)) for piece in pieces]
    found = [given, [part.strip() for part in given], pieces, spaced, *_as_shown(", ".join(given).strip())]
    found += [list(map(from_visible, one)) for one in found]
    # 42.0 may be how someone's spreadsheet shows the key 42.
    found += [["=".join(map(untyped_text, part.split("=", 1))) for part in one] for one in found]
    return [list(one) for one in dict.fromkeys(map(tuple, found))]


def _as_shown(text: str) -> Iterator[list[str]]:
    """In "name=Smith, John, line=1", only a comma that a name follows can end a column, and even that need not."""
    first, *rest = re.split(r", (?=[^,=]*=)", text)
    doubtful = rest if len(rest) <= _MOST_DOUBTFUL_COMMAS else []
    for ends in product([True, False], repeat=len(doubtful)):
        columns = [first]
        for piece, ended in zip(rest, ends or [True] * len(rest), strict=True):
            columns[-1:] = [columns[-1], piece] if ended else [f"{columns[-1]}, {piece}"]
        yield columns


class KeyPart:
    """Some of a key's columns, with or without their stray spaces; or its start, with "…" after it."""

    def __init__(self, parts: Sequence[str]) -> None:
        text = clean_text(", ".join(parts)).strip()
        self._start = from_visible(text[:-1]) if text.endswith("…") else None
        looks = (frozenset(filter(None, map(as_it_looks, one))) for one in readings(parts))
        self._readings = set(filter(None, looks))
        # For a database to narrow the keys by: a match's JSON has a spelling of each word, and fits the pattern.
        self.words = sorted(_words(text.removesuffix("…")), key=lambda word: len(word[0]))[-_MOST_WORDS:]
        self.pattern = None if text.endswith(("…", "=")) else _ends_a_value(_words(text.rpartition(",")[2]))

    def matches(self, key: Mapping[str, str | None]) -> bool:
        if self._start:
            return ", ".join(f"{name}={value or ''}" for name, value in key.items()).startswith(self._start)
        values = {as_it_looks(name): as_it_looks(value or "") for name, value in key.items()}
        columns = {*values.values(), *(f"{name}={value}" for name, value in values.items())}
        return any(reading <= columns for reading in self._readings)


def _words(text: str) -> list[list[str]]:
    return [_spellings(word) for word in re.findall(r"[^ ,=]+", MARK.sub(" ", visible(text)))]


def _ends_a_value(words: Sequence[Sequence[str]]) -> str | None:
    """A pattern for JSON in which these words, from a quote or a comma on, run to the end of a value."""
    if not 0 < len(words) <= _MOST_WORDS:
        return None
    in_order = f'(?:{_UNSEEN_IN_JSON}|[=":])*'.join(f"(?:{'|'.join(map(re.escape, word))})" for word in words)
    return f'[",](?:{_UNSEEN_IN_JSON}|=)*{in_order}(?:{_UNSEEN_IN_JSON})*"[,}}]'


def _spellings(word: str) -> list[str]:
    """The first release stored what is not ASCII as escapes."""
    forms = {word, untyped_text(word)}
    return sorted({json.dumps(form, ensure_ascii=escaped)[1:-1] for form in forms for escaped in (True, False)})
