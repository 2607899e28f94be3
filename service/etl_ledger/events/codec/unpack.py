"""What a message that could not be read holds under its compression, for searching it."""

import bz2
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO

import cramjam

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec import avro, container

_MOST_A_PIECE = 2 * container.MAX_DECOMPRESSED_BYTES
_MOST_IN_ALL = 4 * _MOST_A_PIECE

Decompress = Callable[[bytes, int], bytes]

# A client may have compressed the whole value itself. Each format is known by how it begins.
_FRAMES: dict[tuple[bytes, ...], Decompress] = {
    (b"\x1f\x8b", b"x\x01", b"x^", b"x\x9c", b"x\xda"): lambda data, most: zlib.decompressobj(47).decompress(
        data, most
    ),
    (b"BZh",): lambda data, most: bz2.BZ2Decompressor().decompress(data, most),
    (b"\xfd7zXZ",): lambda data, most: lzma.LZMADecompressor(memlimit=2**27).decompress(data, most),
    (b"\x28\xb5\x2f\xfd",): lambda data, most: container.decompress_with(cramjam.zstd.decompress_into, data, most),
    (b"\x04\x22\x4d\x18",): lambda data, most: container.decompress_with(cramjam.lz4.decompress_into, data, most),
    (b"\xff\x06\x00\x00sNaPpY",): lambda data, most: container.decompress_with(
        cramjam.snappy.decompress_into, data, most
    ),
}


COMPRESSED = tuple(start for starts in _FRAMES for start in starts)


class TooLargeToSearch(Exception):
    """Assume that it holds whatever is looked for."""


def contents(value: bytes, most: int | None = None) -> Iterator[bytes]:
    """The value in each form that may show what it holds. A part that is damaged past reading is left out.

    `most` lowers the limit on what one piece may expand to.
    """
    most = most or _MOST_A_PIECE
    yield value
    for starts, decompress in _FRAMES.items():
        if value.startswith(starts):
            value = _expanded(decompress, value, most)
            yield value
    if value.startswith(container.CONTAINER):
        with suppress(InvalidEvent):
            for fields, _, _ in container.read_container(value):  # as text, since Avro writes no number in digits
                yield json.dumps(fields, default=str, ensure_ascii=False).encode()
            return
        with suppress(InvalidEvent):
            yield from _blocks(value, most)


def _expanded(decompress: Decompress, data: bytes, most: int) -> bytes:
    try:
        whole = decompress(data, most)
    except Exception as error:  # each codec has its own error types
        if "whole buffer" in str(error):  # cramjam's only sign that the buffer was too small
            raise TooLargeToSearch from None
        return b""
    if len(whole) >= most:
        raise TooLargeToSearch
    return whole


def _blocks(value: bytes, most: int) -> Iterator[bytes]:
    """Each block with the schema, which has the columns' names, even of a container that is cut short or too large."""
    source = BytesIO(value)
    source.seek(len(container.CONTAINER))
    header, _ = avro.read_datum(source, container.HEADER)
    decompress = container.CODECS.get(header["meta"].get("avro.codec", b"null"))
    room = _MOST_IN_ALL
    while decompress and source.tell() < len(value):
        _, size = (avro.read_datum(source, "long")[0] for _ in range(2))
        data = _expanded(decompress, source.read(min(max(size, 0), len(value))), most)
        source.read(len(header["sync"]))
        if (room := room - len(data)) < 0:
            raise TooLargeToSearch
        yield header["meta"].get("avro.schema", b"") + b"\n" + data
