"""The totals of rejects, kept in the batch's transaction so that nothing has to count the rejects table."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.batch import Group, WriteBatch
from etl_ledger.store.tables import job_codes, reject_causes, reject_counts, reject_series

OTHER = "__other__"  # the label of whatever is past a cap
MAX_SERIES_A_JOB = 100
_CAUSES_A_STATEMENT = 2000

Series = tuple[str, str, str, str]  # job, step, code, disposition


class Tally(NamedTuple):
    group_id: bytes
    group: Group
    times: list[datetime]  # sorted
    batch_ids: set[str | None]


def tally(new: WriteBatch) -> list[Tally]:
    times: defaultdict[int, list[datetime]] = defaultdict(list)
    for row, _ in new.rejects:
        times[row.origin_id].append(row.occurred_at)
    found: dict[bytes, Tally] = {}
    for id_, origin in new.origins().items():
        one = found.setdefault(origin.group_id, Tally(origin.group_id, new.groups[origin.group_id], [], set()))
        one.times.extend(times[id_])
        one.batch_ids.add(origin.batch_id)
    for one in found.values():
        one.times.sort()
    return list(found.values())


def add(conn: Connection, tallies: Sequence[Tally], overflow: set[str], max_series: int) -> None:
    """The caller holds the lock of each run and job. `overflow` names the jobs that are past their cap."""
    by_run: Counter[tuple[str | None, ...]] = Counter()
    by_series: Counter[Series] = Counter()
    for _, group, times, _ in tallies:
        first_code = group.causes[0][0]
        by_run[group.job, group.run_id, group.step, first_code, group.disposition] += len(times)
        by_series[group.job, group.step or "", first_code or "", group.disposition] += len(times)

    _add_causes(conn, tallies)
    names = ("job", "run_id", "step", "code", "disposition")
    run_rows = [dict(zip(names, k, strict=True), id=keys.digest(*k), rejects=n) for k, n in by_run.items()]
    sql.upsert(conn, reject_counts, run_rows, add=["rejects"])
    capped = _capped(conn, by_series, overflow, max_series)
    names_of_series = ("job", "step", "code", "disposition")
    series_rows = [dict(zip(names_of_series, key, strict=True), rejects=n) for key, n in capped.items()]
    sql.upsert(conn, reject_series, series_rows, add=["rejects"])


def _add_causes(conn: Connection, tallies: Sequence[Tally]) -> None:
    """A few at a time, since one reject may have a hundred thousand."""
    rows = _cause_rows(tallies)
    while causes := list(islice(rows, _CAUSES_A_STATEMENT)):
        sql.upsert(conn, reject_causes, causes, add=["rejects"], least=["first_at"], greatest=["last_at"])
        latest_first = sorted(causes, key=lambda cause: cause["first_at"], reverse=True)
        first_seen = {(cause["job"], cause["code"]): cause["first_at"] for cause in latest_first if cause["code"]}
        code_rows = [{"job": job, "code": code, "first_seen_at": at} for (job, code), at in first_seen.items()]
        sql.upsert(conn, job_codes, code_rows, least=["first_seen_at"])


def _cause_rows(tallies: Sequence[Tally]) -> Iterator[dict[str, Any]]:
    for group_id, group, times, _ in tallies:
        shared = group._asdict() | {"rejects": len(times), "first_at": times[0], "last_at": times[-1]}
        del shared["causes"]
        for position, (code, field) in enumerate(group.causes):
            yield shared | {"group_id": group_id, "position": position, "code": code, "field": field}


def _capped(conn: Connection, added: Counter[Series], overflow: set[str], most: int) -> Counter[Series]:
    """A series is given its name once, in the database, so that every replica agrees and none ever falls."""
    known: set[Series] = set()
    for names in sql.chunks(sorted({series[0] for series in added})):
        query = select(*reject_series.primary_key).where(sql.one_of(conn, reject_series.c.job, names))
        known.update((row.job, row.step, row.code, row.disposition) for row in conn.execute(query))
    of_job = Counter(series[0] for series in known)
    total = None
    capped: Counter[Series] = Counter()
    for series, count in sorted(added.items()):
        job, _, _, disposition = series
        if job in overflow:
            series = (OTHER, OTHER, OTHER, disposition)
        elif series not in known:
            if total is None and of_job[job] < MAX_SERIES_A_JOB:
                total = conn.execute(select(func.count()).select_from(reject_series)).scalar_one()
            if total is not None and total < most and of_job[job] < MAX_SERIES_A_JOB:
                total += 1
                of_job[job] += 1
            else:
                series = (job, OTHER, OTHER, disposition)
        capped[series] += count
    return capped
