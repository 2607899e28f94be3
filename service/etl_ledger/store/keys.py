"""Digests that stand for keys and names. They are stored, so a change to one needs a migration."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b, sha256
from typing import Any, Literal

import msgspec

from etl_ledger.events.rows import on_one_line

Key = Mapping[str, str | None]

_canonical = msgspec.json.Encoder(order="deterministic").encode
_columns = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_SHORT, _LONG = blake2b(digest_size=8), blake2b(digest_size=16)  # a copy is quicker to make than a new one


def digest(*parts: Any) -> bytes:
    hashing = _LONG.copy()
    hashing.update(_canonical(parts))
    return hashing.digest()


def _number(parts: Any) -> int:
    hashing = _SHORT.copy()
    hashing.update(_canonical(parts))
    return int.from_bytes(hashing.digest(), signed=True)


def value_hash(values: Iterable[str | None]) -> int | None:
    """Finds a key by its values alone, in any order; compare the key itself afterwards.

    None for a key with no value, which identifies no row.
    """
    given = sorted(filter(None, values))
    return _number(given) if given else None


def origin_id(*columns: Any) -> int:
    return _number(columns)


def run_prefix(job: str, run_id: str) -> bytes:
    return f"{job}\0{run_id}\0".encode()


def event_hash(run_prefix: bytes, event_id: str) -> int:
    """With its time, a reject's identity. SHA-256 is the one digest that PostgreSQL can also work out."""
    return int.from_bytes(sha256(run_prefix + event_id.encode()).digest()[:8], signed=True)


def record_id(job: str, dataset: str | None, key: Key) -> bytes:
    """The same for any order of the key's columns."""
    return digest(job, dataset or None, key)


def row_digest(record: str | None, raw: bytes | None) -> bytes:
    """The same for any order of the row's columns, and for the row as an export gives it."""
    if record is None:
        return digest("raw", raw)
    return digest("row", {name: bytes(value) for name, value in _columns(on_one_line(record)).items()})


def join_id(old_record_id: bytes, new_record_id: bytes) -> bytes:
    return digest("joined", old_record_id, new_record_id)


def short_source(source: str | None) -> str | None:
    """For reject_causes, which repeats a source for each error. The digest keeps two long ones apart."""
    if source is None or len(source) <= 500:
        return source
    return f"{source[:200]}…{blake2b(source.encode(), digest_size=16).hexdigest()}"


def dataset_id(job: str, dataset: str | None) -> int:
    return _number((job, dataset or None))


def erasure_id(key: Key, job: str | None) -> bytes:
    """With no job, the erasure covers every job."""
    return digest("erased", job, key)


def filled(key: Key) -> dict[str, str]:
    """Without its null and empty parts, which nobody can tell apart when they type a key."""
    return {name: value for name, value in key.items() if value}


def run_digest(job: str, run_id: str | None) -> bytes:
    """With no run, it stands for the job."""
    return digest("run", job, run_id)


def purged_id(kind: Literal["rejects", "statuses"], job: str, run_id: str) -> bytes:
    return digest("purged", kind, job, run_id)


def letter_mark(
    word: Literal["removed", "kept"], topic: str, partition: int, offset: int, value: bytes | None
) -> bytes:
    return digest(word, topic, partition, offset, value)
