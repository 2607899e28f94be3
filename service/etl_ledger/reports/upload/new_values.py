"""A cell that a person has changed, in the spelling of its column."""

import re

from etl_ledger.events.codec.json_form import Number
from etl_ledger.reports.upload import cells, dates, numbers
from etl_ledger.reports.upload.cells import Cell
from etl_ledger.reports.upload.dates import Style, WrittenDate
from etl_ledger.reports.upload.evidence import Column, Difference, Evidence, commonest, shape_of
from etl_ledger.reports.upload.numbers import DIGITS_KEPT, WrittenNumber

AS_TEXT = "type it in a text cell of the xlsx export, or edit the record itself"
ASK_MARK = "its mark could set off decimals or thousands; give the file's Decimal mark (--decimal-mark)"
ASK_ORDER = "its day and month could be either way round; give the file's Date order (--date-order)"

_DAYS_OF_OUR_TIME = range(10_000, 80_000)
_MOST_YEARS_APART = 30


class Unclear(Exception):
    """Refuse the row. The message follows the column's name, and quotes no value."""


def spelt(one: Difference, dataset_id: int, evidence: Evidence) -> str | None:
    cell, stored, text = one.cell, one.stored or "", one.cell.text
    if not text:
        return None
    if cell.is_error:
        raise Unclear(f"its cell holds a spreadsheet's error; {AS_TEXT}")
    if cells.is_cut(stored, text):
        raise Unclear("it is longer than a spreadsheet's cell, so its end is missing; edit the record itself")
    _check_characters(stored, text, evidence)
    column, found = evidence.column(dataset_id, one.column), cell.written
    # A value that an error names may be of any kind, so it counts only where the column shows no other.
    kind = WrittenNumber if isinstance(stored, Number) and not one.blamed else column.accepted.kind
    kind = kind or (column.blamed.kind if column.blamed.kind is not type(None) else None)
    if isinstance(found, WrittenNumber):
        return _number(one, found, kind, column, dataset_id, evidence)
    if isinstance(found, WrittenDate):
        return _date(one, found, kind, column, evidence)
    if isinstance(found, bool) and (cell.has_type or kind is bool):
        return _boolean(found, column)
    if not cell.as_typed and _is_day_and_month(text) and not _is_day_and_month(stored):
        raise Unclear(f"a spreadsheet seems to have taken it for a date; {AS_TEXT}")
    text = cells.with_plain_line_ends(text)
    return text.replace("\n", "\r\n") if "\r\n" in stored else text


def check_not_undone(one: Difference, column: Column) -> None:
    """For a wrong value that is still there: the spreadsheet may have turned its correction back into it."""
    found = one.cell.written
    if one.cell.as_typed or found is None or (one.cell.has_type and isinstance(one.stored, Number)):
        return
    if isinstance(found, WrittenNumber) and one.cell.text == one.stored:
        _check_start(one.cell, found, column)
    shape = shape_of(one.stored or "")
    if shape in column.respelt_as and shape not in column.accepted.shapes:
        raise Unclear(f"the spreadsheet gave good values this spelling, so it may have undone a correction; {AS_TEXT}")


def _is_day_and_month(text: str) -> bool:
    """As a spreadsheet shows what it has taken for one: 3-Jan, 03. Jan or Jan-50."""
    return bool(re.fullmatch(r"\d\d?(-|\. )[^\W\d]{3,4}|[^\W\d]{3}[- ]\d\d", text) and dates.parts(text))


def _check_characters(stored: str, text: str, evidence: Evidence) -> None:
    if evidence.is_garbled and not text.isascii():
        raise Unclear("the file's accented letters are garbled; check the Encoding (--encoding), or correct the xlsx")
    if not evidence.encoding.startswith("utf"):
        could_not_hold = stored.encode(evidence.encoding, "ignore").decode(evidence.encoding) != stored
        if could_not_hold or text.count("?") > stored.count("?"):
            raise Unclear("it may have lost characters that the file's encoding lacks; save it as xlsx or CSV UTF-8")


def _boolean(value: bool, column: Column) -> str:
    known = column.accepted.booleans or column.blamed.booleans
    other, word = known.get(not value, ""), str(value).lower()
    return known.get(value) or (word.upper() if other.isupper() else word.title() if other.istitle() else word)


