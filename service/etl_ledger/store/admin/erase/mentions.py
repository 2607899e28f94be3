"""Finding an erased key in text by its digests, since the key itself is no longer known."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Annotated, Any, Self
from urllib.parse import quote

import msgspec
from msgspec import Meta, Struct

from etl_ledger.events.contributions import ATTRIBUTE, Contribution
from etl_ledger.store import keys

ERASED = "[erased]"

_WORD_START = re.compile(r"(?<![^\W_])\S")
_CACHED, _LONGEST_CACHED = 10_000, 100
_WINDOW_BYTES = 2**20
_WINDOW_OVERLAP = 1000  # for a column's name before its value
_LONGEST_AVRO_PREFIXED = 63  # a longer string's length takes two bytes, the last of which is no letter


def _digest(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).digest()


def _values_at(text: str, start: int, lengths: Sequence[int], known: Container[bytes]) -> list[tuple[int, bytes]]:
    """The length and digest of each known value that begins at `start` and ends a word."""
    ends = (start + n for n in lengths if start + n <= len(text) and not text[start + n : start + n + 1].isalnum())
    return [(end - start, digest) for end in ends if (digest := _digest(text[start:end])) in known]


def written_forms(value: str) -> set[str]:
    """As it is, inside a JSON string, and inside a URL."""
    value = value.strip()
    return {value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], quote(value, safe="")} - {""}


def _is_distinctive(value: str) -> bool:
    """C1042 in a message is that customer. 42 or 2026 may as well be a count or a year."""
    return len(value) >= (4 if re.search(r"[^\d.-]", value) and re.search(r"\d", value) else 6)


class Words(Struct):
    """What is kept of an erased key to recognise it in text: its columns' names, and digests of its values."""

    job: str | None
    columns: list[str]
    values: list[list[tuple[Annotated[int, Meta(gt=0)], bytes]]]  # the length and digest of each way to write each
    distinctive: bool

    @classmethod
    def of(cls, key: keys.Key, job: str | None) -> Self:
        key = keys.filled(key)
        values = [sorted((len(form), _digest(form)) for form in written_forms(value)) for value in key.values()]
        return cls(job, list(key), values, any(map(_is_distinctive, key.values())))


@dataclass(eq=False)
class Erasure:
    id: bytes
    erased_at: datetime
    words: Words
    runs: set[bytes] = field(default_factory=set)  # keys.run_digest of those that rejected the key


