"""The driver's part in rejecting a Spark frame. Rows stay on the executors, and only counts come back."""

import json
import logging
import pickle
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
from pyspark import cloudpickle  # type: ignore[import-not-found]
from pyspark.sql import functions, types  # type: ignore[import-not-found]

from etl_ledger.events.log_once import warn_once
from etl_ledger.producer import arguments
from etl_ledger.producer.delivery.remote import Destination
from etl_ledger.producer.frames import spark_json
from etl_ledger.producer.frames.details import without
from etl_ledger.producer.frames.reading import distinct_names
from etl_ledger.producer.frames.spark_task import Computed, Tally, Task
from etl_ledger.producer.rejects import Origin
from etl_ledger.producer.reporter import Reporter

log = logging.getLogger(__name__)

_JSON_KEYS = (types.StringType, types.IntegralType)


def publish(frame: Any, details: Mapping[str, Any], origin: Origin, reporter: Reporter) -> bool:
    """Publish and count the frame's rows, and say whether each became an event. It runs the frame once."""
    if hasattr(type(frame), "to_spark"):  # pandas on Spark, where a named index is most often the key
        frame = (frame.reset_index() if all(frame.index.names) else frame).to_spark()
    if frame.isStreaming:
        warn_once("reject_frame takes no streaming frame, and sent nothing; call it inside foreachBatch")
        return False
    try:
        tallies = _run_tasks(frame, details, origin, reporter.destination())
    except Exception as error:
        tallies = [Tally(unread=_count(frame), fault=f"Spark failed with {_kind_of(error)}; its log has the cause")]
        finished = False
    else:
        finished = not any(tally.unread for tally in tallies)

    for tally in tallies:
        reporter.count_elsewhere(origin.step, "REJECTED", tally.rejected, tally.keyed)
        reporter.count_elsewhere(origin.step, "FLAGGED", tally.flagged, tally.keyed)
        for text in tally.warnings:
            warn_once(text)
    # Rows that were not sent are counted too. That is how the service knows that they are missing.
    unread, unsent = sum(tally.unread for tally in tallies), sum(tally.unsent for tally in tallies)
    word = details.get("disposition")
    reporter.count_elsewhere(origin.step, arguments.disposition(word if isinstance(word, str) else None), unread)
    if unsent:
        log.error(
            "etl-ledger: %d REJECTS ARE MISSING: the executors could not send them (%s). They are in the executors'"
            " spools, and are lost with those, unless `etl-ledger flush` runs there first",
            *(unsent, next(tally.fault for tally in tallies if tally.unsent)),
        )
    if not finished:
        fault = next(tally.fault for tally in tallies if tally.unread or len(tallies) == 1)
        log.error("etl-ledger: REJECTS ARE MISSING from a Spark frame of %s rows: %s", unread or "unknown", fault)
    return finished


def _run_tasks(frame: Any, details: Mapping[str, Any], origin: Origin, destination: Destination) -> list[Tally]:
    columns: list[Any] = []
    pickled = {name: _pickled(name, value, frame, columns) for name, value in details.items()}
    texts, row_type, computed_type = as_texts(frame, columns)
    # The shuffle brings identical rows together, to be numbered. It also keeps them, so a task that is retried reads
    # the same values even if the frame has a random column.
    texts = texts.repartition("row").sortWithinPartitions("row", "computed")
    task = Task(origin, destination, datetime.now(UTC), secrets.token_bytes(16), row_type, computed_type, pickled)
    run = _on_an_executor(pickle.dumps(task))

    def with_arrow(batches: Iterable[Any]) -> Iterator[Any]:
        import pyarrow  # type: ignore[import-untyped]

        rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
        yield pyarrow.record_batch({"tally": run(rows)})

    if ".connect." in type(texts).__module__:  # Spark Connect has no RDDs, and Spark itself may have no pyarrow
        results = [row.tally for row in texts.mapInArrow(with_arrow, "tally string").collect()]
    else:
        results = texts.rdd.mapPartitions(run).collect()
    return [msgspec.json.decode(text, type=Tally) for text in results]


