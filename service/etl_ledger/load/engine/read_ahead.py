"""Read a source to its end before the target changes, in bounded memory."""

import pickle
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, Any

_CHUNK_ROWS = 2000


@contextmanager
def read_ahead(rows: Iterator[Any]) -> Iterator[Iterator[Any]]:
    """The rows wait in a temporary file that has no name, and so goes with the process."""
    chunks: deque[int | list[Any]] = deque()  # each one's size in the file, or its rows
    with TemporaryFile() as file:
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            try:
                chunks.append(file.write(pickle.dumps(chunk, pickle.HIGHEST_PROTOCOL)))
            except (pickle.PicklingError, TypeError, AttributeError):  # a column type of the job's may make any object
                chunks.append(chunk)
        file.seek(0)
        yield _read_back(file, chunks)


def _read_back(file: IO[bytes], chunks: deque[int | list[Any]]) -> Iterator[Any]:
    while chunks:
        chunk = chunks.popleft()
        yield from pickle.loads(file.read(chunk)) if isinstance(chunk, int) else chunk