class Search:
    """A text mentions a key if it has each value as a whole word, and these are distinctive or come with their
    columns' names. In a text of a run that rejected the key, any one value is enough."""

    def __init__(self, erasures: Iterable[Erasure]) -> None:
        self.erasures = list(erasures)
        self._owners: defaultdict[bytes, set[Erasure]] = defaultdict(set)
        lengths = set()
        for erasure in self.erasures:
            for length, digest in (form for forms in erasure.words.values for form in forms):
                self._owners[digest].add(erasure)
                lengths.add(length)
        self._lengths = sorted(lengths)
        self._short = short = [length for length in self._lengths if length <= _LONGEST_CACHED]
        self._long, owners = self._lengths[len(short) :], self._owners
        # Each word costs a digest for each length, and traces and rows repeat themselves.
        self._short_values_at = lru_cache(_CACHED)(lambda text: _values_at(text, 0, short, owners))
        self._runs = {run for erasure in self.erasures for run in erasure.runs}
        self._times = sorted(erasure.erased_at for erasure in self.erasures)

    def erasures_after(self, moment: datetime) -> int:
        """How many of the erasures apply to what was sent then."""
        return len(self._times) - bisect_left(self._times, moment)

    def _hits(self, text: str, starts: Iterable[int] | None = None) -> Iterator[tuple[int, int, bytes]]:
        if not self._lengths:
            return
        width = self._short[-1] + 1 if self._short else 0
        for start in (match.start() for match in _WORD_START.finditer(text)) if starts is None else starts:
            for length, digest in self._short_values_at(text[start : start + width]):
                yield start, start + length, digest
            if self._long:
                yield from (
                    (start, start + n, digest) for n, digest in _values_at(text, start, self._long, self._owners)
                )

    def _candidates(self, digests: set[bytes]) -> set[Erasure]:
        return {erasure for digest in digests for erasure in self._owners[digest]}

    def scrubbed(self, value: Any, job: str | None, run_id: str | None, moment: datetime | None) -> Any:
        """Text, or a dict of text, of this job and run, without the keys that were erased since `moment`."""
        if isinstance(value, dict):
            counts = _counts_in(value)
            texts = (pair for pair in value.items() if pair[0] not in counts)
            pairs = ([self.scrubbed(text, job, run_id, moment) for text in pair] for pair in texts)
            return {name: self._named(name, text, job, moment) for name, text in pairs} | counts
        if not value:
            return value
        run = keys.run_digest(job or "", run_id)
        if (moment and not self.erasures_after(moment) and run not in self._runs) or not (
            hits := list(self._hits(value))
        ):
            return value
        digests = {digest for _, _, digest in hits}
        meant = {
            erasure
            for erasure in self._candidates(digests)
            if run in erasure.runs or (_covers(erasure, job, moment) and _is_mentioned(erasure.words, digests, value))
        }
        pieces, done = [], 0
        for start, end, digest in hits:
            if not meant.isdisjoint(self._owners[digest]):
                pieces += [value[done:start], ERASED] if start >= done else []
                done = max(done, end)
        return "".join([*pieces, value[done:]])

    def _named(self, name: str, text: str, job: str | None, moment: datetime | None) -> str:
        """An attribute may have the column's name, and then its value is the key however plain it is."""
        pair = f"{name}={text}"
        return text if self.scrubbed(pair, job, None, moment) == pair else ERASED

    def cost(self, data: bytes) -> int:
        """In steps of under a microsecond."""
        return len(data) * len(self._lengths)

    def is_in(self, parts: Sequence[bytes], moment: datetime | None) -> bool:
        """Whether a message that could not be parsed mentions a key. Its job is known only by its name in it."""
        digests: set[bytes] = set()
        for text in self._windows(parts):
            digests |= {digest for _, _, digest in self._hits(text)} | self._as_avro_strings(text)

        @cache
        def has_column(name: str) -> bool:
            as_avro = re.escape(chr(min(len(name.encode()), _LONGEST_AVRO_PREFIXED) * 2) + name)
            pattern = re.compile(f"{_as_name(name)}|{as_avro}", re.IGNORECASE)
            return any(map(pattern.search, self._windows(parts)))

        @cache
        def values_of(name: str) -> set[bytes]:
            members = self._members(parts, name)
            return digests if members is None else members

        def mentions(words: Words) -> bool:
            if words.distinctive and len(words.columns) == 1:
                return True
            pairs = zip(words.columns, words.values, strict=False)
            return (words.distinctive or all(map(has_column, words.columns))) and all(
                any(digest in values_of(name) for _, digest in forms) for name, forms in pairs
            )

        return any(
            _covers(erasure, None, moment)
            and _has_every_value(words := erasure.words, digests)
            and any((words.job or "").encode() in data for data in parts)
            and mentions(words)
            for erasure in self._candidates(digests)
        )

    def _windows(self, parts: Sequence[bytes]) -> Iterator[str]:
        overlap = 4 * max(self._lengths, default=0) + _WINDOW_OVERLAP
        for data in parts:
            for start in range(0, len(data), _WINDOW_BYTES):
                yield data[start : start + _WINDOW_BYTES + overlap].decode(errors="surrogateescape")

    def _members(self, parts: Sequence[bytes], name: str) -> set[bytes] | None:
        """The erased values that JSON gives this column. None if it gives it no value, or a list or an object."""
        member = re.compile(rf'"{re.escape(name)}\\*"\s*:\s*(?:\\*"\s*)?', re.IGNORECASE)
        found: set[bytes] | None = None
        for text in self._windows(parts):
            for start in (match.end() for match in member.finditer(text)):
                if text.startswith(("[", "{"), start):
                    return None
                if not text.startswith(("null", '"', '\\"'), start):
                    found = (found or set()) | {digest for _, _, digest in self._hits(text, [start])}
        return found

    def _as_avro_strings(self, text: str) -> set[bytes]:
        """Avro puts a length before each string and nothing after it, so it need not stand as a word."""
        found = set()
        for length in (length for length in self._lengths if length <= _LONGEST_AVRO_PREFIXED):
            # A space is the length 16, and no value begins with one, so padding costs no digests.
            for match in re.finditer(rf"{re.escape(chr(length * 2))}(?=\S)", text):
                if (digest := _digest(text[match.end() : match.end() + length])) in self._owners:
                    found.add(digest)
        return found


def _counts_in(attributes: dict[str, str]) -> dict[str, str]:
    """A process's contribution holds only counts. They stay, even if one happens to equal the erased key."""
    try:
        return msgspec.json.decode(attributes[ATTRIBUTE], type=Contribution).as_attributes()
    except (KeyError, ValueError, RecursionError):
        return {}


def _as_name(column: str) -> str:
    """A pattern that takes parent_order_id for order_id, but not run_id for id."""
    before = r"[^\W_]" if "_" in column else r"\w"
    return rf"(?<!{before}){re.escape(column)}(?![^\W_])"


def _covers(erasure: Erasure, job: str | None, moment: datetime | None) -> bool:
    return (job is None or erasure.words.job in (None, job)) and (moment is None or moment <= erasure.erased_at)


def _has_every_value(words: Words, digests: set[bytes]) -> bool:
    return all(any(digest in digests for _, digest in forms) for forms in words.values)


def _is_mentioned(words: Words, digests: set[bytes], text: str) -> bool:
    named = (re.search(_as_name(name), text, re.IGNORECASE) for name in words.columns)
    return _has_every_value(words, digests) and (words.distinctive or all(named))
