"""Whatever a job passes, reporting goes on, and keeps what can be kept. Judged by what reaches real Kafka."""

import asyncio
import inspect
import json
import signal
import uuid
from collections import deque
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy
import pandas
import polars
import pyarrow
import pydantic
import pytest
import sqlalchemy
from sqlalchemy import orm

from etl_ledger import Ledger, Run
from etl_ledger.events.log_once import warn_once
from etl_ledger.events.model import JobStatus, Reject
from tests.support import only, published

pytestmark = pytest.mark.usefixtures("topics")


@pytest.fixture(autouse=True)
def _nothing_logged_yet():
    warn_once.cache_clear()


class Unprintable:
    def __str__(self):
        raise RuntimeError


class Hostile:
    def _refuse(self, *_):
        raise RuntimeError

    __str__ = __repr__ = __bool__ = __eq__ = __iter__ = __len__ = __getattr__ = _refuse
    __hash__ = object.__hash__


class UnprintableError(Exception):
    __str__ = Unprintable.__str__


class SparkRow(tuple):
    """As pyspark.sql.Row is made: a tuple whose names are in `__fields__`."""

    def __new__(cls, **columns):
        row = super().__new__(cls, columns.values())
        row.__fields__ = list(columns)
        return row


class Order(pydantic.BaseModel):
    id: int
    amount: pydantic.PositiveInt


def odd_values():
    circular = []
    circular.append(circular)
    return [
        *(
            None,
            "",
            " ",
            "x" * 600,
            "\0" * 200,
            "\udcff",
            b"\xff",
            0,
            -1,
            10**5000,
            1.5,
            float("nan"),
            float("inf"),
            True,
        ),
        *(Decimal("sNaN"), pandas.NA, pandas.NaT, Path("in.csv"), uuid.UUID(int=1), [], [[]], (1, 2, 3, 4), {1: 2}),
        *({"a", "b"}, circular, numpy.array([1, 2]), pandas.Series({"a": 1, "b": 2}), pandas.DataFrame({"a": [1]})),
        *(polars.Series([1, 2]), ValueError("no"), UnprintableError(), Unprintable(), Hostile(), object(), int),
        (1 / number for number in (1, 0)),
    ]


def keywords(method):
    return [name for name in inspect.signature(method).parameters if name != "self"]


@pytest.mark.parametrize("redact", [(), "ssn"])
def test_no_value_of_any_argument_raises_or_loses_an_event(redact):
    sent = 0
    with Ledger(redact=redact).run("j") as run:
        for name in keywords(Run.reject):
            for value in odd_values():
                run.reject(**{"row": {"id": 1}, "key": "id", name: value})
                sent += 1
        for value in odd_values():
            run.reject(
                {"id": 1, "odd": value, "ssn": value}, key=["id", "odd"], errors=[value], attributes={"a": value}
            )
            run.resolve(value)
            run.checked(value)
            sent += 2
            with run.step(value) as step:
                step.count(read=value)
                step.add(written=value)
                step.end_as(value, value, status_code=value, sql_state=value, stack_trace=value)
    events = published()
    assert len(only(Reject, events)) == sent
    assert sum(bool(event.step) for event in only(JobStatus, events)) == 2 * len(odd_values())
    assert (events[-1].step, events[-1].status) == (None, "SUCCEEDED")


def test_no_value_of_a_runs_options_raises_or_loses_its_end():
    with Ledger().run("outer") as outer:
        options = [name for name in keywords(Ledger.run) if name not in ("job", "parent")]
        for value in odd_values():
            with outer.child("j", **dict.fromkeys(options, value)):
                pass
    assert sum(event.status == "SUCCEEDED" for event in published()) == len(odd_values()) + 1


def test_errors_are_read_from_exceptions_and_validators():
    with pytest.raises(pydantic.ValidationError) as invalid:
        Order(id="x", amount=-1)
    by_pydantic = [("int_parsing", "id"), ("greater_than", "amount")]
    given = [
        (invalid.value, by_pydantic),
        (invalid.value.errors(), by_pydantic),
        (ValueError("no"), [("ValueError", None)]),
        (ExceptionGroup("both", [KeyError("a"), OSError("b")]), [("KeyError", None), ("OSError", None)]),
        ({"id": ["too short", "not a number"]}, [(None, "id"), (None, "id")]),
    ]
    with Ledger().run("j") as run:
        for errors, _ in given:
            run.reject({"id": 1}, errors=errors)
    found = [event.errors for event in only(Reject, published())]
    assert [[(error["code"], error["field"]) for error in errors] for errors in found] == [pair[1] for pair in given]
    assert all(error["message"] for errors in found for error in errors)


