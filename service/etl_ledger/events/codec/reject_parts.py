"""A faster way to the same bytes, and from them, for our own Reject schema.

An Avro record is its fields end to end, and fastavro's cost is for each field. A job's rejects repeat their
origin (job to source) and their verdict (errors to truncated), so each of those is converted once.
"""

from functools import lru_cache
from io import BytesIO
from itertools import pairwise
from operator import attrgetter
from typing import Any

from fastavro import schemaless_reader, schemaless_writer

from etl_ledger.events.model import Reject, RowError

_ORIGIN_FIELDS = ("job", "run_id", "batch_id", "step", "transformation", "dataset", "source")
_origin_of = attrgetter(*_ORIGIN_FIELDS)
_verdict_of = attrgetter("error_count", "disposition", "truncated")

_MOST_KEPT = 512
_LONGEST_KEPT = 1000
_MOST_SIZES = 8


def _split(schema: dict[str, Any]) -> list[Any]:
    """The schemas of a reject's identity, origin, row and verdict."""
    names = [field["name"] for field in schema["fields"]]
    cuts = [0, *map(names.index, ("job", "source_position", "errors")), len(names)]
    return [schema | {"fields": schema["fields"][start:end]} for start, end in pairwise(cuts)]


def _length(error: RowError) -> int:
    return len(error["message"] or "") + len(error["code"] or "") + len(error["field"] or "")


class Writer:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._identity, self._origin, self._row, self._verdict = _split(schema)
        self._origin_bytes = lru_cache(_MOST_KEPT)(self._write_origin)
        self._verdict_bytes = lru_cache(_MOST_KEPT)(self._write_verdict)

    def _write_origin(self, *values: str | None) -> bytes:
        out = BytesIO()
        schemaless_writer(out, self._origin, dict(zip(_ORIGIN_FIELDS, values, strict=True)))
        return out.getvalue()

    def _write_verdict(self, code: Any, field: Any, message: Any, count: Any, word: str, truncated: bool) -> bytes:
        out, errors = BytesIO(), [{"code": code, "field": field, "message": message}]
        fields = {"errors": errors, "error_count": count, "disposition": word, "truncated": truncated}
        schemaless_writer(out, self._verdict, fields)
        return out.getvalue()

    def write(self, out: BytesIO, event: Reject, fields: dict[str, Any]) -> None:
        schemaless_writer(out, self._identity, fields)
        if event.attributes or len(event.source or "") > _LONGEST_KEPT:
            schemaless_writer(out, self._origin, fields)
        else:
            out.write(self._origin_bytes(*_origin_of(event)))
        schemaless_writer(out, self._row, fields)
        if len(event.errors) == 1 and _length(error := event.errors[0]) < _LONGEST_KEPT:
            out.write(self._verdict_bytes(error["code"], error["field"], error["message"], *_verdict_of(event)))
        else:
            schemaless_writer(out, self._verdict, fields)


class Reader:
    """Events that it reads share their `attributes` and `errors`, so replace those, and never change them."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._identity, self._origin, self._row, self._verdict = _split(schema)
        self._origins: dict[bytes, Any] = {}
        self._origin_sizes: tuple[int, ...] = ()
        self._verdicts: dict[bytes, Any] = {}

    def read(self, value: bytes, start: int) -> Reject:
        """Raises for anything but a whole, well-formed record in valid UTF-8."""
        source = BytesIO(value)
        source.seek(start)
        identity: Any = schemaless_reader(source, self._identity, None)

        # No origin's bytes begin another's, so if a known one follows, that is the one.
        at = source.tell()
        origin: Any
        for size in self._origin_sizes:
            if origin := self._origins.get(known := value[at : at + size]):
                source.seek(at + len(known))
                break
        else:
            origin = schemaless_reader(source, self._origin, None)
            size = source.tell() - at
            _keep(self._origins, value[at : at + size], origin)
            if size not in self._origin_sizes:
                self._origin_sizes = (size, *self._origin_sizes[: _MOST_SIZES - 1])

        row: Any = schemaless_reader(source, self._row, None)
        rest = value[source.tell() :]
        verdict: Any = self._verdicts.get(rest)
        if verdict is None:
            verdict = schemaless_reader(source, self._verdict, None)
            if source.tell() != len(value) or not verdict["disposition"]:
                raise ValueError
            _keep(self._verdicts, rest, verdict)
        return Reject(**identity, **origin, **row, **verdict)


def _keep(known: dict[bytes, Any], encoded: bytes, fields: Any) -> None:
    if len(known) >= _MOST_KEPT:
        known.clear()
    if len(encoded) <= _LONGEST_KEPT:
        known[encoded] = fields
