"""Avro that another client wrote with its own schema, alone or in a container, within stated limits."""

import bz2
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from typing import Any

import cramjam
import msgspec
from fastavro import parse_schema

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec import avro

CONTAINER = b"Obj\x01"
MAX_DECOMPRESSED_BYTES = 16 * 2**20
MAX_CONTAINER_EVENTS = 50_000
MAX_RECORD_BYTES = 2**20
# Decoded, each item of a collection repeats its field names and symbols.
MAX_DECODED_BYTES = 32 * 2**20
MAX_SCHEMA_NODES = 10_000
# How many values one byte of an array or map may stand for. Nulls and empty records take no bytes.
MAX_VALUES_A_BYTE = 2
_NAME_BYTES_A_VALUE = 64
ONLY_FIELD = "datum"


@dataclass(frozen=True)
class WriterSchema:
    parsed: Any
    ours: avro.Version | None  # set when it is one of our own schemas, which has a faster reader
    is_record: bool = True  # any other schema is read as a record's ONLY_FIELD, which has the same bytes


def _too_large(detail: str) -> InvalidEvent:
    return InvalidEvent("too_large", detail)


def _measure(node: Any, named: dict[str, Any], inside: tuple[str, ...], budget: list[int]) -> tuple[int, int]:
    """The values that one datum of `node` can make outside collections, and its fewest bytes."""
    budget[0] -= 1
    if budget[0] < 0:
        raise _too_large(f"the schema expands to over {MAX_SCHEMA_NODES} types")
    if isinstance(node, list):
        branches = [_measure(branch, named, inside, budget) for branch in node]
        values, size = max(branches, key=lambda branch: branch[0] / (branch[1] + 1), default=(1, 0))
        return values, size + 1
    if isinstance(node, str):
        return _measure(named[node], named, inside, budget) if node in named else (1, int(node != "null"))
    match node["type"]:
        case "record" | "error":
            if node["name"] in inside:
                raise _too_large("the schema is recursive")
            parts = [_measure(f["type"], named, (*inside, node["name"]), budget) for f in node["fields"]]
            names = sum(len(field["name"]) // _NAME_BYTES_A_VALUE for field in node["fields"])
            return 1 + names + sum(values for values, _ in parts), sum(size for _, size in parts)
        case "array" | "map":
            values, size = _measure(node.get("items", node.get("values")), named, inside, budget)
            if values > MAX_VALUES_A_BYTE * (size + (node["type"] == "map")):
                raise _too_large("the schema has a collection whose items take almost no bytes")
        case "enum":
            return 1 + max(map(len, node["symbols"]), default=0) // _NAME_BYTES_A_VALUE, 1
        case "fixed" | "null":
            return 1, node.get("size", 0)
    return 1, 1


def writer_schema(text: str | bytes, *referenced: str) -> WriterSchema:
    """`referenced` define the names that it uses, and count towards its limits."""
    size = len(text) + sum(map(len, referenced))
    if size > MAX_RECORD_BYTES:
        raise _too_large(f"the schema is over {MAX_RECORD_BYTES} bytes")
    return (_parse_small if size < 32_000 else _parse_large)(text, *referenced)


def _parse(text: str | bytes, *referenced: str) -> WriterSchema:
    named: dict[str, Any] = {}
    try:
        for other in referenced:
            parse_schema(json.loads(other), named)
        schema = json.loads(text)
        if not (is_record := isinstance(schema, dict) and "fields" in schema):
            schema = {"type": "record", "name": "_Wrapper", "fields": [{"name": ONLY_FIELD, "type": schema}]}
        parsed: Any = parse_schema(schema, named)
        _measure(parsed, named, (), [MAX_SCHEMA_NODES])
        fields = parsed["fields"]
    except InvalidEvent:
        raise
    except Exception as error:  # fastavro has no one error type for a bad schema
        raise InvalidEvent("undecodable", f"not an Avro record schema ({type(error).__name__})") from None
    if referenced or not is_record:
        return WriterSchema(parsed, None, is_record)
    own = avro.VERSIONS.get(avro.header_of(parsed))
    # The fingerprint leaves out logical types, so it cannot tell milliseconds from microseconds.
    return WriterSchema(parsed, own if own and fields[1]["type"] == own.guarded["fields"][1]["type"] else None)


_parse_small, _parse_large = lru_cache(maxsize=64)(_parse), lru_cache(maxsize=2)(_parse)


def decompress_with(decompress: Callable[[bytes, bytearray], int], data: bytes, size: int) -> bytes:
    out = bytearray(size)
    return bytes(memoryview(out)[: decompress(data, out)])


def _snappy(data: bytes, most: int) -> bytes:
    if cramjam.snappy.decompress_raw_len(data[:-4]) >= most:
        return bytes(most)
    out = bytes(cramjam.snappy.decompress_raw(data[:-4]))
    if zlib.crc32(out).to_bytes(4) != data[-4:]:
        raise ValueError("checksum")
    return out


# Each gives back at most `most` bytes. fastavro's own readers have no such bound.
CODECS: dict[bytes, Callable[[bytes, int], bytes]] = {
    b"null": lambda data, most: data[:most],
    b"deflate": lambda data, most: zlib.decompressobj(-15).decompress(data, most),
    b"bzip2": lambda data, most: bz2.BZ2Decompressor().decompress(data, most),
    b"xz": lambda data, most: lzma.LZMADecompressor(memlimit=2**27).decompress(data, most),
    b"snappy": _snappy,
    b"zstandard": lambda data, most: decompress_with(cramjam.zstd.decompress_into, data, most),
}


def _record(name: str, **fields: Any) -> Any:
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return parse_schema({"type": "record", "name": name, "fields": listed})


_SYNC = {"type": "fixed", "name": "Sync", "size": 16}
HEADER = _record("Header", meta={"type": "map", "values": "bytes"}, sync=_SYNC)
_BLOCK = _record("Block", count="long", data="bytes", sync=_SYNC)


def read_container(value: bytes) -> Iterator[tuple[Any, bool, bytes]]:
    """Each datum of a container, whether its UTF-8 was mended, and its own bytes."""
    source = BytesIO(value)
    source.seek(len(CONTAINER))
    header, _ = avro.read_datum(source, HEADER)
    schema = writer_schema(header["meta"].get("avro.schema", b""))
    if not schema.is_record:
        raise InvalidEvent("undecodable", "the container's schema is not an Avro record schema")
    decompress = CODECS.get(header["meta"].get("avro.codec", b"null"))
    if decompress is None:
        raise InvalidEvent("undecodable", f"the container's codec is none of {b', '.join(CODECS).decode()}")
    room, events, decoded = MAX_DECOMPRESSED_BYTES, 0, 0
    while source.tell() < len(value):
        block, _ = avro.read_datum(source, _BLOCK)
        if block["sync"] != header["sync"] or block["count"] < 0:
            raise InvalidEvent("undecodable", "a block of the container is damaged")
        try:
            data = decompress(block["data"], room + 1)
        except Exception:  # each codec has its own error types
            detail = f"a block of the container is damaged, or it holds over {MAX_DECOMPRESSED_BYTES} bytes"
            raise InvalidEvent("undecodable", detail) from None
        room -= len(data)
        events += block["count"]
        if room < 0 or events > MAX_CONTAINER_EVENTS:
            raise _too_large(
                f"the container holds over {MAX_DECOMPRESSED_BYTES} bytes or {MAX_CONTAINER_EVENTS} events"
            )
        for datum, replaced, own in _read_block(data, block["count"], schema.parsed):
            decoded += decoded_size(datum, MAX_DECODED_BYTES - decoded)
            yield datum, replaced, own


def decoded_size(datum: Any, most: int = MAX_DECODED_BYTES) -> int:
    size = len(msgspec.msgpack.encode(datum))
    if size > most:
        raise _too_large(f"it decodes to over {MAX_DECODED_BYTES} bytes")
    return size


def _read_block(data: bytes, count: int, schema: Any) -> Iterator[tuple[Any, bool, bytes]]:
    """Through a window that moves along, so that no one record can be the whole of a large block."""
    window, base, at = BytesIO(data[: 2 * MAX_RECORD_BYTES]), 0, 0
    for _ in range(count):
        if at - base > MAX_RECORD_BYTES:
            window, base = BytesIO(data[at : at + 2 * MAX_RECORD_BYTES]), at
        try:
            datum, replaced = avro.read_datum(window, schema)
        except InvalidEvent:
            if window.tell() < 2 * MAX_RECORD_BYTES:
                raise
            raise _too_large(f"a record of the container is over {MAX_RECORD_BYTES} bytes") from None
        yield datum, replaced, data[at : (at := base + window.tell())]
    if at != len(data):
        raise InvalidEvent("undecodable", "bytes are left in a block of the container")