def _on_an_executor(pickled_task: bytes) -> Callable[[Iterable[Sequence[str]]], list[str]]:
    """Spark copies an inner function whole. This one names nothing of ours, so it runs where we are not installed."""

    def run(rows: Iterable[Sequence[str]]) -> list[str]:
        try:
            task = pickle.loads(pickled_task)
        except Exception as error:
            cause = error if isinstance(error, ImportError) else type(error).__name__
            fault = f"install the driver's version of etl-ledger in the executors' Python ({cause})"
            return [json.dumps({"unread": sum(1 for _ in rows), "fault": fault})]
        return [task.run(rows).as_json()]

    return run


def as_texts(frame: Any, columns: Sequence[Any] = ()) -> tuple[Any, Any, Any]:
    """A frame of each row's JSON and that of these Columns, and the two types to read them by."""
    both = frame.select(functions.struct("*").alias("row"), functions.struct(*columns).alias("computed"))
    both = both.select(*(_writable(functions.col(one.name), one.dataType).alias(one.name) for one in both.schema))
    texts = both.select(*(functions.to_json(name, spark_json.OPTIONS).alias(name) for name in both.columns))
    return texts, both.schema["row"].dataType.jsonValue(), both.schema["computed"].dataType.jsonValue()


def _writable(column: Any, kind: Any) -> Any:
    """JSON would lose a repeated name, and Spark writes a map's key as it holds it: a date as a number of days."""
    if _is_writable(kind):
        return column
    if isinstance(kind, types.ArrayType):
        return functions.transform(column, lambda item: _writable(item, kind.elementType))
    if isinstance(kind, types.MapType):
        values = functions.transform_values(column, lambda _, value: _writable(value, kind.valueType))
        return values if isinstance(kind.keyType, _JSON_KEYS) else functions.map_entries(values)
    numbered = column.cast(types.StructType([types.StructField(f"c{at}", one.dataType) for at, one in enumerate(kind)]))
    fields = [_writable(numbered[f"c{at}"], one.dataType) for at, one in enumerate(kind)]
    named = (field.alias(name) for field, name in zip(fields, distinct_names(kind.names), strict=True))
    return functions.when(column.isNotNull(), functions.struct(*named))


def _is_writable(kind: Any) -> bool:
    if isinstance(kind, types.StructType):
        return len(set(kind.names)) == len(kind) and all(_is_writable(one.dataType) for one in kind)
    if isinstance(kind, types.MapType):
        return isinstance(kind.keyType, _JSON_KEYS) and _is_writable(kind.valueType)
    return not isinstance(kind, types.ArrayType) or _is_writable(kind.elementType)


def _pickled(name: str, value: Any, frame: Any, columns: list[Any]) -> bytes:
    """A detail as it goes to the executors. Its Columns are added to `columns`, for Spark to work out."""

    def replaced(part: Any) -> Any:
        if _is_column(part):
            column = part.alias(label := f"c{len(columns)}")
            frame.select(functions.struct(column)).schema  # noqa: B018 - a mistake in it raises here, and not for all
            columns.append(column)
            return Computed(label)
        if type(part) is dict:
            return {label: replaced(item) for label, item in part.items()}
        return type(part)(map(replaced, part)) if type(part) in (list, tuple) else part

    try:
        parts = value if type(value) in (list, tuple) else [value]
        if name == "key" and any(map(_is_column, parts)):
            parts = [functions.col(part) if isinstance(part, str) else part for part in parts]
            value = dict(zip(frame.select(*parts).columns, parts, strict=True))
        return bytes(cloudpickle.dumps(replaced(value)))
    except Exception as error:  # such as a function that uses the session, or a Column that the frame lacks
        warn_once(f"Spark cannot use reject_frame's {name} ({_kind_of(error)}); the rows are sent without it")
        return pickle.dumps(without(name))


def _is_column(value: Any) -> bool:
    return type(value).__name__ == "Column" and type(value).__module__.startswith("pyspark.")


def _count(frame: Any) -> int:
    with suppress(Exception):  # the frame itself may be what failed
        return int(frame.count())
    return 0


def _kind_of(error: Exception) -> str:
    """Not its message, which may quote a row."""
    with suppress(Exception):  # only Spark's own errors have a condition
        if condition := error.getCondition():  # type: ignore[attr-defined]
            return str(condition)
    return type(error).__name__
