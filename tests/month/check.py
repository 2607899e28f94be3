"""Compare the alerts that fired with the pages that the stories call for."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tests.ledger_state import carry_decisions, empty_ledger
from tests.month.scene import PROMPT, Scene
from tests.month.service import Alert, Service, is_for
from tests.month.world import DAY, HOUR, SILENCE
from tests.support import rows


class Mismatch(NamedTuple):
    kind: str  # missed, extra, or wrong: it changed, came back or ended at the wrong time
    text: str


@dataclass
class Result:
    mismatches: list[Mismatch] = field(default_factory=list)
    delays: list[int] = field(default_factory=list)  # of each page, from the first moment at which it was right
    still_wrong: int = 0  # the pages that the refilled database was held to
    steps: int = 0

    def count(self, kind):
        return sum(mismatch.kind == kind for mismatch in self.mismatches)

    def __str__(self):
        return "\n\n".join(mismatch.text for mismatch in self.mismatches)


def check(db, month, refill=True):
    result = Result()
    _check_live(Service(db, month).live(), result)
    if refill:
        with empty_ledger(db) as other:
            carry_decisions(db, other)
            _check_refilled(Service(other, month).refill(), result)
    return result


def _check_live(service, result):
    result.steps, alerts = service.steps, _critical(service)
    for page in service.month.pages:
        alert = _take(alerts, page, *page.due)
        if not alert:
            result.mismatches.append(_describe(service, "missed", f"{page.owner} was not paged", page.scene))
            continue
        result.delays.append(alert.began - page.due.since)
        if not (page.ends.since <= (alert.ended or 0) <= page.ends.until if page.ends else alert.ended is None):
            alert.faults.add("it did not end when it should")
        if alert.faults:
            result.mismatches.append(_describe(service, "wrong", f"{alert.id}: {sorted(alert.faults)}", page.scene))
    for alert in alerts:
        result.mismatches.append(_describe(service, "extra", f"{alert.id} paged", _scene_of(service.month, alert)))


def _check_refilled(service, result):
    """With no append time, wrong clocks are taken at their word, and silence counts from the refill."""
    month, world = service.month, service.world
    unknowable = [] if world.append_time else [scene for scene in month.scenes if scene.wrong_clock]
    unjudged = {job.name for scene in unknowable for job in scene.pipeline.jobs}
    alerts = [alert for alert in _critical(service) if alert.job not in unjudged]
    latest = world.end + PROMPT + (0 if world.append_time else SILENCE)
    for page in month.pages:
        if not page.ends and page.scene.job.name not in unjudged:
            result.still_wrong += 1
            alert = _take(alerts, page, world.end, latest)
            if not alert or alert.ended or alert.faults:
                what = f"after the refill {page.owner} has no steady alert"
                result.mismatches.append(_describe(service, "missed", what, page.scene))
    for alert in alerts:
        what = f"after the refill {alert.id} paged"
        opened_at = rows(service.db, "incidents", id=alert.id)
        began = (opened_at[0].opened_at - world.size.start).total_seconds() if opened_at else None
        result.mismatches.append(_describe(service, "extra", what, _scene_of(month, alert, began)))


def _critical(service):
    return [alert for alert in service.alerts.values() if alert.severity == "critical"]


def _take(alerts, page, since, until):
    alert = next((alert for alert in alerts if is_for(alert, page) and since <= alert.began <= until), None)
    if alert:
        alerts.remove(alert)
    return alert


def _scene_of(month, alert: Alert, at=None):
    own = [scene for scene in month.scenes if alert.job in (job.name for job in scene.pipeline.jobs)]
    begun = [scene for scene in own if scene.first <= (at or alert.began)] or own
    return ([scene for scene in begun[-3:] if scene.name != "all_is_well"] or begun)[-1]


def _describe(service, kind, what, scene: Scene):
    """The story, and what the ledger made of it."""
    world, names = service.world, [job.name for job in scene.pipeline.jobs]

    def when(*times):
        return " to ".join("never" if at is None else f"{world.at(at):%m-%d %H:%M:%S}" for at in times)

    def filled(row):
        return " ".join(f"{name}={value}".removesuffix("+00:00") for name, value in row._mapping.items() if value)

    lines = [f"{kind}: {what}, in {scene.name} of {scene.job.name} at {when(scene.first)}"]
    lines += [f"  job {job.name} of {job.owner}: {job.declares}" for job in scene.pipeline.jobs]
    lines += [f"  outage {when(*out)}" for out in world.outages if out.overlaps(scene.first, scene.last + HOUR)]
    lines += [f"  pause {when(*pause.span)}" for pause in scene.pauses]
    for arrives, stamped, fields in sorted(scene.events, key=lambda event: event.arrives):
        said = " ".join(filter(None, map(fields.get, ["job", "run_id", "batch_id", "part", "run_kind", "status"])))
        lines.append(f"  {when(arrives)} {said}" + (f", stamped {when(stamped)}" if stamped != arrives else ""))
    for page in scene.pages:
        ends = f"{'acknowledged' if page.acknowledged else 'ends'} {when(*page.ends or [None])}"
        lines.append(f"  should page {page.owner} {when(*page.due)}, {ends}")
    for alert in _critical(service):
        if alert.job in names and (alert.began >= world.end or scene.first <= alert.began <= scene.last + DAY):
            lines.append(f"  alert {alert.id} {alert.kind} for {alert.owner} {when(alert.began, alert.ended)}")
            lines += [f"    incident {filled(row)}" for row in rows(service.db, "incidents", id=alert.id)]
            lines += [f"    finding {filled(row)}" for row in rows(service.db, "findings", incident_id=alert.id)]
    return Mismatch(kind, "\n".join(lines))
