"""The records of a CSV file whose writer quotes the values that need it."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from etl_ledger.adapters.files.table import MAX_LINE

STRAY_QUOTE = "its quotes do not pair up"


class Record(NamedTuple):
    number: int  # of its first line
    cells: list[str] | None
    text: str
    fault: str | None = None  # why it has no cells


def records(lines: Iterable[str], delimiter: str, spaced: bool = False) -> Iterator[Record]:
    """Those that are not blank. A stray quote costs only its own line."""
    source = iter(lines)
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while (line := again.popleft() if again else next(source, None)) is not None:
            taken.append(line)
            yield line

    csv.field_size_limit(MAX_LINE)
    number = 1
    while True:
        try:
            for cells in csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=spaced):
                if any(cell.strip() for cell in cells):
                    yield Record(number, cells, "".join(taken).rstrip("\n"))
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            yield Record(number, None, taken[0].rstrip("\n"), STRAY_QUOTE)
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()
