"""Totals in words. A rate that is of only some of the rows beside it says of which."""

from etl_ledger.reports.formatting import counted, percent
from etl_ledger.store.queries.run_totals import CountedTwice, Totals

ESTIMATED = (
    "The split between causes is an estimate, since the rejects of a retried run have been purged or are too many to"
    " count. Their sum is exact."
)


def reject_rate(sums: Totals) -> str:
    rate = percent(sums.reject_ratio)
    if rate and sums.rejected_of_read != sums.rejected:
        return f"{rate} ({sums.rejected_of_read:,} of {sums.rows_read:,})"
    return rate


def rejected(sums: Totals) -> str:
    if not (rate := percent(sums.reject_ratio)):
        return f"{sums.rejected:,}"
    if others := sums.rejected - sums.rejected_of_read:
        return (
            f"{sums.rejected:,}: {sums.rejected_of_read:,} of the {sums.rows_read:,} read ({rate}),"
            f" and {others:,} in runs that counted no rows read"
        )
    return f"{sums.rejected:,} ({rate})"


def _all_gave_both(sums: Totals) -> bool:
    rows = (sums.read_of_due, sums.written_of_due, sums.rejected_of_read)
    return rows == (sums.rows_read, sums.rows_written, sums.rejected)


def completeness(sums: Totals) -> str:
    share = percent(sums.completeness)
    return f"{share} ({sums.written_of_due:,} of {sums.rows_due:,})" if share and not _all_gave_both(sums) else share


def completeness_sentence(sums: Totals) -> str:
    if not (share := completeness(sums)):
        return ""
    whose = "" if _all_gave_both(sums) else ", in the runs that counted both"
    return f"{share} of the rows read and not filtered were written{whose}"


def left_out(sums: Totals, twice: CountedTwice) -> list[str]:
    """Why the totals are less than the sum of every run: one paragraph, or none."""
    said = []
    if sums.runs_done_again:
        said.append(f"The rows leave out {counted(sums.runs_done_again, 'run')} whose work was done again.")
    if sums.repair_runs:
        repairs, rows = counted(sums.repair_runs, "repair"), counted(sums.rows_repaired, "row")
        said.append(f"{'They also' if said else 'The rows'} leave out {repairs}, which wrote {rows}.")
    both = {"read": twice.rows_read, "written": twice.rows_written, "rejected": twice.rejected}
    if shared := ", ".join(f"{count:,} {word}" for word, count in both.items() if count):
        said.append(f"Rows that both a parent and its children reported count once in the totals: {shared}.")
    return [" ".join(said)] if said else []
