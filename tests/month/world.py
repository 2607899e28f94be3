"""The jobs, their schedules, and what befalls them all. Times are seconds from the start of the month."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

MINUTE, HOUR, DAY = 60, 3600, 86_400
TICK = 10  # the service reads and judges at most this often
SILENCE = 30 * MINUTE  # every run's limit
OVERDUE = 15 * MINUTE
QUIET_END = 3 * HOUR  # all goes well after the month, while a refilled database is watched

OWNERS = ["billing", "crm", "finance", "growth", "hr", "legal", "ops", "platform", "risk", "sales", "search", "supply"]
ZONES = ["UTC", "Europe/Paris", "America/New_York", "Australia/Sydney", "Asia/Tokyo", "Europe/London"]


class Size(NamedTuple):
    start: datetime
    days: int
    jobs: int
    outages: int
    trouble: float  # the share of a daily job's nights
    most_told: int  # times, of each story


# New York's clocks go forward on 8 March and Europe's on 29 March. Sydney's go back on 5 April.
FULL = Size(datetime(2026, 3, 6, tzinfo=UTC), days=31, jobs=300, outages=10, trouble=0.08, most_told=1000)
SHORT = Size(datetime(2026, 3, 26, tzinfo=UTC), days=5, jobs=64, outages=2, trouble=0.7, most_told=1)


class Span(NamedTuple):
    since: int
    until: int

    def overlaps(self, since, until):
        return self.since <= until and since < self.until


class Slot(NamedTuple):
    at: int
    batch: str | None
    expected: bool  # not if the clocks skip its time


class Schedule(NamedTuple):
    cron: str
    zone: str
    times: list[time]
    weekdays: range = range(7)

    def slots(self, size, dated):
        """Where a time comes twice, cron takes the first."""
        zone = ZoneInfo(self.zone)
        for day in (size.start.date() + timedelta(days=number) for number in range(-1, size.days + 2)):
            for local in (datetime.combine(day, clock, zone) for clock in self.times if day.weekday() in self.weekdays):
                moment = local.astimezone(UTC)
                at = int((moment - size.start).total_seconds())
                batch = f"{day}" if len(self.times) == 1 else f"{moment:%Y-%m-%dT%H:%M:%SZ}"
                if 0 <= at < size.days * DAY + QUIET_END:
                    yield Slot(at, batch if dated else None, moment.astimezone(zone).time() == local.time())

    def __str__(self):
        return self.cron if self.zone == "UTC" else f"CRON_TZ={self.zone} {self.cron}"


@dataclass(eq=False)
class Job:
    name: str
    owner: str  # who answers for it, whether it says so or has its parent's
    declares: dict
    parent: "Job | None" = None

    @property
    def ancestors(self):
        return [self.parent, *self.parent.ancestors] if self.parent else []


@dataclass(eq=False)
class Pipeline:
    """What one line of a crontab starts: a job, its parts, or a family with each parent before its children."""

    shape: str
    jobs: list[Job]
    slots: list[Slot]
    dated: bool
    parts: tuple = (None,)
    good_nights: int = 0
    has_been_slow: bool = False


@dataclass
class World:
    size: Size
    append_time: bool  # whether an event's arrival is Kafka's timestamp, and not the time of reading
    pipelines: list[Pipeline] = field(default_factory=list)
    outages: list[Span] = field(default_factory=list)
    holidays: dict[str, Span] = field(default_factory=dict)

    @property
    def end(self):
        return self.size.days * DAY

    def at(self, seconds):
        return self.size.start + timedelta(seconds=seconds)

    def up(self, seconds):
        """The first moment from then on at which the service runs."""
        return next((outage.until for outage in self.outages if outage.overlaps(seconds, seconds)), seconds)

    def heard(self, seconds):
        """The latest arrival that the ledger may note for an event that reaches Kafka then."""
        return seconds if self.append_time else self.up(seconds + TICK)


def make_world(rng, size, append_time):
    world = World(size, append_time)
    shapes = [
        "single",
        "family",
        "single",
        "single",
        "parts",
        "single",
        "frequent",
        "single",
        "single",
        "single",
        "family",
    ]
    while (left := size.jobs - sum(len(pipeline.jobs) for pipeline in world.pipelines)) > 0:
        number = len(world.pipelines)
        shape = shapes[number % len(shapes)] if left >= 5 else "single"
        if shape == "frequent" and number % 55 > 10:  # they have many runs, and each costs time
            shape = "single"
        if shape == "single" and number % 25 == 9:
            shape = "minor"
        world.pipelines.append(_pipeline(rng, size, number, shape))

    # An outage begins before some job's start, or while its troubles are being seen to.
    starts = sorted({slot.at for pipeline in world.pipelines for slot in pipeline.slots})
    share = (world.end - 2 * DAY) // size.outages
    for first in range(DAY + 6 * HOUR, world.end - DAY, share):
        start = rng.choice([at for at in starts if first <= at < first + share - 8 * HOUR])
        since = start + rng.choice([-20, -20, 3, 12, 25]) * MINUTE
        world.outages.append(Span(since, since + rng.choice([45, 95, 155, 275]) * MINUTE))

    in_use = sorted({pipeline.jobs[0].owner for pipeline in world.pipelines})
    for owner in rng.sample(in_use, max(1, size.days // 8)):
        since = rng.randrange(3, size.days - 1) * DAY + 37 * MINUTE
        world.holidays[owner] = Span(since, since + rng.choice([1, 2]) * DAY)
    return world


def _schedule(rng, number, shape):
    if shape == "frequent":
        times = [time(hour, minute) for hour in (6, 7) for minute in (0, 20, 40)]
        return Schedule("*/20 6-7 * * *", "Europe/Paris", times)
    if number % 40 == 3:
        return Schedule("0 */4 * * *", "UTC", [time(hour) for hour in range(0, 24, 4)])
    zone, hour = ("Europe/Paris", 2) if number == 0 else (rng.choice(ZONES), rng.choice([1, 2, 2, 6]))
    if number % 12 == 7:
        return Schedule(f"0 {hour} ? * MON-FRI", zone, [time(hour)], range(5))
    if number % 60 == 29:
        return Schedule(f"0 {hour} * * SAT-SUN", zone, [time(hour)], range(5, 7))
    return Schedule(f"0 {hour} * * *", zone, [time(hour)])


def _pipeline(rng, size, number, shape):
    schedule, owner = _schedule(rng, number, shape), OWNERS[number % len(OWNERS)]
    root = Job(f"{shape}{number}", owner, {"owner": owner, "schedule": str(schedule)})
    jobs, dated = [root], shape != "single" or number % 7 != 5
    if shape == "single":
        traits = [
            (number % 7 == 2, {"cumulative": True}),
            (number % 4 == 0, {"max_duration_seconds": HOUR}),
            (number % 3 == 0, {"min_rows": 100}),
            (number % 11 == 8, {"retry_grace_seconds": 5 * MINUTE}),
        ]
        for has, trait in traits:
            root.declares |= trait if has else {}
    if shape == "minor":
        root.declares["severity"] = "warning"
    if shape == "family":
        for name, parent in [("a", 0), ("a.x", 1), ("b", 0), ("b.y", 3)][: rng.choice([2, 3, 4])]:
            own = rng.choice([None, owner, rng.choice(OWNERS), rng.choice(OWNERS)])
            declares = {"owner": own, "schedule": str(schedule) if rng.random() < 0.6 else None}
            jobs.append(Job(f"{root.name}.{name}", own or jobs[parent].owner, declares, jobs[parent]))
    parts = ("eu", "us", "apac")[: rng.choice([2, 3])] if shape == "parts" else (None,)
    return Pipeline(shape, jobs, list(schedule.slots(size, dated)), dated, parts)
