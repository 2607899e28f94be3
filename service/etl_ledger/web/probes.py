"""What /healthz and /readyz answer."""

import time

from etl_ledger.consumer.loop import Loop
from etl_ledger.settings import Settings

# One iteration of the consumer's loop may wait out two transactions, and this much for Kafka.
SLACK_SECONDS = 30


class Probes:
    """Each gives what is wrong, or None. Anyone may ask, so the words name no host and no user."""

    def __init__(self, loop: Loop, settings: Settings) -> None:
        self._loop = loop
        self._stuck_after = 2 * settings.database_timeout_seconds + SLACK_SECONDS

    def liveness(self) -> str | None:
        """A restart mends a stuck loop. It does not mend an outage, so an outage passes."""
        still = time.monotonic() - self._loop.turned_at
        return f"the consumer has not turned for {still:.0f} s" if still > self._stuck_after else None

    def readiness(self) -> str | None:
        """It passes while the database is down, since taking events over HTTP needs only Kafka."""
        if self._loop.watcher.problem:
            return "waiting for Kafka; see the log"
        if not self._loop.joined:
            return "waiting for the topics, or to join the consumer group; see the log"
        if not self._loop.started:
            return "waiting for the database's migration; see the log"
        return self.liveness()
