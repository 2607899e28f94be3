"""What a status looks like once its texts are purged, whether it is stored already or has just arrived."""

from collections.abc import Mapping
from typing import Any

from etl_ledger.events import contributions, hints, step_checks
from etl_ledger.store.queries.cut_offs import PURGED

MARK = "etl_ledger.purged"  # among a status's attributes, and a run's declared fields
TEXTS = ("message", "stack_trace", "sql_state", "log_url")
SQL_STATE_LENGTH = 5  # a longer one is some other text

# They have only counts and names, and the run's state is derived from them.
_KEPT_ATTRIBUTES = (
    contributions.ATTRIBUTE,
    step_checks.ATTRIBUTE,
    hints.CHILDREN,
    hints.OVERRULES,
    hints.REPAIRED_THROUGH,
    hints.RETRY_EXPECTED,
    hints.SCHEDULE_INFERRED,
    hints.SCHEDULERS_END,
)


def without_texts(status: Any) -> dict[str, Any]:
    """The fields that change."""
    attributes: Mapping[str, str] = status.attributes
    kept = {name: value for name, value in attributes.items() if name in _KEPT_ATTRIBUTES}
    texts = {name: getattr(status, name) and PURGED for name in TEXTS}
    if len(status.sql_state or "") <= SQL_STATE_LENGTH:
        texts["sql_state"] = status.sql_state
    return texts | {"attributes": kept | {MARK: hints.YES}, "original": None}
