"""The data quality checks that an event reports, as dbt-ol and Great Expectations do."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from etl_ledger.adapters.openlineage.facets import Fields, at, items, job_type, text

_FACETS = ("dataQualityAssertions", "greatExpectations_assertions")
_MOST_NAMED = 20
_NUMBER = re.compile(r"-?\d+(\.\d+)?")  # what a check observed may also be a row's value, which is not reported


class _Check(NamedTuple):
    text: str
    passed: bool
    only_warns: bool


def _checks(event: Any) -> Iterator[_Check]:
    counts_rows = job_type(event)[0] == "DBT"
    for dataset in (*items(event.get("inputs")), *items(event.get("outputs"))):
        # dbt-ol says the same in two places.
        facets = (at(dataset, place, name) for place in ("inputFacets", "facets") for name in _FACETS)
        for check in items(at(next(filter(None, facets), None), "assertions")):
            if (status := at(check, "status")) != "skip":
                passed = status == "pass" if status else at(check, "success") is not False
                only_warns = str(at(check, "severity")).lower().startswith("warn")
                yield _Check(_described(dataset, check, counts_rows), passed, only_warns)


def _described(dataset: Any, check: Any, counts_rows: bool) -> str:
    name = next(filter(None, (text(at(check, name)) for name in ("name", "assertion", "expectationType"))), "a check")
    where = ".".join(filter(None, [text(at(dataset, "name")), text(at(check, "column"))]))
    actual, expected = (_NUMBER.fullmatch(str(at(check, name))) for name in ("actual", "expected"))
    if at(check, "status") == "error":
        found = "it could not be run"
    elif actual and counts_rows:
        found = f"{actual[0]} {'row' if actual[0] == '1' else 'rows'}"
    else:
        found = ", ".join(f"{word} {n[0]}" for word, n in (("found", actual), ("expected", expected)) if n)
    return name + (f" on {where}" if where else "") + (f": {found}" if found else "")


def add_to(fields: Fields, event: Any) -> None:
    """Name the failed checks in an end's message. One that does more than warn fails a run that says COMPLETE."""
    checks = list(_checks(event)) if fields["status"] in ("SUCCEEDED", "FAILED") else []
    if not (failed := sorted((check for check in checks if not check.passed), key=lambda check: check.only_warns)):
        return
    named = [check.text + (" (a warning)" if check.only_warns else "") for check in failed[:_MOST_NAMED]]
    more = ["and more"] if len(failed) > _MOST_NAMED else []
    said = f"{len(failed)} of {len(checks)} checks failed: {'; '.join([*named, *more])}"
    fields["message"] = "\n".join(filter(None, [said, fields["message"]]))
    if not (failed[0].only_warns or job_type(event)[0] == "AIRFLOW"):  # whose users choose which checks fail a task
        fields["status"] = "FAILED"
