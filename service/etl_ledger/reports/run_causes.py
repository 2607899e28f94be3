"""A run's rejects by cause: which are new, which are of the step that failed, and a few rows of each."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import asdict
from sqlalchemy import Connection

from etl_ledger.rules.run_state import within
from etl_ledger.rules.statuses import FAILURES
from etl_ledger.store.queries import find_rejects, find_runs, run_totals
from etl_ledger.store.queries.counting import first_seen
from etl_ledger.store.queries.counting.attempts import MAX_KEYS
from etl_ledger.store.queries.counting.first_seen import CauseKey
from etl_ledger.store.queries.find_attempts import ShownAttempt
from etl_ledger.store.queries.results import Cause, Run, StoredReject

MAX_CAUSES = 20
SAMPLES = 3


class ExplainedCause(Cause, frozen=True):
    """`first_seen_at` is when the job first had it, and null if only repairs have.

    `in_last_good_run` is null if the job had not succeeded before, and in a repair. `of_failed_step` is null unless the
    run has steps and has failed.
    """

    in_last_good_run: int | None
    first_seen_at: datetime | None
    new: bool
    of_failed_step: bool | None
    samples: list[StoredReject]


class RunCauses(NamedTuple):
    causes: list[ExplainedCause]
    more: bool
    estimated: bool
    of_other_attempts: int
    last_good_run_id: str | None


def _key(cause: Cause) -> CauseKey:
    return cause.step, cause.code, cause.field


def of_run(conn: Connection, run: Run, shown: ShownAttempt) -> RunCauses:
    """The first MAX_CAUSES of the attempt that it shows: the failed step's, then the new, then the commonest."""
    is_repair = run.run_kind == "REPAIR"  # a few chosen rows, which compare with no load
    good_run_id = None if is_repair else find_runs.last_good_before(conn, run)
    others = 0
    if shown.since or shown.until:
        others = run_totals.stored_in_all_attempts(conn, run.job, run.run_id) - run.rejects_stored - run.flagged_stored
    causes, estimated = run_totals.causes_of_run(conn, run.job, run.run_id, MAX_KEYS)
    if not causes:
        return RunCauses([], False, False, others, good_run_id)

    before: Counter[CauseKey] = Counter()
    for cause in run_totals.causes_of_run(conn, run.job, good_run_id, MAX_KEYS)[0] if good_run_id else ():
        before[_key(cause)] += cause.rejects
    seen = first_seen.of_causes(conn, run, set(map(_key, causes)))
    new_from = None if is_repair else first_seen.new_from(conn, run)
    new = {key for key, moment in seen.items() if new_from and moment >= new_from}

    def of_failed_step(cause: Cause) -> bool | None:
        return (
            bool(cause.step and cause.step == shown.failed_step) if run.status in FAILURES and run.last_step else None
        )

    def samples(cause: Cause) -> list[StoredReject]:
        latest = find_rejects.samples(conn, run.job, run.run_id, cause, SAMPLES)
        return [one for one in latest if within(one.occurred_at, shown.since, shown.until)]

    causes.sort(key=lambda cause: (not of_failed_step(cause), _key(cause) not in new))
    explained = [
        ExplainedCause(
            **asdict(cause),
            in_last_good_run=before[_key(cause)] if good_run_id else None,
            first_seen_at=seen.get(_key(cause)),
            new=_key(cause) in new,
            of_failed_step=of_failed_step(cause),
            samples=samples(cause),
        )
        for cause in causes[:MAX_CAUSES]
    ]
    return RunCauses(explained, len(causes) > MAX_CAUSES, estimated, others, good_run_id)
