"""The totals of many runs, and their causes of rejects. counting/ sees to it that each row counts once."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Self

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, case, func, select

from etl_ledger.rules.statuses import FAILURES, RunStatus
from etl_ledger.store.queries.counting import attempts, families, retries
from etl_ledger.store.queries.counting.sums import row_figures, total
from etl_ledger.store.queries.find_runs import RunFilter, conditions_of, is_repair
from etl_ledger.store.queries.results import Cause, JobCause, reject_ratio
from etl_ledger.store.tables import job_control, reject_causes

_c, _g = job_control.c, reject_causes.c
_CAUSE = (_g.step, _g.code, _g.field, _g.disposition)

_Sums = Mapping[Any, Counter[str]]


class Totals(Struct, frozen=True):
    """`runs` and `failures` count every run. The figures of rows leave out `repair_runs` and `runs_done_again`.

    `reject_ratio` is `rejected_of_read` over `rows_read`: it leaves out the runs that did not say what they read.
    `completeness` is `written_of_due` over `rows_due`: the rows written, and those read and not filtered, in the runs
    that gave both. Those runs read `read_of_due`. `rows_repaired` were written by repairs that succeeded.
    """

    runs: int
    failures: int
    rows_read: int | None
    rows_written: int | None
    rejected: int
    unaccounted_rows: int
    missing_rejects: int
    reject_ratio: float | None
    completeness: float | None
    rejected_of_read: int
    written_of_due: int
    rows_due: int
    read_of_due: int
    runs_done_again: int
    repair_runs: int
    rows_repaired: int

    @classmethod
    def of(cls, sums: Mapping[str, int], **own: Any) -> Self:
        """`sums` lacks a figure that no run gave."""
        values: dict[str, Any] = {name: sums.get(name, 0) for name in Totals.__struct_fields__}
        values |= {name: sums.get(name) for name in ("rows_read", "rows_written")}
        values["reject_ratio"] = reject_ratio(values["rejected_of_read"], values["rows_read"])
        values["completeness"] = values["written_of_due"] / values["rows_due"] if values["rows_due"] > 0 else None
        return cls(**values, **own)


class JobTotals(Totals, frozen=True):
    job: str


class CountedTwice(Struct, frozen=True):
    """The rows that both a parent and its children reported. Each job's figures have them, and the totals once."""

    rows_read: int
    rows_written: int
    rejected: int


class Figures(NamedTuple):
    totals: Totals
    jobs: list[JobTotals]
    counted_twice: CountedTwice


def done_again(conn: Connection, wanted: RunFilter) -> set[int]:
    """The `again` that the functions below take. That of a wider filter will do."""
    return retries.done_again(conn, conditions_of(wanted))


def figures(conn: Connection, wanted: RunFilter, again: Collection[int]) -> Figures:
    by_job, shared = _sums(conn, wanted, again, _c.job)
    twice = _added(shared.values())
    return Figures(
        _less(_added(by_job.values()), twice),
        [JobTotals.of(one, job=job) for job, one in sorted(by_job.items())],
        CountedTwice(*(twice[name] for name in CountedTwice.__struct_fields__)),
    )


def over_time(conn: Connection, wanted: RunFilter, again: Collection[int], ends: Sequence[datetime]) -> list[Totals]:
    """The totals up to each of these times from the one before, in order."""
    period = case(*((_c.last_event_at < end, index) for index, end in enumerate(ends)))
    sums, shared = _sums(conn, wanted, again, period)
    return [_less(sums[index], shared[index]) for index in range(len(ends))]


def _sums(conn: Connection, wanted: RunFilter, again: Collection[int], by: ColumnElement[Any]) -> tuple[_Sums, _Sums]:
    """For each value of `by`: the sums of its runs, and what its parents share with their children."""
    runs, counts = conditions_of(wanted), retries.counts(again)
    repaired = is_repair(job_control) & (_c.status == RunStatus.SUCCEEDED)
    of_runs = {
        "runs": func.count(),
        "failures": func.count(case((_c.status.in_(FAILURES), 1))),
        "repair_runs": func.count(case((is_repair(job_control), 1))),
        "rows_repaired": total(case((repaired, _c.rows_written))),
    }
    sums = of_runs | {name: total(figure) for name, figure in row_figures(job_control).items()}
    query = select(by.label("key"), counts.label("counts"), *sums.values()).where(*runs).group_by("key", "counts")
    found: defaultdict[Any, Counter[str]] = defaultdict(Counter)
    for key, rows_count, *values in conn.execute(query):
        given = {name: int(value) for name, value in zip(sums, values, strict=True) if value is not None}
        if not rows_count:
            given = {name: given.get(name, 0) for name in of_runs}
            given["runs_done_again"] = given["runs"] - given["repair_runs"]
        found[key].update(given)
    return found, families.counted_twice(conn, [*runs, counts], wanted, by)


def _added(sums: Iterable[Counter[str]]) -> Counter[str]:
    """Adding counters with + would drop a count of 0, which is not the same as none."""
    whole: Counter[str] = Counter()
    for one in sums:
        whole.update(one)
    return whole


def _less(sums: Counter[str], twice: Counter[str]) -> Totals:
    return Totals.of({name: count - twice[name] for name, count in sums.items()})


def causes_of_run(conn: Connection, job: str, run_id: str, limit: int) -> tuple[list[Cause], bool]:
    """Of the attempt that it shows, the commonest first; and whether they are estimated."""
    found = attempts.tally(conn, [_c.job == job, _c.run_id == run_id], _CAUSE)
    return [Cause(*row) for row in _commonest(found, limit)], found.estimated


def stored_in_all_attempts(conn: Connection, job: str, run_id: str) -> int:
    """A run's rejected and flagged rows."""
    query = select(func.sum(_g.rejects)).where(_g.job == job, _g.run_id == run_id, _g.position == 0)
    return int(conn.scalar(query.where(_g.disposition.in_(["REJECTED", "FLAGGED"]))) or 0)


def top_causes(conn: Connection, wanted: RunFilter, again: Collection[int], limit: int) -> tuple[list[JobCause], bool]:
    """Of the same runs and attempts as `figures`; and whether they are estimated."""
    found = attempts.tally(conn, [*conditions_of(wanted), retries.counts(again)], [_g.job, *_CAUSE])
    return [JobCause(*cause, job=job) for job, *cause in _commonest(found, limit)], found.estimated  # type: ignore[misc]


def _commonest(found: attempts.Tally, limit: int) -> Iterable[tuple[Any, ...]]:
    ordered = sorted(found.rejects.items(), key=lambda item: (-item[1], [name or "" for name in item[0]]))
    return [(*key, count) for key, count in ordered[:limit]]
