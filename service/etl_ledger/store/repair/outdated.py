"""Corrections that events have overtaken. To load one would undo newer data, or load a row twice."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, exists, select

from etl_ledger.rules.corrections import CorrectionState
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.db.row_locks import save_rows
from etl_ledger.store.repair import latest_rows
from etl_ledger.store.repair.ending import Outcome
from etl_ledger.store.repair.latest_rows import LatestRow
from etl_ledger.store.tables import corrections, job_control, record_rows, resolutions
from etl_ledger.store.views import rejects

_c, _b = corrections.c, record_rows.c

RESOLVED = "the record has been resolved since"
_SENT_OTHERWISE = "the source has since sent this key with other values"

# Its record is no longer open, or has been rejected again.
MAY_BE_OUTDATED: ColumnElement[bool] = ~(
    exists()
    .where(_b.id == _c.record_id, latest_rows.OWN_STATE == "open", _b.last_event_hash == _c.event_hash)
    .is_(True)
)


def among(conn: Connection, ids: Sequence[int]) -> dict[int, Outcome]:
    """The caller holds the lock. Where the source has only repeated itself, the correction is noted as still good."""
    resolved_at = select(_b.resolved_at).where(_b.id == _c.record_id).scalar_subquery().label("resolved_at")
    query: Select[*tuple[Any, ...]] = select(
        _c.id,
        _c.record_id,
        _c.job,
        _c.run_id,
        _c.at,
        _c.source_digest,
        _c.rejected_at,
        _c.record_key,
        _c.hidden,
        resolved_at,
    )
    suspects = conn.execute(query.where(sql.one_of(conn, _c.id, ids), MAY_BE_OUTDATED)).all()
    if not suspects:
        return {}
    latest = {
        row.id: (row._replace(record=None, raw=None), row.digest)
        for row in latest_rows.of(conn, [one.record_id for one in suspects])
    }
    behind_a_repair = [one for one in suspects if one.record_id in latest and latest[one.record_id][0].by_repair]
    sent, by_their_repair = _sent_by_the_source(conn, behind_a_repair), _resolved_by_their_repair(conn, suspects)
    outcomes: dict[int, Outcome] = {}
    still_good = []
    for one in suspects:
        record, digest = latest.get(one.record_id, (None, None))
        if record and record.by_repair:
            digest = sent.get(record.id)
        if one.id in by_their_repair:
            outcomes[one.id] = CorrectionState.LOADED, None
        elif reason := _why(one, record, digest):
            outcomes[one.id] = CorrectionState.WITHDRAWN, reason
        elif record:
            seen_at = one.rejected_at if record.by_repair else record.last_seen_at
            still_good.append({"id": one.id, "event_hash": record.event_hash, "rejected_at": seen_at})
    save_rows(conn, corrections, still_good, only=["event_hash", "rejected_at"])
    return outcomes


def _why(correction: Any, record: LatestRow | None, digest: bytes | None) -> str | None:
    """`digest` is that of the row which the source has sent since, if any."""
    if not record or record.state == "resolved":
        return RESOLVED
    if record.state == "ignored":
        return "the record has been ignored since"
    if digest and digest != correction.source_digest:
        return _SENT_OTHERWISE
    if digest and correction.hidden:
        return "the source has since sent this key again, and its redacted values may be others"
    if correction.resolved_at and correction.at < correction.resolved_at <= record.last_seen_at:
        return RESOLVED
    if record.disposition == "FLAGGED" and not record.by_repair:
        return "the job has since loaded the row, and only flagged it"
    return None


def _hashes(suspects: Sequence[Any]) -> list[int | None]:
    return list({keys.value_hash(one.record_key.values()) for one in suspects})


def _sent_by_the_source(conn: Connection, suspects: Sequence[Any]) -> dict[bytes, bytes]:
    """By record, the digest of the last row that no repair has reported, if one has come since it was corrected."""
    if not suspects:
        return {}
    r, run, since = rejects.c, job_control.c, {one.record_id: one.rejected_at for one in suspects}
    by_repair = exists().where(run.job == r.job, run.run_id == r.run_id, run.run_kind == "REPAIR")
    query = select(r.job, r.dataset, r.record_key, r.occurred_at, r.record, r.raw).order_by(r.occurred_at)
    query = query.where(sql.one_of(conn, r.key_hash, _hashes(suspects)), r.occurred_at > min(since.values()))
    return {
        id_: keys.row_digest(row.record, row.raw)
        for row in conn.execute(query.where(~by_repair), execution_options={"yield_per": 20})
        if (id_ := keys.record_id(row.job, row.dataset, row.record_key)) in since and row.occurred_at > since[id_]
    }


def _resolved_by_their_repair(conn: Connection, suspects: Sequence[Any]) -> set[int]:
    """A repair may die after its commit, and after it has said which keys it has loaded."""
    if not (tried := [one for one in suspects if one.run_id and one.resolved_at]):
        return set()
    r = resolutions.c
    query = select(r.run_id, r.job, r.dataset, r.record_key).where(sql.one_of(conn, r.key_hash, _hashes(tried)))
    said = {(run_id, keys.record_id(*names)) for run_id, *names in conn.execute(query)}
    return {one.id for one in tried if (one.run_id, one.record_id) in said}
