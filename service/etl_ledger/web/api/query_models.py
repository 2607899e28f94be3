"""The query parameters of each API call."""

from enum import EnumType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, model_validator

from etl_ledger.errors import LedgerError
from etl_ledger.reports import document, export
from etl_ledger.store.queries.paging import PAGE_SIZE
from etl_ledger.web.filters import (
    Cursor,
    IncidentParams,
    Limit,
    PeriodParams,
    RejectParams,
    RowId,
    RunParams,
    Search,
    Text,
)


def _is_choice(kind: Any) -> bool:
    return isinstance(kind, EnumType) or get_origin(kind) is Literal or any(map(_is_choice, get_args(kind)))


class Strict(BaseModel):
    """Refuses an unknown parameter: a filter that was ignored would put other people's rows into an export."""

    model_config = ConfigDict(extra="forbid")

    tz: Annotated[Text, Field(description="The time zone, for times with no offset.")] = None

    @model_validator(mode="before")
    @classmethod
    def _name_the_known(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Pydantic's own refusal would not say which parameters there are."""
        if unknown := given.keys() - cls.model_fields.keys():
            known = ", ".join(sorted(cls.model_fields))
            raise LedgerError(f"{min(unknown)[:100]!r} is not a parameter here; these are: {known}")
        return given

    @model_validator(mode="before")
    @classmethod
    def _tidy_choices(cls, given: dict[str, Any]) -> dict[str, Any]:
        """One of a fixed set of words is taken in any letter case, and with spaces around it."""
        choices = {name for name, field in cls.model_fields.items() if _is_choice(field.annotation)}
        return {
            name: value.strip().lower() if name in choices and isinstance(value, str) else value
            for name, value in given.items()
        }


class Continued(Strict):
    cursor: Cursor = None


class Paged(Continued):
    limit: Limit = PAGE_SIZE


class Exported(Strict):
    format: export.Format = "csv"


class Overview(Continued):
    owner: Text = None
    search: Search = None


class Job(Continued):
    name: str


class Batch(Continued):
    id: str


class Run(Strict):
    job: str
    run_id: Text = None


class Runs(RunParams, Paged):
    pass


class Incidents(IncidentParams, Paged):
    pass


class Pauses(Strict):
    job: Text = None
    owner: Text = None


class Report(PeriodParams, Strict):
    format: Literal["json", document.Format] = "json"


class Rejects(RejectParams, Paged):
    pass


class RejectExport(RejectParams, Exported):
    pass


class DeadLetters(Paged):
    reason: Text = None


class ById(Strict):
    id: RowId
