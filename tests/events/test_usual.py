"""The quick way to read a reject gives exactly what the general way gives."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.codec import avro, usual, wire
from etl_ledger.events.model import Reject
from etl_ledger.store.ingest.batch import WriteBatch
from tests.support import reject

NOW = datetime.now(UTC)
TEXTS = ["", " ", "\0", "\\u0000", "é😀", "x" * 64, "x" * 501, "x" * 8192, "ftp://ann:secret@host/a"]
RECORDS = ["[]", "{", ' {"a": 1}', '{"a": "\\u0000"}', '{"a": "\\ud800"}', '{"a": "\0"}', f'{{"a": "{"x" * 300}"}}']
TIMES = [NOW + timedelta(days=days, microseconds=n) for days in (1, -10_000, -20_000, -30_000) for n in (0, 1)]


def _message(chance):
    def seldom(odd, plain):
        return chance.choice(odd) if chance.random() < 0.04 else plain

    def text(plain):
        return seldom([*TEXTS, None], plain)

    names = {name: text(name) for name in ("batch_id", "step", "transformation", "dataset", "source")}
    event = reject(
        event_id=seldom(TEXTS, str(chance.random())),
        occurred_at=seldom(TIMES, NOW - timedelta(microseconds=chance.getrandbits(49))),
        job=seldom(TEXTS, chance.choice(["a", "orders"])),
        attributes=seldom([{"a": one} for one in TEXTS], {}),
        source_position=text("7"),
        key={seldom(TEXTS, f"c{n}"): text(str(chance.random())) for n in range(seldom([0, 2, 70], 1))},
        record=seldom([*RECORDS, None], '{"id": 1}'),
        raw=seldom([b"", b"\0\xff"], None),
        errors=[{"code": text("BAD"), "field": None, "message": text("no")} for _ in range(seldom([0, 3], 1))],
        error_count=seldom([0, 5], None),
        disposition=seldom(["FLAGGED", "RESOLVED"], "REJECTED"),
        **names,
    )
    value = bytearray(avro.encode(event, chance.choice([None, b"\0\0\0\0\7"])))
    if chance.random() < 0.5:
        at, noise = chance.randrange(len(value) + 1), chance.choice([b"", b"\0", b"\1", b"\2", chance.randbytes(1)])
        value[at : at + chance.choice([0, 1, 1, 1, len(value)])] = noise
    return bytes(value)


def _decode(value):
    items = wire.decode(value, Reject, NOW, lambda _: [avro.SCHEMA_TEXT[Reject]])
    return [(item.reason, str(item)) if isinstance(item, InvalidEvent) else item for item in items]


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_the_general_way_also_on_damaged_bytes(seed, monkeypatch):
    chance = random.Random(seed)
    values = [_message(chance) for _ in range(3000)] * 2  # the second time, every part has been met
    monkeypatch.setattr(wire, "_usual", usual.Reader())
    quick = list(map(_decode, values))
    monkeypatch.setattr(wire, "_start_of_our_reject", lambda *_: None)
    for value, items in zip(values, quick, strict=True):
        assert repr(items) == repr(_decode(value)), value


@pytest.mark.parametrize("header", [None, b"\0\0\0\0\7"])
def test_an_origin_and_a_verdict_are_decoded_and_checked_once(header, monkeypatch):
    events = [reject(job=job, source="a.csv", key={"id": str(n)}, record="{}") for n in (1, 2) for job in "ab"]
    monkeypatch.setattr(wire, "_usual", usual.Reader())
    for event in events[:2]:
        _decode(avro.encode(event, header))
    for module, name in ((usual, "schemaless_reader"), (usual, "check"), (avro, "schemaless_reader")):
        monkeypatch.delattr(module, name)
    assert [_decode(avro.encode(event, header))[0] for event in events[2:]] == events[2:]


def test_a_reject_gives_the_same_row_in_a_write_batch_as_alone():
    chance = random.Random(1)
    events = [item for _ in range(3000) for item in _decode(_message(chance)) if isinstance(item, Reject)]
    together, alone = WriteBatch(NOW), []
    for event in events:
        together.add(event)
        (own := WriteBatch(NOW)).add(event)
        alone += own.rejects
    assert together.rejects == alone
    assert len(alone) > 1000
