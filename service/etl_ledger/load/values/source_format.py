"""How the source writes dates, numbers and times, as the job has declared it, and the error for a bad value."""

from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Literal

from etl_ledger.load.dialects.refusals import BAD_VALUE

DateOrder = Literal["DMY", "MDY", "YMD"]
DecimalMark = Literal[".", ","]


@dataclass(frozen=True)
class SourceFormat:
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    zone: tzinfo = UTC  # in which a column with no time zone keeps a time that has an offset
    # Of a time with no offset, for a column that has a time zone. None is one that only the server knows.
    local_zone: tzinfo | None = UTC
    rounding: bool = False


class InvalidValue(ValueError):
    """The value cannot be stored as its source meant it. The message says why, and never quotes the value."""

    def __init__(self, message: str, code: str = BAD_VALUE) -> None:
        super().__init__(message)
        self.code = code
