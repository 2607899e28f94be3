"""Our own two schemas: encoding, and decoding that garbage does not get through."""

import json
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec.structs import asdict

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec import reject_parts
from etl_ledger.events.model import Event, JobStatus, Kind, Reject

SINGLE_OBJECT = b"\xc3\x01"
HEADER_SIZE = 10
MAX_SMALL_BYTES = 2**20  # whatever a message of this size holds fits in memory

_PACKAGE = Path(__file__).parents[2]
# A wheel carries schemas/ inside the package; a checkout has it at the top.
_FOLDER = _PACKAGE / "schemas" if (_PACKAGE / "schemas").is_dir() else _PACKAGE.parents[1] / "schemas"

SCHEMA_TEXT: dict[Kind, str] = {
    Reject: (_FOLDER / "reject.avsc").read_text(encoding="utf-8"),
    JobStatus: (_FOLDER / "job_status.avsc").read_text(encoding="utf-8"),
}
SCHEMAS: dict[Kind, Any] = {kind: parse_schema(json.loads(text)) for kind, text in SCHEMA_TEXT.items()}


def header_of(schema: Any) -> bytes:
    return SINGLE_OBJECT + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


HEADERS: dict[Kind, bytes] = {kind: header_of(schema) for kind, schema in SCHEMAS.items()}
_FIRST_STATUS: Any = parse_schema(json.loads((_FOLDER / "job_status.v1.avsc").read_text(encoding="utf-8")))

_rejects_writer = reject_parts.Writer(SCHEMAS[Reject])


def encode(event: Event, header: bytes | None = None) -> bytes:
    """The message value: single-object encoding, unless `header` gives the registry's five bytes."""
    kind = type(event)
    out = BytesIO()
    out.write(header or HEADERS[kind])
    if isinstance(event, Reject):
        _rejects_writer.write(out, event, asdict(event))
    else:
        schemaless_writer(out, SCHEMAS[kind], asdict(event))
    return out.getvalue()


_NO_BRANCH = {"type": "enum", "name": "NoBranch", "symbols": []}


class _Union(list[Any]):
    # fastavro asks every schema, a union too, whether "logicalType" is in it. Searching the padding for
    # that would double the time of a decode.
    __contains__ = frozenset().__contains__


def _guarded(node: Any) -> Any:
    """fastavro reads a negative union or enum index from the end of the list, so pad each list's end."""
    if isinstance(node, list):
        return _Union([*map(_guarded, node), *[_NO_BRANCH] * 64])
    if not isinstance(node, dict):
        return node
    node = {**node, **{part: _guarded(node[part]) for part in ("type", "items", "values") if part in node}}
    if "fields" in node:
        node["fields"] = [_guarded(field) for field in node["fields"]]
    if "symbols" in node:
        node["symbols"] = [*node["symbols"], *[""] * 64]
    return node


class Version(NamedTuple):
    """A schema of ours that has been released, and so is read for ever."""

    kind: Kind
    guarded: Any


VERSIONS = {
    header_of(schema): Version(kind, _guarded(schema))
    for kind, schema in (*SCHEMAS.items(), (JobStatus, _FIRST_STATUS))
}
_GUARDED = {kind: VERSIONS[header].guarded for kind, header in HEADERS.items()}


def read_datum(source: BytesIO, schema: Any) -> tuple[Any, bool]:
    """The next datum, and whether invalid UTF-8 in it had to be replaced."""
    start = source.tell()
    try:
        try:
            return schemaless_reader(source, schema, None), False
        except UnicodeDecodeError:
            source.seek(start)
            return schemaless_reader(source, schema, None, handle_unicode_errors="replace"), True
    except InvalidEvent:
        raise
    except Exception as error:  # fastavro has no error type of its own for bad bytes
        raise InvalidEvent("undecodable", f"not Avro of its schema ({type(error).__name__})") from None


class _Counted(BytesIO):
    """Stops a decode that makes too many values. Each takes at least one read, and a hundred bytes or so."""

    reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads += 1
        if self.reads > MAX_SMALL_BYTES:
            raise InvalidEvent("too_large", f"an event of over {MAX_SMALL_BYTES} bytes has too many values")
        return super().read(size)


def read_whole(value: bytes, start: int, schema: Any) -> tuple[Any, bool]:
    source = BytesIO(value) if len(value) <= MAX_SMALL_BYTES else _Counted(value)
    source.seek(start)
    result = read_datum(source, schema)
    if source.tell() != len(value):
        raise InvalidEvent("undecodable", f"{len(value) - source.tell()} bytes are left after the Avro record")
    return result


def in_newest_version(value: bytes) -> bytes:
    """A single-object value of any version, as `encode` would write it.

    A version only adds fields at the end, each a union that starts with null, and such a null is one zero byte.
    """
    kind, written = VERSIONS[value[:HEADER_SIZE]]
    added = len(SCHEMAS[kind]["fields"]) - len(written["fields"])
    return HEADERS[kind] + value[HEADER_SIZE:] + bytes(added) if added else value


def decode(kind: Kind, value: bytes, start: int, guarded: Any = None) -> Event:
    """Read a record from byte `start` on. It was written with our newest schema, unless `guarded` is a `Version`'s."""
    fields, replaced = read_whole(value, start, guarded or _GUARDED[kind])
    if not (fields.get("disposition") or fields.get("status")):
        raise InvalidEvent("undecodable", "an enum index is negative")
    if replaced:
        fields["original"] = value
    return kind(**fields)
