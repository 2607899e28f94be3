"""Events as people write them for `emit` and the HTTP endpoints: JSON, with the id and time optional."""

import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec import avro_json, from_mapping
from etl_ledger.events.codec.json_form import read_object, skip_space
from etl_ledger.events.hiding import hide_secrets
from etl_ledger.events.model import Event, Kind
from etl_ledger.events.validity import check


def objects(
    text: str, read: Callable[[str, int], tuple[dict[str, Any], int]] = read_object
) -> Iterator[dict[str, Any]]:
    """The fields of one JSON object, of each in an array, or of each of several that follow one another."""
    at = skip_space(text, 0)
    if not text.startswith("[", at):
        while at < len(text):
            fields, at = read(text, at)
            yield avro_json.unwrapped(fields)
        return
    at = skip_space(text, at + 1)
    while not text.startswith("]", at):
        fields, at = read(text, at)
        yield avro_json.unwrapped(fields)
        if text.startswith(",", at):
            at = skip_space(text, at + 1)
        elif not text.startswith("]", at):
            raise InvalidEvent("undecodable", "the array needs a comma or its closing bracket here")
    if skip_space(text, at + 1) < len(text):
        raise InvalidEvent("undecodable", "more follows the array")


def to_event(kind: Kind, fields: dict[str, Any]) -> Event:
    """Raises InvalidEvent, naming the field, for anything that the service would make a dead letter."""
    now = datetime.now(UTC)
    if not fields.get("event_id"):
        fields = fields | {"event_id": uuid.uuid4().hex, "occurred_at": fields.get("occurred_at") or now}
    elif not fields.get("occurred_at"):
        # The time is part of an event's identity, so with ours filled in each resend would be a new event.
        raise InvalidEvent("invalid", "occurred_at is missing; give it with event_id, or give neither")
    event = from_mapping.build(kind, fields, strict=True)
    check(event, now)
    return hide_secrets(event)