def test_what_plainly_has_a_meaning_is_taken():
    with Ledger().run("j", max_reject_ratio="5%", max_rejects="10", log_url=Path("/var/log/j")) as run:
        with run.step(2026) as step, run.step(Path("in/a.csv")):
            step.reject({"id": 1, "odd": Unprintable()}, key="id", raw=["1", "x"], attributes=pandas.Series({"n": 2}))
        run.count(read="1,000", written=numpy.int64(990), filtered=pandas.NA)
        run.add(written=(9,))
        run.end_as("failed", ValueError("no"))
    *_, end = events = published()
    (reject,) = only(Reject, events)
    assert {event.step for event in events} == {None, "2026", "in/a.csv"}
    assert (reject.key, reject.record) == ({"id": "1"}, '{"id":1,"odd":"[unprintable]"}')
    assert (reject.raw, reject.attributes) == (b'["1","x"]', {"n": "2"})
    assert (end.status, end.message) == ("FAILED", "ValueError: no")
    assert (end.rows_read, end.rows_written, end.rows_filtered) == (1000, 999, None)
    assert (end.max_reject_ratio, end.max_rejects, end.log_url) == (0.05, 10, "/var/log/j")


def test_a_key_is_the_same_however_it_is_named_or_held():
    frame = pandas.DataFrame({"id": [42], "n": [1]})
    given = [
        *(({"id": value}, "id") for value in (42, 42.0, Decimal("42.00"), numpy.float32(42), pyarrow.scalar(42))),
        *(({name: 42}, ["id"]) for name in ("ID", "Id ")),
        *(({"id": 42, "n": 1}, key) for key in (frame.columns[:1], {"id"}, pandas.Series(["id"]), deque(["id"]))),
        (SparkRow(id=42, n=SparkRow(a=1)), "id"),
        (frame.to_records(index=False)[0], "id"),
        (None, {"id": Decimal("42.0")}),
        (None, frame.iloc[0][["id"]]),
    ]
    with Ledger().run("j") as run:
        for row, key in given:
            run.reject(row, key=key)
        run.reject({"id": "042"}, key="id")
        run.reject({0: "a", 1: 42}, key=1)
        run.reject(["a", 42], key=0)
    events = only(Reject, published())
    assert [event.key for event in events] == [{"id": "42"}] * len(given) + [{"id": "042"}, {"1": "42"}, {"0": "a"}]
    assert '{"id":42,"n":{"a":1}}' in [event.record for event in events]


def test_an_absent_key_column_makes_no_key_and_is_logged_once(caplog):
    with Ledger().run("j") as run:
        for number in range(5):
            run.reject({"site": "x", "order": number}, key=["site", "order_id"])
    events = only(Reject, published())
    assert [(event.key, event.attributes) for event in events] == [
        ({}, {"no_key": "the row has no column 'order_id'"})
    ] * 5
    assert caplog.text.count("makes no bad record: the row has no column 'order_id'") == 1


