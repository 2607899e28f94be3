"""A key's value as text, the same however the job happened to hold it."""

import math
from decimal import Decimal
from typing import Any

from etl_ledger.events.rows import as_text

_MOST_DIGITS = 1000  # past this, a number such as 1e999999999 keeps its exponent


def key_text(value: Any) -> str | None:
    """42, 42.0 and Decimal("42.00") are one key. Text is never read as a number, so "042" is another."""
    if isinstance(value, float) and math.isfinite(value):
        value = Decimal(repr(float(value)))
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < _MOST_DIGITS:
        plain = f"{value:f}"
        return "0" if not value else plain.rstrip("0").rstrip(".") if "." in plain else plain
    return as_text(value)
