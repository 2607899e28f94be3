"""Finding an erased key in text by its digests, since the key itself is no longer known."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import blake2b
from typing import Any, Self
from urllib.parse import quote

from msgspec import Struct

from etl_ledger.store import keys

ERASED = "[erased]"

_WORD_START = re.compile(r"(?<![^\W_])\S")
_WINDOW_BYTES = 2**20
_LONGEST_AVRO_PREFIXED = 63  # a longer string's length takes two bytes, the last of which is no letter


def _digest(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).digest()


def written_forms(value: str) -> set[str]:
    """As it is, inside a JSON string, and inside a URL."""
    value = value.strip()
    return {value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], quote(value, safe="")} - {""}


def _is_distinctive(value: str) -> bool:
    """C1042 in a message is that customer. 42 or 2026 may as well be a count or a year."""
    return len(value) >= (4 if re.search(r"[^\d.-]", value) and re.search(r"\d", value) else 6)


class Words(Struct):
    """What is kept of an erased key to know it by."""

    job: str | None
    columns: list[str]
    values: list[list[tuple[int, bytes]]]  # the length and digest of each way to write each value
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

    def _hits(self, text: str) -> Iterator[tuple[int, int, bytes]]:
        if not self._lengths:
            return
        size = len(text)
        for start in (match.start() for match in _WORD_START.finditer(text)):
            for length in self._lengths:
                if (end := start + length) > size:
                    break
                if not text[end : end + 1].isalnum() and (digest := _digest(text[start:end])) in self._owners:
                    yield start, end, digest

    def _candidates(self, digests: set[bytes]) -> set[Erasure]:
        return {erasure for digest in digests for erasure in self._owners[digest]}

    def scrubbed(self, value: Any, job: str | None, run_id: str | None, moment: datetime | None) -> Any:
        """Text, or a dict of text, of this job and run, without the keys that were erased since `moment`."""
        if isinstance(value, dict):
            pairs = ([self.scrubbed(text, job, run_id, moment) for text in pair] for pair in value.items())
            return {name: self._named(name, text, job, moment) for name, text in pairs}
        if not value or not (hits := list(self._hits(value))):
            return value
        digests, run = {digest for _, _, digest in hits}, keys.run_digest(job or "", run_id)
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
        overlap = 4 * max(self._lengths, default=0)
        for data in parts:
            for start in range(0, len(data), _WINDOW_BYTES):
                text = data[start : start + _WINDOW_BYTES + overlap].decode(errors="surrogateescape")
                digests |= {digest for _, _, digest in self._hits(text)} | self._as_avro_strings(text)

        def has(name: str) -> bool:
            return any(name.encode() in data for data in parts)

        return any(
            _covers(erasure, None, moment)
            and _has_every_value(words := erasure.words, digests)
            and (words.distinctive or all(map(has, words.columns)))
            and has(words.job or "")
            for erasure in self._candidates(digests)
        )

    def _as_avro_strings(self, text: str) -> set[bytes]:
        """Avro puts a length before each string and nothing after it, so it need not stand as a word."""
        found = set()
        for length in (length for length in self._lengths if length <= _LONGEST_AVRO_PREFIXED):
            for match in re.finditer(re.escape(chr(length * 2)), text):
                if (digest := _digest(text[match.end() : match.end() + length])) in self._owners:
                    found.add(digest)
        return found


def _covers(erasure: Erasure, job: str | None, moment: datetime | None) -> bool:
    return (job is None or erasure.words.job in (None, job)) and (moment is None or moment <= erasure.erased_at)


def _has_every_value(words: Words, digests: set[bytes]) -> bool:
    return all(any(digest in digests for _, digest in forms) for forms in words.values)


def _is_mentioned(words: Words, digests: set[bytes], text: str) -> bool:
    named = (re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text, re.IGNORECASE) for name in words.columns)
    return _has_every_value(words, digests) and (words.distinctive or all(named))
