"""The stored rejects of the attempts that runs show, by cause.

reject_causes counts a run's rejects over all of its attempts. A group of them that lies within the shown attempt
counts whole, and one that reaches outside it is split.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, func, select

from etl_ledger.store.db import sql
from etl_ledger.store.queries.counting.retries import Conditions, among
from etl_ledger.store.queries.results import AnyRow
from etl_ledger.store.tables import job_control, reject_causes, reject_origins, reject_rows

MAX_KEYS = 10_000
MOST_ROWS_COUNTED = 300_000  # for one answer, to keep a page quick

_c, _g, _o, _r = job_control.c, reject_causes.c, reject_origins.c, reject_rows.c
_WITHIN = (_c.attempt_since.is_(None) | (_g.first_at >= _c.attempt_since)) & (
    _c.attempt_until.is_(None) | (_g.last_at < _c.attempt_until)
)
_REACHES_IN = (_c.attempt_since.is_(None) | (_g.last_at >= _c.attempt_since)) & (
    _c.attempt_until.is_(None) | (_g.first_at < _c.attempt_until)
)
_HAS_OTHER_ATTEMPTS = _c.attempt_since.is_not(None) | _c.attempt_until.is_not(None)


class Tally(NamedTuple):
    """`estimated` says that some run's rejects were shared out among its causes, and not counted."""

    rejects: Counter[tuple[Any, ...]]
    estimated: bool


def _of_runs(*columns: Any) -> "Select[*tuple[Any, ...]]":
    return select(*columns).join_from(job_control, reject_causes, (_g.job == _c.job) & (_g.run_id == _c.run_id))


def tally(conn: Connection, runs: Conditions, by: Sequence[ColumnElement[Any]], *only: ColumnElement[bool]) -> Tally:
    """By these columns of job_control and reject_causes; the commonest MAX_KEYS. A reject counts under each error."""
    count = func.sum(_g.rejects)
    whole = _of_runs(*by, count).where(*runs, *only, _WITHIN).group_by(*by).order_by(count.desc(), *by)
    found: Counter[tuple[Any, ...]] = Counter(
        {tuple(row[:-1]): int(row[-1]) for row in conn.execute(whole.limit(MAX_KEYS))}
    )
    shares, estimated = _split_groups(conn, runs)
    for ids in sql.chunks(list(shares)):
        for row in conn.execute(_of_runs(*by, _g.group_id).where(sql.one_of(conn, _g.group_id, ids), *only)):
            found[tuple(row[:-1])] += shares[row[-1]]
    return Tally(+found, estimated)


def _split_groups(conn: Connection, runs: Conditions) -> tuple[dict[bytes, int], bool]:
    """How many rejects the shown attempt has, of each group that other attempts share; and whether any is estimated."""
    columns = (
        _c.id,
        _c.rejects_stored,
        _c.flagged_stored,
        _g.disposition,
        _g.group_id,
        _g.rejects,
        _g.first_at,
        _g.last_at,
    )
    query = _of_runs(*columns).where(*runs, _HAS_OTHER_ATTEMPTS, _g.position == 0, _REACHES_IN, ~_WITHIN)
    split = defaultdict(list)
    for group in conn.execute(query.order_by(_c.last_event_at.desc(), _c.id, _g.group_id)):
        split[group.id, group.disposition].append(group)
    if not split:
        return {}, False

    sums = _of_runs(_c.id, _g.disposition, func.sum(_g.rejects)).where(among({id_ for id_, _ in split}))
    sums = sums.where(_g.position == 0, _WITHIN).group_by(_c.id, _g.disposition)
    within = {(id_, disposition): int(count) for id_, disposition, count in conn.execute(sums)}
    owed, to_count, budget = {}, [], MOST_ROWS_COUNTED
    for key, groups in split.items():
        stored = {"REJECTED": groups[0].rejects_stored, "FLAGGED": groups[0].flagged_stored}.get(key[1])
        if stored is None:  # a run keeps no total of an unknown disposition
            to_count += groups
            continue
        owed[key] = max(0, stored - within.get(key, 0))
        if len(groups) > 1 and owed[key] <= budget:
            budget -= owed[key]
            to_count += groups

    shares, estimated = _count_rows(conn, to_count), False
    for key, count in owed.items():
        # The rows fall short of the run's own total where they were too many to count, or have been purged.
        if sum(shares.get(group.group_id, 0) for group in split[key]) != count:
            shares |= _in_proportion(count, {group.group_id: group.rejects for group in split[key]})
            estimated |= len(split[key]) > 1
    return shares, estimated


def _count_rows(conn: Connection, groups: Sequence[AnyRow]) -> dict[bytes, int]:
    found: dict[bytes, int] = {}
    for some in sql.chunks(groups):
        span = _r.occurred_at.between(min(group.first_at for group in some), max(group.last_at for group in some))
        rows = select(func.count()).where(_o.group_id == _g.group_id, _r.origin_id == _o.id, span)
        rows = rows.where(_r.occurred_at.between(func.coalesce(_c.attempt_since, _g.first_at), _g.last_at))
        rows = rows.where(_c.attempt_until.is_(None) | (_r.occurred_at < _c.attempt_until))
        these = sql.one_of(conn, _g.group_id, [group.group_id for group in some])
        query = _of_runs(_g.group_id, rows.scalar_subquery()).where(these, _g.position == 0)
        found |= {row[0]: row[1] for row in conn.execute(query)}
    return found


def _in_proportion(count: int, weights: Mapping[bytes, int]) -> dict[bytes, int]:
    """Whole numbers that add up to `count`."""
    shares, left = {}, sum(weights.values())
    for key, weight in weights.items():
        shares[key] = (2 * count * weight + left) // (2 * left)
        count, left = count - shares[key], left - weight
    return shares