def _number(
    one: Difference, found: WrittenNumber, kind: type | None, column: Column, dataset_id: int, evidence: Evidence
) -> str:
    cell = one.cell
    if not cell.as_typed:
        _check_digits(one, found, kind, column)
    old = cells.written(one.stored or "")
    own_mark = "." if column.holds_json_numbers else commonest(column.accepted.marks)
    if not own_mark and isinstance(old, WrittenNumber) and old.mark == ".":
        own_mark = "."
    unit = commonest(column.accepted.units) if column.accepted.units else commonest(column.blamed.units)
    if isinstance(cell.value, int | float):
        mark = own_mark or evidence.stored_mark(dataset_id) or "."
        return numbers.of_cell(cell.value, as_percent=unit == "%").replace(".", mark) + ("%" if unit == "%" else "")
    has_separator = found.grouped or found.mark
    if kind not in (WrittenNumber, None) or not has_separator:
        return cell.text
    if found.unit and found.unit != unit:
        raise Unclear(f"it has a % or a currency, which the column's other values lack; {AS_TEXT}")
    if not own_mark:
        # With nothing to go by, it stays as it was typed, unless the spreadsheet has respelt the others.
        was_comma = isinstance(old, WrittenNumber) and old.mark == ","
        if not (column.accepted.kind or (evidence.was_written_with(",") and not was_comma)):
            return cell.text
        own_mark = evidence.stored_mark(dataset_id) or "."
    readings = found.readings
    if len(set(readings.values())) > 1:
        has_three = isinstance(old, WrittenNumber) and len(old.fraction) >= 3
        as_the_column = found.mark == own_mark and (cell.as_typed or has_three)
        files_mark = evidence.given_mark if as_the_column and cell.as_typed else evidence.mark
        if not (files_mark or as_the_column):
            raise Unclear(ASK_MARK)
        readings = {own_mark: readings[files_mark or own_mark]}
    digits = next(iter(readings.values())).replace(".", own_mark)
    return cell.text if found.unit not in ("", "%") else digits + found.unit


def _check_digits(one: Difference, found: WrittenNumber, kind: type | None, column: Column) -> None:
    """What a spreadsheet drops from a number that is typed into it cannot be put back."""
    old = cells.written(one.stored or "")
    ends_in_zeros = len(found.whole) > DIGITS_KEPT and not found.whole[DIGITS_KEPT:].strip("0")
    if ends_in_zeros or (found.exponent and "E+" in one.cell.text and not getattr(old, "exponent", False)):
        raise Unclear(f"it has more digits than a spreadsheet keeps; {AS_TEXT}")
    if not one.respelling:
        _check_start(one.cell, found, column)
    if kind is WrittenDate and len(found.whole) == 5 and int(found.whole) in _DAYS_OF_OUR_TIME:
        raise Unclear("it is a number in a column of dates; format its cell as a date")


def _check_start(cell: Cell, found: WrittenNumber, column: Column) -> None:
    others = column.accepted if column.accepted.kind else column.blamed
    is_short = not (found.fraction or found.leading_zero) and len(found.whole) < max(others.padded_widths, default=0)
    if is_short and (cell.has_type or not column.keeps_zeros):
        raise Unclear(f"the column's values have leading zeros, which the spreadsheet drops; {AS_TEXT}")
    lacks_plus = cell.text[0].isdigit() and others.pluses * 2 > others.kinds.total()
    if lacks_plus and (cell.has_type or not column.keeps_plus):
        raise Unclear(f"the column's values start with a plus, which the spreadsheet drops; {AS_TEXT}")


def _date(one: Difference, found: WrittenDate, kind: type | None, column: Column, evidence: Evidence) -> str:
    cell, old = one.cell, cells.written(one.stored or "")
    if kind not in (WrittenDate, None):
        if cell.has_type or (kind is WrittenNumber and not cell.as_typed):
            raise Unclear(f"a spreadsheet seems to have taken it for a date; {AS_TEXT}")
        return cell.text
    style = commonest(column.accepted.styles)
    if not style and isinstance(old, WrittenDate) and old.is_iso:
        style = old.style
    if not style and not cell.has_type:
        # With nothing to go by, it stays as it was typed, unless the spreadsheet has respelt the others.
        is_spreadsheets = found.short_year or any(map(evidence.was_written_with, found.readings))
        was_alike = (
            isinstance(old, WrittenDate) and old.style[:2] == found.style[:2] and old.readings.keys() & found.readings
        )
        if cell.as_typed or (was_alike and not found.short_year) or not (is_spreadsheets or old):
            return cell.text
    style = style or Style(seconds=found.style.seconds)
    if found.style.zone or (cell.as_typed and found.style[:2] == style[:2] and not found.short_year):
        return cell.text
    if style.zone:
        raise Unclear(f"the column's times have a zone, and this one has none; {AS_TEXT}")
    if not found.readings:
        return dates.write(None, found.clock, style, "")
    own_order = "YMD" if style.year_first else column.accepted.order or ("DMY" if style.mark == "." else None)
    order = next(iter(found.readings))
    if found.is_ambiguous:
        as_the_column = found.style[:2] == style[:2]
        order = evidence.order or (own_order or "DMY" if as_the_column else "")
        if not order or (as_the_column and own_order and order != own_order and not evidence.given_order):
            raise Unclear(ASK_ORDER)
    if not own_order and not (own_order := order if order != "YMD" else evidence.given_order):
        raise Unclear(f"the column's dates could have the day or the month first; {AS_TEXT}")
    day = found.readings[order]
    if (
        found.short_year
        and abs(day.year - (column.accepted.year or column.blamed.year or day.year)) > _MOST_YEARS_APART
    ):
        raise Unclear("its year has two digits; give its cell a format with four, and save it again")
    return dates.write(day, found.clock, style, own_order)
