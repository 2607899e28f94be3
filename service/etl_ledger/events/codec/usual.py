"""The quick way from a short Reject of our own schema to an event that is fit to store.

A job's rejects repeat their origin and their verdict (see reject_parts.py), so each of those is decoded and checked
once. The fields between them are read here, since a call of fastavro costs more than they do.
"""

from datetime import UTC, datetime, timedelta
from io import BytesIO
from typing import Any, NamedTuple

from fastavro import schemaless_reader

from etl_ledger.events.codec import avro, reject_parts
from etl_ledger.events.model import Reject
from etl_ledger.events.sanitize import is_json_object, make_storable
from etl_ledger.events.validity import EARLIEST, MAX_NAME_BYTES, MOST_AHEAD, check

LONGEST = 10_000  # too short to hold more errors than a reject may have
_MOST_SIZES = 8
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NULL, _NOT_NULL = 0, 2  # the branches of a union, as Avro writes them

_, _ORIGIN, _, _VERDICT = reject_parts.split(avro.VERSIONS[avro.HEADERS[Reject]].guarded)


class _Part(NamedTuple):
    encoded: bytes
    fields: dict[str, Any]


def _bytes(value: bytes, at: int) -> tuple[bytes, int]:
    """Avro's bytes or string, and where it ends. That may be past the end of `value`, so that the next read fails."""
    size = value[at]
    if size > 127:
        at += 1
        size = size & 127 | value[at] << 7
    if size & 0x4001:
        raise ValueError("the length is negative, or takes over two bytes")
    end = at + 1 + (size >> 1)
    return value[at + 1 : end], end


def _time(encoded: bytes) -> datetime:
    """Every time from 1979 to 3111 takes eight bytes, each with seven bits of the number."""
    bits = int.from_bytes(encoded, "little")
    if bits & 0x8080808080808081 != 0x0080808080808080:
        raise ValueError("the time is negative, or does not take eight bytes")
    bits = bits & 0x007F007F007F007F | (bits & 0x7F007F007F007F00) >> 1
    bits = bits & 0x00003FFF00003FFF | (bits & 0x3FFF00003FFF0000) >> 2
    return _EPOCH + _MICROSECOND * ((bits & 0x0FFFFFFF | bits >> 32 << 28) >> 1)


def _decode(value: bytes, at: int, schema: Any) -> _Part:
    source = BytesIO(value)
    source.seek(at)
    fields: Any = schemaless_reader(source, schema, None)
    return _Part(value[at : source.tell()], fields)


class Reader:
    """Events that it reads share their `attributes` and `errors`, so replace those, and never change them."""

    def __init__(self) -> None:
        # Those that have passed every check, and that sanitizing has left as they were.
        self._origins: dict[bytes, _Part] = {}
        self._verdicts: dict[bytes, _Part] = {}
        self._origin_sizes: tuple[int, ...] = ()

    def read(self, value: bytes, start: int, now: datetime) -> Reject | None:
        """None for anything that is unusual or at fault: the general way mends that, or says what is wrong."""
        if len(value) > LONGEST:
            return None
        try:
            return self._read(value, start, now)
        except Exception:  # fastavro has no error type of its own for bad bytes
            return None

    def _read(self, value: bytes, at: int, now: datetime) -> Reject | None:
        text, at = _bytes(value, at)
        event_id, occurred_at = text.decode(), _time(value[at : at + 8])
        plain = len(text) <= MAX_NAME_BYTES
        at += 8

        # No origin's bytes begin another's, so if a known one follows, that is the one.
        for size in self._origin_sizes:
            if origin := self._origins.get(value[at : at + size]):
                break
        else:
            origin, plain = _decode(value, at, _ORIGIN), False
        at += len(origin.encoded)

        position = record = raw = None
        texts = event_id  # all that must hold no NUL. A record with one is no JSON.
        if value[at] == _NOT_NULL:
            text, at = _bytes(value, at + 1)
            texts += (position := text.decode())
        elif value[at] == _NULL:
            at += 1
        else:
            return None

        key: dict[str, str | None] = {}
        while count := value[at]:
            if count & 0x81:  # a block that gives its size, or one of over 63 columns
                return None
            at += 1
            for _ in range(count >> 1):
                text, at = _bytes(value, at)
                texts += (name := text.decode())
                if value[at] == _NOT_NULL:
                    text, at = _bytes(value, at + 1)
                    key[name] = content = text.decode()
                    texts += content
                elif value[at] == _NULL:
                    key[name], at = None, at + 1
                else:
                    return None
        at += 1

        if value[at] == _NOT_NULL:
            text, at = _bytes(value, at + 1)
            plain = is_json_object(record := text.decode()) and plain
        elif value[at] == _NULL:
            at += 1
        else:
            return None

        if value[at] == _NOT_NULL:
            raw, at = _bytes(value, at + 1)
        elif value[at] == _NULL:
            at += 1
        else:
            return None

        if not (verdict := self._verdicts.get(value[at:])):
            verdict, plain = _decode(value, at, _VERDICT), False
            if at + len(verdict.encoded) != len(value) or not verdict.fields["disposition"]:
                return None

        of, said = origin.fields, verdict.fields
        event = Reject(
            event_id=event_id,
            occurred_at=occurred_at,
            job=of["job"],
            run_id=of["run_id"],
            batch_id=of["batch_id"],
            step=of["step"],
            attributes=of["attributes"],
            transformation=of["transformation"],
            dataset=of["dataset"],
            source=of["source"],
            source_position=position,
            key=key,
            record=record,
            raw=raw,
            errors=said["errors"],
            error_count=said["error_count"],
            disposition=said["disposition"],
            truncated=said["truncated"],
        )
        in_time = occurred_at >= EARLIEST and occurred_at - now <= MOST_AHEAD
        if not (plain and in_time and event_id.strip()) or "\0" in texts or b"\\u0000" in value:
            check(event, now)
            make_storable(event, value)
            _keep(self._verdicts, verdict, event)
            if _keep(self._origins, origin, event) and (size := len(origin.encoded)) not in self._origin_sizes:
                self._origin_sizes = (size, *self._origin_sizes[: _MOST_SIZES - 1])
        return event


def _keep(known: dict[bytes, _Part], part: _Part, stored: Reject) -> bool:
    if part.encoded in known:
        return True
    if len(part.encoded) > reject_parts.LONGEST_KEPT:
        return False
    for name, sent in part.fields.items():
        if getattr(stored, name) != sent:
            return False
    if len(known) >= reject_parts.MOST_KEPT:
        known.clear()
    known[part.encoded] = part
    return True
