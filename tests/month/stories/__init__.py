"""Each story is a function of a Scene. It says what happens, and who should be paged for it."""

from tests.month.stories import absences, failures, families, late_and_wrong, shares

BY_SHAPE = {
    "single": [*failures.STORIES, *absences.STORIES, *late_and_wrong.STORIES],
    "minor": [failures.must_never_page],
    "frequent": [*shares.OF_FREQUENT_JOBS, failures.fails, failures.killed, failures.retry_succeeds],
    "parts": [*shares.OF_PARTS, absences.maintenance],
    "family": [*families.STORIES, absences.never_starts, absences.maintenance],
}
ALL = {story.__name__ for stories in BY_SHAPE.values() for story in stories}
