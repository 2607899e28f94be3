"""The parameters that choose bad records, for the pages, their forms and the API."""

from pydantic import BaseModel

from etl_ledger.rules.record_state import RecordState
from etl_ledger.store.queries.find_records import RecordFilter
from etl_ledger.web.filters import Key, Text


class RecordParams(BaseModel):
    job: Text = None
    owner: Text = None
    dataset: Text = None
    source: Text = None
    code: Text = None
    field: Text = None
    assignee: Text = None
    key: Key = []
    state: RecordState = RecordState.OPEN

    def as_filter(self) -> RecordFilter:
        plain = self.model_dump(include=set(RecordParams.model_fields) - {"key"})
        return RecordFilter(**plain, key=list(filter(None, self.key)))
