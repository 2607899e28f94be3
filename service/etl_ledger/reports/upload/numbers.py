"""Numbers as people and spreadsheets write them."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

OTHER_MARK = {".": ",", ",": "."}
DIGITS_KEPT = 15  # by a spreadsheet

_SIGN = "[-+\u2212]"
_SPACERS = " '\u2019\u00a0\u202f"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>{_SIGN})?(?:(?P<before>[$€£¥])\s?(?P<late_sign>-)?)?"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_SPACERS}]*[0-9])?[.,]?)(?P<exponent>[eE][-+]?[0-9]{{1,3}})?"
    r"(?:\s?(?P<after>[%$€£¥]))?(?(open)\))"
)
_USUAL = re.compile(r"-?([0-9]+)(?:([.,])([0-9]{1,2}))?")
_BY_MARK = {
    mark: re.compile(rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{other}{_SPACERS}][0-9]{{3}})+)(?:[{mark}]([0-9]*))?")
    for mark, other in OTHER_MARK.items()
}


class WrittenNumber(NamedTuple):
    """Where it has two readings, as 1,234 has, the fields describe the one with no thousands separator."""

    readings: Mapping[str, str]  # by decimal mark: its digits with a point, and no separators or unit
    mark: str  # empty if it has no fraction
    whole: str
    fraction: str
    grouped: str  # its thousands separator
    plus: bool
    exponent: bool
    unit: str
    bracketed: bool  # as accounts write a negative number

    @property
    def leading_zero(self) -> bool:
        return len(self.whole) > 1 and self.whole[0] == "0"

    @property
    def is_plain(self) -> bool:
        """As a program writes it."""
        extras = (self.grouped, self.plus, self.exponent, self.unit, self.bracketed, self.leading_zero)
        return self.mark != "," and not any(extras)

    @property
    def digits(self) -> int:
        return len((self.whole + self.fraction).lstrip("0"))

    @property
    def needed_mark(self) -> str | None:
        """The only decimal mark with which it can be read."""
        return next(iter(self.readings)) if len(self.readings) == 1 else None

    @property
    def shape(self) -> tuple[object, ...]:
        """A spreadsheet treats numbers of one shape alike."""
        size = (len(self.whole) > 3, len(self.whole) > 11, self.digits > DIGITS_KEPT, len(self.fraction))
        zeros = (self.leading_zero, self.fraction.endswith("0"))
        return (self.mark, self.grouped, self.plus, self.exponent, self.unit, self.bracketed, *size, *zeros)

    def values(self) -> dict[str, Decimal]:
        shift = -2 if self.unit == "%" else 0
        return {mark: _shifted(Decimal(text), shift) for mark, text in self.readings.items()}


def _shifted(value: Decimal, places: int) -> Decimal:
    """Decimal's arithmetic would round it to 28 digits."""
    sign, digits, exponent = value.as_tuple()
    return Decimal((sign, digits, int(exponent) + places))


def read(text: str) -> WrittenNumber | None:
    if found := _USUAL.fullmatch(text):  # most cells, and far quicker than the general way
        mark, fraction = found[2] or "", found[3] or ""
        readings = {mark: text.replace(",", ".")} if mark else {".": text, ",": text}
        return WrittenNumber(readings, mark, found[1], fraction, "", False, False, "", False)
    if not (found := _NUMBER.fullmatch(text)):
        return None
    sign = "-" if found["open"] or found["late_sign"] or found["sign"] not in (None, "+") else ""
    parts = {mark: split for mark, form in _BY_MARK.items() if (split := form.fullmatch(found["digits"]))}
    if not parts:
        return None
    wholes = {mark: re.sub(r"\D", "", split[1]) for mark, split in parts.items()}
    readings = {
        mark: f"{sign}{wholes[mark] or 0}{'.' + split[2] if split[2] else ''}{found['exponent'] or ''}"
        for mark, split in parts.items()
    }
    mark = max(parts, key=lambda mark: bool(parts[mark][2]))
    whole, fraction = wholes[mark], parts[mark][2] or ""
    return WrittenNumber(
        readings,
        mark if fraction else "",
        whole,
        fraction,
        grouped=re.sub(r"\d", "", parts[mark][1])[:1],
        plus=found["sign"] == "+",
        exponent=bool(found["exponent"]),
        unit=found["before"] or found["after"] or "",
        bracketed=bool(found["open"]),
    )


def of_cell(value: int | float, *, as_percent: bool = False) -> str:
    """As the spreadsheet shows it, without the noise that binary arithmetic leaves after 15 digits."""
    number = Decimal(value) if isinstance(value, int) else Decimal(f"{value:.{DIGITS_KEPT}g}")
    return f"{_shifted(number, 2 if as_percent else 0):f}"


def is_rounded(old: Decimal, new: Decimal, digits: int | None = None) -> bool:
    """Whether `new` is `old` rounded or cut: at its own last digit, or else after so many."""
    last = old.adjusted() - digits + 1 if digits else int(new.as_tuple().exponent)
    unit = Decimal((0, (1,), last))
    return abs(old - new) < unit if digits else abs(old - new) * 2 <= unit
