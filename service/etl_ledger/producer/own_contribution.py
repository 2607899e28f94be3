"""This process's contribution to a run.

One process opens a run, and others may join it. Each reports its own counts and whether it checked all of its rows.
The service resolves keys only when each has ended and is complete. events/contributions.py has the form that is sent.
"""

import secrets
from collections.abc import Mapping, Sequence

from etl_ledger.events.contributions import Contribution
from etl_ledger.events.model import COUNTS, Status
from etl_ledger.events.validity import MAX_COUNT
from etl_ledger.producer.reporter import Reporter


class DatasetChecks:
    """The datasets of which the run checks every row, so that its success resolves the keys it does not reject."""

    def __init__(self, declared: str | None) -> None:
        self.declared = {declared} if declared else set()
        self._skipped: set[str] = set()

    def declare(self, dataset: str | None) -> bool:
        """False if it is too late, because a load has already skipped bad rows of that dataset."""
        if dataset in self._skipped:
            return False
        if dataset:
            self.declared.add(dataset)
        return True

    def note_skipped_rows(self, dataset: str) -> None:
        """A load has passed over rows that were flagged earlier, and may still be bad."""
        self._skipped.add(dataset)

    def note_full_load(self, dataset: str) -> None:
        """A load has checked every row, so what was skipped before no longer matters."""
        self._skipped.discard(dataset)


class OwnContribution:
    def __init__(self, reporter: Reporter, checked_dataset: str | None, *, joined: bool) -> None:
        self._reporter = reporter
        self.id = secrets.token_hex(8)
        self.joined = joined  # another process opened the run, and will end it
        self.shared = joined  # other processes report into the run too, so no rejects here does not mean none at all
        self.incomplete = False  # some rows went unchecked, so the run must resolve no key
        self.checks = DatasetChecks(checked_dataset)
        self.step_statuses: dict[str | None, str] = {}  # how each step last ended
        self._announced = joined

    def step_ended(self, name: str | None, status: Status) -> None:
        self.step_statuses[name] = status
        # Another task may run a step of the same name on other rows, which would look like a successful retry.
        self.incomplete |= status == "ABORTED"

    @property
    def has_failed_step(self) -> bool:
        return "FAILED" in self.step_statuses.values()

    def ended(self, status: Status) -> None:
        """Decide whether this process has checked all of its rows."""
        # Rejects with no keys match no bad record, so every record would wrongly look mended.
        keyless, checked = self._reporter.datasets_without_keys(), self.checks.declared
        self.incomplete |= bool(keyless & checked if checked else keyless)  # another process may declare the check
        if self.joined:
            # The run may succeed although this process skipped its check, or had a step fail that another ran later.
            self.incomplete |= (bool(checked) and status == "SKIPPED") or self.has_failed_step

    def summary(self, counts: Mapping[str, int], *, any_counts: bool, ended: bool, others: int) -> Contribution:
        """`counts` are this process's own. `any_counts` says whether the job has called `count` or `add` at all."""
        rejected = sum(self._reporter.rejected.copy().values())
        return Contribution(
            self.id,
            rows_read=counts.get("rows_read"),
            rows_written=counts.get("rows_written"),
            rows_filtered=counts.get("rows_filtered"),
            rows_rejected=rejected if rejected or any_counts or not self.shared else None,
            rows_flagged=self._reporter.flagged,
            opener=not self.joined,
            ended=ended,
            incomplete=self.incomplete,
            joined=others,
        )

    def worth_sending(self, summary: Contribution) -> bool:
        """Most clean runs need no summary. Once one is sent, every later status has one, since the newest counts."""
        counts = (getattr(summary, name) for name in COUNTS)
        self._announced |= any([summary.rows_flagged, summary.incomplete, summary.joined, *counts])
        return self._announced


def run_totals(given: Mapping[str, int], contributions: Sequence[Contribution]) -> dict[str, int]:
    """Each count is what the job gave, or the sum over the contributions if that is greater."""
    totals = dict(given)
    for name in COUNTS:
        if shares := [share for contribution in contributions if (share := getattr(contribution, name)) is not None]:
            totals[name] = min(max(totals.get(name, 0), sum(shares)), MAX_COUNT)
    return totals