def test_any_frame_is_rejected_whole_though_a_function_of_the_row_fails():
    rows = [{"id": 1}, {"id": 0}]
    table = pyarrow.Table.from_pylist(rows)
    with Ledger().run("j") as run:
        for frame in (table, duckdb.from_arrow(table), rows):
            run.reject_frame(frame, key="id", code="BAD", message=lambda row: 1 // row["id"])
    found = [(json.loads(event.record), event.errors[0]["message"]) for event in only(Reject, published())]
    assert found == [({"id": 1}, "1"), ({"id": 0}, None)] * 3


def test_overlapping_runs_share_one_sigterm_handler_and_leave_none():
    before, handlers = signal.getsignal(signal.SIGTERM), set()

    async def overlap(outer):
        async def one(turns):
            with outer.child("j"):
                handlers.add(signal.getsignal(signal.SIGTERM))
                for _ in range(turns):
                    await asyncio.sleep(0)

        await asyncio.gather(*(one(turns) for turns in range(1, 30)))

    with Ledger().run("outer") as outer:
        asyncio.run(overlap(outer))
    assert len(handlers) == 1
    assert signal.getsignal(signal.SIGTERM) is before


def test_breaking_out_of_a_generator_ends_its_run_well():
    def rows():
        with Ledger().run("j") as run, run.step("read"):
            yield from range(9)

    for _ in rows():
        break
    assert [event.status for event in published()] == ["STARTED", "STARTED", "SUCCEEDED", "SUCCEEDED"]


def test_keywords_override_the_settings_that_are_passed(topics):
    settings = Ledger(topics, rejects_topic="other").settings
    assert (settings.rejects_topic, settings.status_topic) == ("other", topics.status_topic)


class Base(orm.DeclarativeBase):
    pass


class Stored(Base):
    __tablename__ = "stored"
    id = sqlalchemy.Column(sqlalchemy.Integer, primary_key=True)


class WithProperty:
    def __init__(self):
        self._id, self.amount = 42, 1

    @property
    def id(self):
        return self._id


class Slotted:
    __slots__ = ("id",)


class MoreSlotted(Slotted):
    __slots__ = ("amount",)

    def __init__(self):
        self.id, self.amount = 42, 1


class Open(pydantic.BaseModel, extra="allow"):
    amount: int


def test_a_key_is_found_in_any_model_and_named_by_any_column():
    Base.metadata.create_all(engine := sqlalchemy.create_engine("sqlite://"))
    row = {"id": 42}
    with orm.Session(engine) as session, Ledger().run("j") as run:
        session.add(expired := Stored(id=42))
        session.commit()
        held = [expired, WithProperty(), MoreSlotted(), Open(id=42, amount=1)]
        held += [{"id": pyarrow.scalar(Decimal("42.00"))}]
        held += [make({"id": [42]}) for make in (pandas.DataFrame, polars.DataFrame, pyarrow.table)]
        keys = [Stored.id, Stored.__table__.primary_key, Stored.__table__.primary_key.columns, SparkRow(id=42)]
        for one, key in [*((one, "id") for one in held), *((row, key) for key in keys)]:
            run.reject(one, key=key)
    engine.dispose()
    assert [event.key for event in only(Reject, published())] == [{"id": "42"}] * (len(held) + len(keys))


@pytest.mark.parametrize(
    "frame",
    [
        pyarrow.table({"id": [1, 2, 3], "day": pyarrow.array([0, 3_000_000, 0], pyarrow.date32())}),
        polars.DataFrame({"id": [1, 2, 3], "day": polars.Series([0, 3_000_000, 0]).cast(polars.Date)}),
        pandas.Series([1, 2, 3], name="id"),
        polars.Series("id", [1, 2, 3]),
        {"id": [1, 2, 3], "day": ["a", "b", "c"]},
    ],
    ids=["Arrow, past the year 9999", "Polars, the same", "pandas column", "Polars column", "columns by name"],
)
def test_each_row_of_a_frame_is_kept_with_its_own_details(frame):
    details = {"key": iter(["id"]), "errors": iter(["low"]), "source_position": pandas.Index([7, 8, 9]), "mesage": "x"}
    with Ledger().run("j") as run:
        run.reject_frame(frame, **details)
    said = [(event.key["id"], event.source_position, len(event.errors)) for event in only(Reject, published())]
    assert said == [("1", "7", 1), ("2", "8", 1), ("3", "9", 1)]


def test_no_part_of_an_error_is_lost(tmp_path):
    error = {"code": "LOW", "field": "amount", "message": "too low"}
    with Ledger().run("j") as run, open(tmp_path / "in.csv", "w") as file:
        for errors in (tuple(error.values()), pandas.Series(error), pandas.DataFrame([error])):
            run.reject(errors=errors, source=file)
        run.reject(errors={"code": ["missing"], "amount": ["too low"]})
        run.reject(errors={"code": "LOW", "why": "too low"})
        run.count(read=b"12\n", written=polars.DataFrame({"len": [7]}))
    *alike, by_field, other_names = only(Reject, events := published())
    assert [(event.errors, event.source) for event in alike] == [([error], file.name)] * 3
    assert [(one["field"], one["message"]) for one in by_field.errors] == [("code", "missing"), ("amount", "too low")]
    assert other_names.errors == [{"code": "LOW", "field": None, "message": '{"why":"too low"}'}]
    assert (only(JobStatus, events)[-1].rows_read, only(JobStatus, events)[-1].rows_written) == (12, 7)
