"""A second process that writes a backlog's batches, so that decoding and writing do not share an interpreter lock.

It is only a quicker way. It starts with the first backlog, and whatever it does not store is written here instead,
where every fault is dealt with. A write is all or nothing, and a repeat adds nothing.
"""

import logging
import pickle
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from queue import Empty, SimpleQueue

from msgspec import msgpack

from etl_ledger.consumer import interpreter
from etl_ledger.errors import Unavailable
from etl_ledger.store.db.database import Database
from etl_ledger.store.ingest.batch import RejectRow, WriteBatch
from etl_ledger.store.ingest.write import Outcomes, write

log = logging.getLogger(__name__)

FEWEST_REJECTS = 1000  # a smaller batch is no backlog, or has large rows, and costs Python little either way
RESTART_SECONDS = 60.0
_MOST_TIMEOUTS = 4  # a write may take several transactions

_ORIGIN_ID = RejectRow._fields.index("origin_id")


class WriterProcess:
    def __init__(self, db: Database, writers: int) -> None:
        self._db, self._writers = db, writers
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._free: SimpleQueue[Connection] = SimpleQueue()  # a line to each of its threads that has no work
        self._start_at = 0.0

    def write(self, batch: WriteBatch, expect_repeats: bool) -> Outcomes | None:
        """None if it has not stored the batch. Raises Unavailable, for which a second try would only wait again."""
        if len(batch.rejects) < FEWEST_REJECTS or batch.statuses or batch.letters:
            return None
        process, free = self._started()
        try:
            line = free.get_nowait()
        except Empty:
            return None
        try:
            _send(line, batch, expect_repeats)
            if not line.poll(self._db.timeout * _MOST_TIMEOUTS):
                raise TimeoutError("it does not answer")
            answer: Outcomes | Unavailable | None = line.recv()
        except (OSError, EOFError) as error:
            log.warning("the writing process has stopped (%s); going on without it", type(error).__name__)
            line.close()
            self._stop(process)
            return None
        free.put(line)
        if isinstance(answer, Unavailable):
            raise answer
        return answer

    def _started(self) -> tuple["subprocess.Popen[bytes] | None", SimpleQueue[Connection]]:
        with self._lock:
            if not self._process and time.monotonic() >= self._start_at:
                self._start_at = time.monotonic() + RESTART_SECONDS
                try:
                    self._start()
                except OSError as error:
                    log.warning("the writing process cannot be started (%s); going on without it", error.strerror)
            return self._process, self._free

    def _start(self) -> None:
        ours, theirs = zip(*(Pipe() for _ in range(self._writers)), strict=True)
        numbers = [line.fileno() for line in theirs]
        command = [sys.executable, "-P", "-m", __name__, *map(str, numbers)]
        self._process = subprocess.Popen(command, pass_fds=numbers, stdin=subprocess.DEVNULL)
        ours[0].send(self._db.settings)
        for line in theirs:
            line.close()
        for line in ours:
            self._free.put(line)

    def _stop(self, process: "subprocess.Popen[bytes] | None") -> None:
        with self._lock:
            if process and process is self._process:
                process.kill()
                process.wait()
                self._process, self._free = None, SimpleQueue()

    def close(self) -> None:
        self._stop(self._process)


def _send(line: Connection, batch: WriteBatch, expect_repeats: bool) -> None:
    """The rows go apart from the rest, since pickle takes ten times as long over them."""
    rest = replace(batch, rejects=[], _origins={}, _alike={})
    line.send_bytes(pickle.dumps((rest, batch.origins(), expect_repeats)))
    line.send_bytes(msgpack.encode([(row[:-1], record_id) for row, record_id in batch.rejects]))


def _receive(line: Connection) -> tuple[WriteBatch, bool]:
    batch, origins, expect_repeats = pickle.loads(line.recv_bytes())
    rows = msgpack.decode(line.recv_bytes())
    for index, (row, record_id) in enumerate(rows):  # in place, so that only one form is in memory
        rows[index] = tuple.__new__(RejectRow, (*row, origins[row[_ORIGIN_ID]])), record_id
    batch.rejects = rows
    return batch, expect_repeats


def _answer(db: Database, batch: WriteBatch, expect_repeats: bool) -> Outcomes | Unavailable | None:
    try:
        return write(db, batch, expect_repeats=expect_repeats)
    except Unavailable as outage:
        return outage
    except Exception:
        return None


def _serve(db: Database, line: Connection) -> None:
    with line:
        try:
            while True:
                line.send(_answer(db, *_receive(line)))
        except (OSError, EOFError):  # the service has ended, in whatever way
            return


def _main() -> None:
    for number in (signal.SIGTERM, signal.SIGINT):  # the service still needs it for its last batches
        signal.signal(number, signal.SIG_IGN)
    lines = [Connection(int(number)) for number in sys.argv[1:]]
    db = Database(lines[0].recv(), connections=len(lines))
    interpreter.tune()
    threads = []
    for line in lines:
        threads.append(threading.Thread(target=_serve, args=[db, line]))
        threads[-1].start()
    for thread in threads:  # once this thread has ended, no other may be started
        thread.join()


if __name__ == "__main__":
    _main()
