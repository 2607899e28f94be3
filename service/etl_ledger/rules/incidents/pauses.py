"""Which pauses cover a job, and until when."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from etl_ledger.rules.incidents.model import Pause

LATEST_END = datetime(3000, 1, 1, tzinfo=UTC)  # so that the start after a pause is still a date


def covering(pauses: Iterable[Pause], jobs: Collection[str], owners: Collection[str | None]) -> list[Pause]:
    return [pause for pause in pauses if (pause.job in jobs if pause.job else pause.owner in owners)]


def paused_until(pauses: Iterable[Pause], moment: datetime) -> datetime | None:
    return max((pause.until for pause in pauses if pause.since <= moment < pause.until), default=None)
