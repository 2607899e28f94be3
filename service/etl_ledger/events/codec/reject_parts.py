"""A faster way to the same bytes for our own Reject schema.

An Avro record is its fields end to end, and fastavro's cost is for each field. A job's rejects repeat their
origin (job to source) and their verdict (errors to truncated), so each of those is converted once.
"""

from functools import lru_cache
from io import BytesIO
from itertools import pairwise
from operator import attrgetter
from typing import Any

from fastavro import schemaless_writer

from etl_ledger.events.model import Reject, RowError

_ORIGIN_FIELDS = ("job", "run_id", "batch_id", "step", "transformation", "dataset", "source")
_origin_of = attrgetter(*_ORIGIN_FIELDS)
_verdict_of = attrgetter("error_count", "disposition", "truncated")

MOST_KEPT = 512
LONGEST_KEPT = 1000


def split(schema: dict[str, Any]) -> list[Any]:
    """The schemas of a reject's identity, origin, row and verdict."""
    names = [field["name"] for field in schema["fields"]]
    cuts = [0, *map(names.index, ("job", "source_position", "errors")), len(names)]
    return [schema | {"fields": schema["fields"][start:end]} for start, end in pairwise(cuts)]


def _length(error: RowError) -> int:
    return len(error["message"] or "") + len(error["code"] or "") + len(error["field"] or "")


class Writer:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._identity, self._origin, self._row, self._verdict = split(schema)
        self._origin_bytes = lru_cache(MOST_KEPT)(self._write_origin)
        self._verdict_bytes = lru_cache(MOST_KEPT)(self._write_verdict)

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
        if event.attributes or len(event.source or "") > LONGEST_KEPT:
            schemaless_writer(out, self._origin, fields)
        else:
            out.write(self._origin_bytes(*_origin_of(event)))
        schemaless_writer(out, self._row, fields)
        if len(event.errors) == 1 and _length(error := event.errors[0]) < LONGEST_KEPT:
            out.write(self._verdict_bytes(error["code"], error["field"], error["message"], *_verdict_of(event)))
        else:
            schemaless_writer(out, self._verdict, fields)
