"""What a story is written with: the runs, what people do, and the pages that should follow."""

from dataclasses import dataclass
from typing import NamedTuple

from tests.month.world import HOUR, MINUTE, SILENCE, Job, Span

TAKES = 5 * MINUTE  # a usual run
PROMPT = 40  # a page may be this late: the ledger waits five seconds, and the service looks once a tick
MARGIN = MINUTE


class DoesNotFit(Exception):
    """The story does not suit this job or this night, or would not say plainly what is right. Tell another."""


class Event(NamedTuple):
    arrives: int
    stamped: int
    fields: dict  # a reject has no status


class Run(NamedTuple):
    job: Job
    run_id: str
    start: int
    end: int  # or its last sign of life


class Pause(NamedTuple):
    declared: int
    span: Span
    job: str | None = None
    owner: str | None = None


@dataclass(eq=False)
class Page:
    scene: "Scene"
    owner: str
    due: Span
    ends: Span | None = None  # None if it is still wrong when the month is over
    acknowledged: bool = False


class Scene:
    """One story on one pipeline. It begins at a scheduled start, and may take up later ones."""

    def __init__(self, world, rng, pipeline, index, name):
        self.world, self.rng, self.pipeline, self.name = world, rng, pipeline, name
        self.job, self.first, self.index = pipeline.jobs[0], pipeline.slots[index].at, index
        self.grace = self.job.declares.get("retry_grace_seconds", 90)
        self.events, self.runs, self.pages, self.pauses = [], [], [], []
        self.slow = self.wrong_clock = self.for_good = self.knows_of_holiday = self.hidden_by_outage = False
        self.last = self.first

    @property
    def slot(self):
        return self.pipeline.slots[self.index]

    @property
    def start(self):
        return self.slot.at + 1

    @property
    def batches_stand_alone(self):
        """Whether the next scheduled run leaves a failure as it is."""
        return self.pipeline.dated and not self.job.declares.get("cumulative")

    def needs(self, condition):
        if not condition:
            raise DoesNotFit

    def chance(self, share=0.5):
        return self.rng.random() < share

    def minutes(self, *choices):
        return self.rng.choice(choices) * MINUTE

    def next_slot(self):
        self.index += 1
        self.needs(self.index < len(self.pipeline.slots) and self.slot.expected)

    def comes_before_next_slot(self, seconds):
        later = self.pipeline.slots[self.index + 1 : self.index + 2]
        return not later or seconds + MARGIN < later[0].at

    def carry_on(self, until):
        """The schedule goes on, and all is well with those runs."""
        while not self.comes_before_next_slot(until):
            self.next_slot()
            self.usual()

    def run(self, start, end="SUCCEEDED", takes=TAKES, *, job=None, under=None, **more):
        """One attempt. With no `end` it is killed after `takes`.

        Its clock may be `ahead`. Its start or its end may be late: `start_late`, `end_late`. What it says within the
        span `spooled` arrives when that is over.
        """
        job, beats = job or self.job, more.pop("beats", 20 * MINUTE)
        ahead, start_late, end_late = (more.pop(name, 0) for name in ("ahead", "start_late", "end_late"))
        spooled = more.pop("spooled", Span(0, 0))
        read, rejected, code = more.pop("read", 1000), more.pop("rejected", 0), more.pop("code", None)
        fields = {"job": job.name, "run_id": f"r{self.first}-{len(self.runs)}", "batch_id": self.slot.batch}
        fields |= {"silence_limit_seconds": SILENCE} | job.declares | more
        if under:
            fields |= {"parent_job": under.job.name, "parent_run_id": under.run_id}
        told = [(start, start_late, {"status": "STARTED"})]
        told += [(at, 0, {"status": "RUNNING"}) for at in range(start + beats, start + takes + (not end), beats)]
        if end:
            counts = {"rows_read": read, "rows_written": read - rejected, "rows_rejected": rejected}
            told.append((start + takes, end_late, {"status": end, "status_code": code, **counts}))
        for at, delay, own in told:
            self.send(spooled.until if spooled.overlaps(at, at) else at + delay, at + ahead, fields | own)
        self.slow |= end == "SUCCEEDED" and takes > 10 * MINUTE
        self.wrong_clock |= bool(ahead)
        self.runs.append(Run(job, fields["run_id"], start, start + takes if end else told[-1][0]))
        return self.runs[-1]

    def send(self, arrives, stamped, fields):
        self.events.append(Event(arrives, stamped, fields))
        self.last = max(self.last, arrives)

    def family(self, start, changes=None, jobs=None, **fields):
        """Each job runs within its parent's run. `changes` has the keywords of those that do not simply succeed."""
        runs = {}
        for job in jobs or self.pipeline.jobs:
            depth = len(job.ancestors)
            own = {"takes": TAKES + 6 - 2 * depth} | fields | (changes or {}).get(job, {})
            runs[job] = self.run(start + depth, job=job, under=runs.get(job.parent), **own)
        return runs

    def usual(self, start=None, **fields):
        """All of the pipeline succeeds. Gives the time at which it is done."""
        runs = [self.family(start or self.start, part=part, **fields) for part in self.pipeline.parts]
        return runs[-1][self.job].end

    def page(self, due, latest=None, owner=None):
        """Someone is paged then, if the service is up."""
        self.pages.append(Page(self, owner or self.job.owner, Span(due, max(due, latest or due))))
        return self.pages[-1]

    def page_for_silence(self, run, owner=None, wait=0):
        return self.page(run.end + SILENCE, self.world.heard(run.end) + SILENCE + wait, owner)

    def end(self, page, at, latest=None):
        page.ends = Span(at, latest or at)
        self.last = max(self.last, page.ends.until)
        return page.ends.until

    def noticed(self, page, after=0):
        """When the person who was paged gets to it."""
        return self.world.up(max(self.world.up(page.due.until), after) + self.minutes(5, 20, 50, 110)) + 2 * MINUTE

    def acknowledge(self, page, after=0):
        page.acknowledged = True
        return self.end(page, self.noticed(page, after))

    def pause(self, since, until):
        declared = since - HOUR
        self.needs(self.world.up(declared) == declared)
        self.pauses.append(Pause(declared, Span(since, until), job=self.job.name))
        self.last = max(self.last, until)

    def settle(self):
        """Allow for the outages, and give the story up if its outcome turns on a few seconds."""
        world = self.world
        self.needs(self.last < world.end - HOUR and self.comes_before_next_slot(self.last))
        for job in [] if self.knows_of_holiday else self.pipeline.jobs:
            holiday = world.holidays.get(job.owner)
            self.needs(not holiday or not holiday.overlaps(self.first - HOUR, world.up(self.last) + HOUR))
        if self.wrong_clock and not world.append_time:  # only a prompt reading can show that a clock is wrong
            self.needs(not any(outage.overlaps(self.first, self.last + MARGIN) for outage in world.outages))
        pages, self.pages = self.pages, [page for page in self.pages if self._outlasts_outage(page)]
        self.hidden_by_outage = len(self.pages) < len(pages)

    def _outlasts_outage(self, page):
        world, up = self.world, self.world.up
        self.needs(page.due.until < world.end - HOUR)
        for span in filter(None, [page.due, page.ends]):
            self.needs(not any(span.since - MARGIN < out.since < span.until + MARGIN for out in world.outages))
        if page.ends and up(page.ends.until + MARGIN) == up(page.due.since):
            return False  # it came and went while the service was down
        page.due = Span(up(page.due.since), up(page.due.until) + PROMPT)
        if page.ends:
            self.needs(page.ends.since > page.due.until + MARGIN / 2)
            self.needs(not page.acknowledged or up(page.ends.since) == page.ends.since)
            page.ends = Span(up(page.ends.since), up(page.ends.until) + PROMPT)
        return True
