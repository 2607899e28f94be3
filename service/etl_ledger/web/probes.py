"""What /healthz and /readyz answer."""

import time

from etl_ledger.consumer.loop import Loop
from etl_ledger.settings import Settings


class Probes:
    """Each gives what is wrong, or None. Anyone may ask, so the words name no host and no user."""

    def __init__(self, loop: Loop, settings: Settings) -> None:
        self._loop = loop
        # One turn may wait out two transactions and a few requests to Kafka.
        self._stuck_after = 2 * settings.database_timeout_seconds + 30

    def liveness(self) -> str | None:
        """A restart mends a stuck loop. It does not mend an outage, so an outage passes."""
        still = time.monotonic() - self._loop.turned_at
        return f"the consumer has not turned for {still:.0f} s" if still > self._stuck_after else None

    def readiness(self) -> str | None:
        if self._loop.watcher.problem:
            return "waiting for Kafka; see the log"
        if not self._loop.joined:
            return "waiting for the topics, or to join the consumer group; see the log"
        return "not storing events just now; see the log" if self._loop.problem else self.liveness()
