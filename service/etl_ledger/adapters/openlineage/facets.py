"""Reading an OpenLineage event. Facets are free-form, so any part of one may be missing or of another type."""

from collections.abc import Iterator
from typing import Any

from etl_ledger.events.truncate import middle_cut

Fields = dict[str, Any]  # of a JobStatus, before they are checked

_LONGEST_STEP = 110  # characters, which may take four bytes each


def at(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def job_name(job: Any) -> str | None:
    namespace, name = text(at(job, "namespace")), text(at(job, "name"))
    return f"{namespace}/{name}" if namespace and name else None


def step_name(name: str) -> str:
    return middle_cut(name, _LONGEST_STEP)


def job_type(event: Any) -> tuple[str, str]:
    """Such as AIRFLOW and TASK."""
    facet = at(event, "job", "facets", "jobType")
    return str(at(facet, "integration")).upper(), str(at(facet, "jobType")).upper()


def owners(event: Any) -> list[str]:
    listed = items(at(event, "job", "facets", "ownership", "owners"))
    return [name for owner in listed if (name := text(at(owner, "name")))]


def tags(event: Any) -> Iterator[tuple[str, Any]]:
    """Later ones win. Airflow's own tags are single words, written as name:value or name=value."""
    for part in ("job", "run"):
        for tag in items(at(event, part, "facets", "tags", "tags")):
            name, value = str(at(tag, "key")), at(tag, "value")
            if marks := [name.index(mark) for mark in "=:" if mark in name]:  # the value may have the other one
                name, value = name[: min(marks)], name[min(marks) + 1 :].strip()
            yield name.strip().lower().removeprefix("etl_ledger.").removeprefix("etl_ledger_"), value
        yield from own_facet(event, part).items()


def own_facet(event: Any, part: str) -> dict[str, Any]:
    facet = at(event, part, "facets", "etl_ledger")
    return facet if isinstance(facet, dict) else {}
