"""The geometry of the console's charts, in percentages. The templates draw it as SVG."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from etl_ledger.store.queries.counting.batches import BatchRejects
from etl_ledger.store.queries.results import (
    Run,
    Step,
)

MAX_SERIES = 6
OTHERS = "others"
NOT_STORED = "(not stored)"
_FEWEST_SLOTS = 10  # or one bar would fill the chart


class Piece(NamedTuple):
    series: str
    value: float
    y: float
    height: float


class Bar(NamedTuple):
    x: float
    width: float
    pieces: list[Piece]


class Chart(NamedTuple):
    bars: list[Bar]
    series: list[str]
    top: float


def _round_up(most: float, seconds: bool) -> float:
    """To a figure whose half is round too."""
    unit = next((size for size in (3600, 60) if seconds and most > size), 1)
    power = 10 ** math.floor(math.log10(max(most / unit, 2)))
    return float(unit * next(top for n in (1, 2, 3, 4, 6, 8, 10) if (top := n * power) >= most / unit and top % 2 == 0))


def stacked(columns: Sequence[Mapping[str, float]], seconds: bool = False) -> Chart:
    """A bar for each column. The largest series keep their names, and the rest become one."""
    totals: Counter[str] = Counter()
    for column in columns:
        totals.update(column)
    series = [name for name, _ in totals.most_common(MAX_SERIES)]
    if len(totals) > MAX_SERIES:
        series[-1] = OTHERS
    top = _round_up(max((sum(column.values()) for column in columns), default=0), seconds)
    slot = 100 / max(len(columns), _FEWEST_SLOTS)
    bars = []
    for index, column in enumerate(columns):
        merged: dict[str, float] = dict.fromkeys(series, 0)
        for name, value in column.items():
            merged[name if name in merged else OTHERS] += value
        pieces, y = [], 100.0
        for name, value in merged.items():
            if value:
                height = min(y, max(100 * value / top, 1))
                y -= height
                pieces.append(Piece(name, value, round(y, 2), round(height, 2)))
        bars.append(Bar(round((index + 0.14) * slot, 2), round(0.72 * slot, 2), pieces))
    return Chart(bars, series, top)


def rejects(batches: Sequence[BatchRejects], by: Literal["step", "code"]) -> Chart:
    """Each bar is as high as its batch's rejected rows, with those that were declared and are not stored."""
    stored = [Counter(batch.by_step if by == "step" else batch.by_code) for batch in batches]
    return stacked([one + Counter({NOT_STORED: batch.not_stored}) for one, batch in zip(stored, batches, strict=True)])


def durations(runs: Sequence[Run]) -> Chart:
    return stacked([{run.status: run.duration_seconds or 0} for run in runs], seconds=True)


def timeline(parts: Sequence[Run | Step]) -> list[tuple[float, float]]:
    """Where each run or step starts within the time of all, and how long it lasts."""
    spans: list[tuple[datetime, datetime]] = [
        (part.started_at or part.last_event_at, part.ended_at or part.last_event_at) for part in parts
    ]
    if not spans:
        return []
    first = min(start for start, _ in spans)
    whole = max((end - first).total_seconds() for _, end in spans) or 1
    shares = (((start - first).total_seconds() / whole, (end - start).total_seconds() / whole) for start, end in spans)
    return [(round(min(100 * start, 98.5), 2), round(max(100 * length, 1.5), 2)) for start, length in shares]
