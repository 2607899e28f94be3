"""What is usual for a job, by its recent attempts."""

from collections import Counter, defaultdict, deque
from datetime import timedelta
from functools import cached_property
from statistics import median

from etl_ledger.rules.incidents.attempt import Attempt
from etl_ledger.rules.incidents.model import Job
from etl_ledger.rules.statuses import RunStatus

ENOUGH_SUCCESSES = 5
LAST_SUCCESSES = 30
_LAST_PARENTS = 9
_ON_TIME = timedelta(seconds=30)
_CLOCK_CHANGES = (timedelta(0), timedelta(hours=1))
_OF_LATE = timedelta(days=35)


def rows_of(attempt: Attempt) -> int | None:
    """Many tools count only what they write."""
    return attempt.rows_written if attempt.rows_read is None else attempt.rows_read


class Usual:
    def __init__(self, job: Job) -> None:
        # Rejects may arrive before the status that says what kind of run theirs is.
        self._known = [attempt for attempt in job.attempts if attempt.status is not RunStatus.UNKNOWN] or job.attempts

    @cached_property
    def run_kind(self) -> str:
        """LOAD, unless it is mostly imports of late. Those count by the day, since one load may leave many files."""
        recent = [a for a in self._known if a.began_at > self._known[-1].began_at - _OF_LATE]
        # A monthly load's own runs are older than that.
        loads = sum(a.run_kind == "LOAD" for a in recent) or any(a.run_kind == "LOAD" for a in self._known)
        import_days = {attempt.began_at.date() for attempt in recent if attempt.run_kind == "IMPORT"}
        return "IMPORT" if len(import_days) > 2 * loads else "LOAD"

    @cached_property
    def attempts(self) -> list[Attempt]:
        return [attempt for attempt in self._known if attempt.run_kind == self.run_kind]

    @cached_property
    def successes(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.status is RunStatus.SUCCEEDED]

    @cached_property
    def regular(self) -> list[Attempt]:
        """Its attempts but for backfills, whose batch is earlier than one that had begun before.

        A batch that is as old as the job's batches usually are is no backfill. It may still be earlier than the latest,
        after a run by hand for the present moment, or when it is in local time and the clocks have gone back.
        """
        found: list[Attempt] = []
        latest, ages = None, deque[timedelta](maxlen=ENOUGH_SUCCESSES)
        for attempt in self.attempts:
            if attempt.batch_time:
                age = attempt.began_at - attempt.batch_time
                is_as_usual = any(abs(age - usual - shift) <= _ON_TIME for usual in ages for shift in _CLOCK_CHANGES)
                if latest and attempt.batch_time < latest and not is_as_usual:
                    continue
                if attempt.batch_time != latest:  # a rerun is of any age
                    ages.append(age)
                latest = max(attempt.batch_time, latest or attempt.batch_time)
            found.append(attempt)
        return found

    @cached_property
    def parent(self) -> str | None:
        """The job that starts it. Running it by hand a few times does not change that."""
        parents = Counter(attempt.parent_job for attempt in self.regular[-_LAST_PARENTS:])
        return max(parents, key=lambda job: (parents[job], job or ""), default=None)

    @cached_property
    def _successes_of_part(self) -> dict[str | None, list[Attempt]]:
        found = defaultdict(list)
        for attempt in self.successes:
            found[attempt.part].append(attempt)
        return found

    def _before(self, attempt: Attempt, successes: list[Attempt]) -> list[Attempt]:
        """The last successes that had begun when it was last heard from; or none, if they are too few to go by."""
        found = []
        for other in reversed(successes):
            if other is not attempt and other.began_at <= attempt.ended_at:
                found.append(other)
                if len(found) == LAST_SUCCESSES:
                    break
        return found if len(found) >= ENOUGH_SUCCESSES else []

    def longest(self, attempt: Attempt) -> timedelta | None:
        """Of the same part, or else of any."""
        earlier = self._before(attempt, self._successes_of_part.get(attempt.part, []))
        return max((other.duration for other in earlier or self._before(attempt, self.successes)), default=None)

    def rows(self, attempt: Attempt) -> float | None:
        """Only of the same part, since one region or file says nothing of another's size."""
        earlier = self._before(attempt, self._successes_of_part.get(attempt.part, []))
        counts = [count for other in earlier if (count := rows_of(other)) is not None]
        return median(counts) if len(counts) >= ENOUGH_SUCCESSES else None

    @cached_property
    def counts_rows(self) -> bool:
        return any(rows_of(attempt) is not None for attempt in self.successes)
