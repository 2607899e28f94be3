"""The background thread of an open run."""

import threading
import time
from collections.abc import Callable

_TICK_SECONDS = 1.0


def start(interval: float, beat: Callable[[], None], tick: Callable[[], None], stop: threading.Event) -> None:
    """Until `stop` is set, call `beat` every `interval` seconds, and `tick` at once and at least every second."""

    def loop() -> None:
        beat_at = time.monotonic() + interval
        tick()
        while not stop.wait(min(_TICK_SECONDS, interval)):
            tick()
            if time.monotonic() >= beat_at:
                beat_at = time.monotonic() + interval
                beat()

    threading.Thread(target=loop, name="etl-ledger-heartbeat", daemon=True).start()
