"""A key's value as text, the same however the job happened to hold it."""

import math
import re
from decimal import Decimal
from typing import Any

from etl_ledger.events.rows import as_text

_MOST_DIGITS = 1000  # past this, a number such as 1e999999999 keeps its exponent
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,9})?")
_WHOLE = re.compile(r"-?(?:0|[1-9][0-9]*)\.0+")


def key_text(value: Any) -> str | None:
    """42, 42.0 and Decimal("42.00") are one key. Text is never read as a number, so "042" is another."""
    if isinstance(value, float) and math.isfinite(value):
        value = Decimal(repr(float(value)))
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < _MOST_DIGITS:
        plain = f"{value:f}"
        return "0" if not value else plain.rstrip("0").rstrip(".") if "." in plain else plain
    return as_text(value)


def number_text(text: str) -> str:
    """The key that `text` stands for, if it is known to be a number. Any other text, such as 042, is unchanged."""
    return key_text(Decimal(text)) or text if _NUMBER.fullmatch(text) else text


def untyped_text(text: str) -> str:
    """The key for text that may be either, as a CSV cell is: 42.0 is how a float writes 42, but 1.10 is not 1.1."""
    return number_text(text) if _WHOLE.fullmatch(text) else text
