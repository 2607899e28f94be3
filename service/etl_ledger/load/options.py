"""The options that every kind of load takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, tzinfo
from difflib import get_close_matches
from typing import Any, Literal, Self, TypedDict, get_args
from zoneinfo import ZoneInfo

from etl_ledger.errors import LedgerError
from etl_ledger.load.checks import Check
from etl_ledger.load.values.source_format import DateOrder, DecimalMark, SourceFormat

Strategy = Literal["stop", "reject", "report", "flag", "gather"]
Transform = Callable[[dict[str, Any]], Any]
Names = str | Sequence[str]


class LoadOptions(TypedDict, total=False):
    """docs/load.md and docs/load-reference.md describe each."""

    key: Names
    checks: Sequence[Check]
    transform: Transform
    ignore: Names
    date_order: DateOrder
    decimal_mark: DecimalMark
    time_zone: str | tzinfo
    rounding: bool
    on_error: Strategy
    flag_column: str
    max_errors: int
    max_error_ratio: float
    run_id_column: str
    loaded_at_column: str
    verify_count: bool
    source: Any
    dataset: str
    step: str
    chunk_size: int


def names(given: Names) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


@dataclass(frozen=True)
class Options:
    key: Names = ()
    checks: Sequence[Check] = ()
    transform: Transform | None = None
    ignore: Names = ()
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    time_zone: str | tzinfo | None = None
    rounding: bool = False
    on_error: Strategy = "reject"
    flag_column: str | None = None
    max_errors: int | None = None
    max_error_ratio: float | None = None
    run_id_column: str | None = None
    loaded_at_column: str | None = None
    verify_count: bool = True
    source: Any = None
    dataset: str | None = None
    step: str | None = None
    chunk_size: int = 10_000

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        for name in given.keys() - known:
            choices = get_close_matches(name, known, 1) or known
            raise LedgerError(f"a load has no option {name!r}: try {', '.join(choices)}")
        return cls(**given)

    def __post_init__(self) -> None:
        if self.on_error not in get_args(Strategy):
            raise LedgerError(f"on_error is one of {', '.join(map(repr, get_args(Strategy)))}")
        if (self.on_error == "flag") != bool(self.flag_column):
            raise LedgerError("on_error='flag' and flag_column go together: give both or neither")
        if not (isinstance(self.checks, Sequence) and all(isinstance(item, Check) for item in self.checks)):
            raise LedgerError("give checks as a list; a function of your own goes in as check(function, 'CODE')")
        if self.max_errors is not None and self.max_errors < 0:
            raise LedgerError("max_errors is a count of rows, from 0 up")
        if self.max_error_ratio is not None and not 0 <= self.max_error_ratio <= 1:
            raise LedgerError("max_error_ratio is from 0 to 1: five percent is 0.05")
        if self.chunk_size < 1:
            raise LedgerError("chunk_size is a count of rows, from 1 up")
        if self.date_order not in (None, *get_args(DateOrder)):
            raise LedgerError("date_order is 'DMY', 'MDY' or 'YMD'")
        if self.decimal_mark not in (None, *get_args(DecimalMark)):
            raise LedgerError("decimal_mark is '.' or ','")
        if not isinstance(self.rounding, bool):
            raise LedgerError("rounding is True or False")

    def source_format(self, session_zone: tzinfo | None) -> SourceFormat:
        if self.time_zone is None:
            return SourceFormat(self.date_order, self.decimal_mark, UTC, session_zone, self.rounding)
        try:
            zone = self.time_zone if isinstance(self.time_zone, tzinfo) else ZoneInfo(self.time_zone)
        except (LookupError, ValueError, TypeError, OSError):
            raise LedgerError("give time_zone a name such as 'Europe/Berlin', or a tzinfo") from None
        return SourceFormat(self.date_order, self.decimal_mark, zone, zone, self.rounding)
