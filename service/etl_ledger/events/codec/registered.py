"""Avro whose schema is in a registry, under an id that is before the data or in a header of the message."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec import avro, container

Headers = Sequence[tuple[str, bytes | None]]
SchemaId = int | UUID
# A schema's text, and then those of the schemas that it refers to, each after those that it refers to itself.
SchemaById = Callable[[SchemaId], Sequence[str]]

VALUE_HEADER, KEY_HEADER = "__value_schema_id", "__key_schema_id"
_PREFIX_SIZE = 5


class Frame(NamedTuple):
    schema_id: SchemaId
    start: int  # of the Avro data


def in_prefix(data: bytes) -> Frame | None:
    is_framed = len(data) > _PREFIX_SIZE and data[0] == 0
    return Frame(int.from_bytes(data[1:_PREFIX_SIZE]), _PREFIX_SIZE) if is_framed else None


def in_header(headers: Headers, name: str) -> Frame | None:
    """The last such header counts, since a program that passes messages on adds its own after those that it copies."""
    content = next((content for own, content in reversed(headers) if own == name), None)
    if content is None:
        return None
    if len(content) == 17 and content[0] == 1:
        return Frame(UUID(bytes=content[1:]), 0)
    if len(content) == _PREFIX_SIZE and content[0] == 0:
        return Frame(int.from_bytes(content[1:]), 0)
    raise InvalidEvent("undecodable", f"the header {name} is neither 00 and a 4-byte id nor 01 and a 16-byte GUID")


def schema_of(frame: Frame, registry: SchemaById | None) -> container.WriterSchema:
    if registry is None:
        raise InvalidEvent("no_registry", "it has Confluent framing; set ETL_LEDGER_SCHEMA_REGISTRY_URL")
    return container.writer_schema(*registry(frame.schema_id))


def read(data: bytes, frame: Frame, schema: container.WriterSchema) -> tuple[Any, bool]:
    """The datum, and whether invalid UTF-8 in it had to be replaced."""
    datum, replaced = avro.read_whole(data, frame.start, schema.parsed)
    container.decoded_size(datum)
    return datum if schema.is_record else datum[container.ONLY_FIELD], replaced
