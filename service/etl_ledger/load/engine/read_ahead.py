"""Read a source to its end before the target changes, in bounded memory."""

import pickle
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, Any

_A_BATCH = 2000


@contextmanager
def read_ahead(rows: Iterator[Any]) -> Iterator[Iterator[Any]]:
    """The rows wait in a temporary file that has no name, and so goes with the process."""
    batches: deque[int | list[Any]] = deque()  # each one's size in the file, or its rows
    with TemporaryFile() as file:
        while batch := list(islice(rows, _A_BATCH)):
            try:
                batches.append(file.write(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)))
            except (pickle.PicklingError, TypeError, AttributeError):  # a column type of the job's may make any object
                batches.append(batch)
        file.seek(0)
        yield _read_back(file, batches)


def _read_back(file: IO[bytes], batches: deque[int | list[Any]]) -> Iterator[Any]:
    while batches:
        batch = batches.popleft()
        yield from pickle.loads(file.read(batch)) if isinstance(batch, int) else batch
