"""A job's rejected rows in each batch, for its charts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import Connection, case, func, select

from etl_ledger.store.ingest.counts import OTHER
from etl_ledger.store.queries.counting import attempts, retries
from etl_ledger.store.queries.counting.sums import row_figures, total
from etl_ledger.store.queries.results import Run
from etl_ledger.store.tables import job_control, reject_causes

MAX_NAMES = 100
_TICK = timedelta(microseconds=1)  # `until` is exclusive

_c, _g = job_control.c, reject_causes.c


class BatchRejects(Struct, frozen=True):
    """A job's rejected rows in one batch, counted as a report does. A run with no batch is listed by its `run_id`.

    `by_step` and `by_code` each have every stored row once, and `not_stored` has the rest of `rejected`. The runs and
    attempts that count lie between `since` and `until`.
    """

    batch_id: str | None
    run_id: str | None
    at: datetime
    by_step: dict[str, int]
    by_code: dict[str, int]
    rejected: int
    not_stored: int
    estimated: bool
    since: datetime
    until: datetime


def rejects_by_batch(conn: Connection, job: str, runs: Sequence[Run]) -> list[BatchRejects]:
    """The whole of each batch that one of these runs is in, in the order of the runs."""
    in_batches = _c.batch_id.in_({run.batch_id for run in runs if run.batch_id})
    these = [_c.job == job, in_batches | retries.among([run.id for run in runs])]
    these.append(retries.counts(retries.done_again(conn, these, job)))
    batch = func.nullif(_c.batch_id, "")
    ids = [batch.label("batch"), case((batch.is_(None), _c.run_id)).label("run")]

    first_errors = (_g.position == 0, _g.disposition == "REJECTED")
    found = attempts.tally(conn, these, [*ids, _g.step, _g.code], *first_errors)
    steps: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    codes: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for (batch_id, run_id, step, code), count in found.rejects.items():
        steps[batch_id, run_id][step or ""] += count
        codes[batch_id, run_id][code or ""] += count

    since = func.coalesce(_c.attempt_since, _c.first_event_at)
    times = func.min(_c.first_event_at), func.min(since), func.max(_c.last_event_at)
    query = select(*ids, *times, total(row_figures(job_control)["rejected"]), total(_c.rejects_stored))
    bars = {}
    for row in conn.execute(query.where(*these).group_by(*ids)):
        batch_id, run_id, at, first, last, rejected, stored = list(row)
        key, rejected, stored = (batch_id, run_id), int(rejected), int(stored)
        named = _with_others(steps[key], stored), _with_others(codes[key], stored)
        bars[key] = BatchRejects(*key, at, *named, rejected, rejected - stored, found.estimated, first, last + _TICK)
    in_order = dict.fromkeys((run.batch_id or None, None if run.batch_id else run.run_id) for run in runs)
    return [bars[key] for key in in_order if key in bars]


def _with_others(counts: Counter[str], stored: int) -> dict[str, int]:
    named = Counter(dict(counts.most_common(MAX_NAMES)))
    named[OTHER] += stored - named.total()
    return dict(+named)
