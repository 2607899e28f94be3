"""A job's declared schedule: a cron expression, optionally after `CRON_TZ=<zone> `."""

from datetime import UTC, datetime, tzinfo
from itertools import islice
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


_MOST_SKIPPED = 100  # more than the minutes of the hour that is skipped
_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


def _plain(expression: str) -> str:
    """Without two forms that many schedulers take and cronsim does not: `?`, and days that run past Sunday."""
    *times, day, month, weekdays = expression.upper().split()
    weekdays = ",".join(map(_through_sunday, weekdays.split(",")))
    return " ".join([*times, "*" if day == "?" else day, month, "*" if weekdays == "?" else weekdays])


def _through_sunday(days: str) -> str:
    """SAT-SUN as 6,0, and FRI-MON as 5,6,0,1."""
    numbers = {name: number for number, name in enumerate(_DAYS)} | {str(number): number for number in range(8)}
    first, _, last = days.partition("-")
    if first in numbers and last in numbers and numbers[first] > numbers[last]:
        return ",".join(str(day % 7) for day in range(numbers[first], numbers[last] + 8))
    return days


def next_start(schedule: str, after: datetime) -> datetime:
    """The first scheduled start after `after`. Raises ValueError, with the cause, for a bad schedule."""
    words = schedule.split()
    zone: tzinfo = UTC
    if words and words[0].upper().startswith(("CRON_TZ=", "TZ=")):
        try:
            zone = ZoneInfo(words.pop(0).partition("=")[2])
        except Exception:  # it searches files and packages by that name, and each has its own errors
            raise ValueError("the time zone is unknown; give one such as CRON_TZ=Europe/Paris") from None
    expression = " ".join(words)
    expression = _SHORTHANDS.get(expression.lower(), expression)
    if len(expression.split()) != 5 or len(expression) > 500:
        raise ValueError("a cron expression has five fields, such as '0 2 * * *'")
    try:
        # In the hour that repeats when the clocks go back, the first of these may lie before `after`.
        cron = CronSim(_plain(expression), after.astimezone(zone))
        # A time that is skipped when the clocks go forward comes as 03:00. Some schedulers run then, and some do not.
        starts = (
            start.astimezone(UTC)
            for start in islice(cron, _MOST_SKIPPED)
            if start.hour in cron.hours and start.minute in cron.minutes
        )
        return next(start for start in starts if start > after)
    except CronSimError as error:
        raise ValueError(f"not a cron expression: {error}") from None
    except StopIteration:
        raise ValueError("the cron expression never comes round") from None
