"""The rows that both a parent and its children report."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, Select, and_, or_, select

from etl_ledger.store.queries.counting.retries import Conditions
from etl_ledger.store.queries.counting.sums import row_figures, total
from etl_ledger.store.queries.find_rejects import equal, owned_by
from etl_ledger.store.queries.find_runs import RunFilter, is_repair
from etl_ledger.store.tables import job_control

_c = job_control.c
_NAMES = list(row_figures(job_control))

Figures = Mapping[str, Any]  # by the names of row_figures; null where no run gave one


def counted_twice(
    conn: Connection, parents: Conditions, wanted: RunFilter, by: ColumnElement[Any]
) -> Mapping[Any, Counter[str]]:
    """What to take off the sums of these runs' figures, since their children have it too; for each value of `by`."""
    found: defaultdict[Any, Counter[str]] = defaultdict(Counter)
    for *row, key in conn.execute(_with_their_children(parents, wanted).add_columns(by)):
        parent, children = (dict(zip(_NAMES, half, strict=True)) for half in (row[: len(_NAMES)], row[len(_NAMES) :]))
        found[key].update(_shared(parent, children))
    return found


def _shared(parent: Figures, children: Figures) -> dict[str, int]:
    """A parent that sums its children, or hands its rows on to them, has the same rows. Any other has its own."""
    own, theirs = ({name: int(value or 0) for name, value in one.items()} for one in (parent, children))
    took = max(theirs["rows_read"], theirs["rows_written"])
    gave_a_count = children["rows_read"] is not None or children["rows_written"] is not None
    if gave_a_count and took < (own["rows_written"] or own["rows_read"]):
        return {}
    # Rejects that are stored under the parent are its own. Of the rows that it hands on, the children say how many
    # were written.
    at_most = theirs | {
        "rows_written": 0 if children["rows_written"] is None else took,
        "rejected": min(own["missing_rejects"], theirs["rejected"]),
        "missing_rejects": theirs["rejected"],
        "rejected_of_read": min(own["missing_rejects"], theirs["rejected_of_read"]),
        "written_of_due": theirs["read_of_due"],
        "rows_due": theirs["read_of_due"],
    }
    return {name: min(own[name], at_most[name]) for name in _NAMES}


def _with_their_children(parents: Conditions, wanted: RunFilter) -> Select[Any]:
    """Each parent's figures, then the sums of its children's. It looks below a child that has no counts."""
    child = job_control.alias("child")
    # Whatever their time, or a family that ends either side of midnight would count on both days.
    in_report = and_(~is_repair(child), *equal(child, wanted, "job", "batch_id"), *owned_by(child.c.job, wanted.owner))  # type: ignore[arg-type]
    has_counts = child.c.rows_read.is_not(None) | child.c.rows_written.is_not(None)
    columns = (child.c.id, child.c.job, child.c.run_id, in_report.label("counts"), has_counts.label("has_counts"))

    def started_by(run: FromClause) -> ColumnElement[bool]:
        return (child.c.parent_job == run.c.job) & (child.c.parent_run_id == run.c.run_id)

    declares = or_(_c.rows_read > 0, _c.rows_written > 0, _c.rows_rejected > 0)
    # Two runs that name each other as parent would otherwise cancel out.
    is_its_parent = _c.parent_job.is_not_distinct_from(child.c.job) & _c.parent_run_id.is_not_distinct_from(
        child.c.run_id
    )
    first = select(_c.id.label("root"), *columns).join_from(job_control, child, started_by(job_control))
    below = first.where(*parents, declares, ~is_its_parent).cte("below", recursive=True)
    deeper = select(below.c.root, *columns).join_from(below, child, started_by(below))
    below = below.union_all(deeper.where(below.c.counts.is_not(True) | ~below.c.has_counts, child.c.id != below.c.root))

    sums = select(below.c.root, *(total(figure).label(name) for name, figure in row_figures(child).items()))
    theirs = (
        sums.join_from(below, child, child.c.id == below.c.id).where(below.c.counts).group_by(below.c.root).subquery()
    )
    both = select(*row_figures(job_control).values(), *(theirs.c[name] for name in _NAMES))
    return both.join_from(theirs, job_control, _c.id == theirs.c.root)
