"""Whether a person changed a cell, or a spreadsheet did."""

import re
from collections.abc import Collection

from etl_ledger.events.codec.json_form import Number
from etl_ledger.reports.upload import cells, new_values
from etl_ledger.reports.upload.comparing import Compared
from etl_ledger.reports.upload.dates import SHORT_YEARS, WrittenDate
from etl_ledger.reports.upload.evidence import Column, Difference, Evidence, commonest, shape_of
from etl_ledger.reports.upload.new_values import AS_TEXT, ASK_MARK, ASK_ORDER, Unclear
from etl_ledger.reports.upload.numbers import OTHER_MARK, WrittenNumber
from etl_ledger.reports.upload.respelling import ROUNDED, By, Respelling
from etl_ledger.store.repair.edits import Edit


def edit_of(row: Compared, evidence: Evidence) -> Edit:
    edit = Edit(row.record_id, {}, row.seen, row.place, row.refusal)
    if row.refusal or row.is_outdated:
        return edit
    values = dict(row.exact)
    notes = [one for one in row.extra if _is_note(one, row, evidence)]
    try:
        for one in (*row.differences, *(one for one in row.extra if one not in notes)):
            if (value := _value_of(one, row.dataset_id, evidence)) != one.stored:
                values[one.column] = value
            elif one.blamed:
                new_values.check_not_undone(one, evidence.column(row.dataset_id, one.column))
        for one in row.untouched:
            new_values.check_not_undone(one, evidence.column(row.dataset_id, one.column))
        for one in notes:
            _check_note(one, row, values)
    except Unclear as why:
        return edit._replace(refusal=f"column {one.column[:100]!r}: {why}")
    return edit._replace(values=values and (row.bare_key or {}) | values)


def _is_note(one: Difference, row: Compared, evidence: Evidence) -> bool:
    """Whether a filled cell is in a column that someone has added for their own use."""
    no_columns_known = row.dataset_id not in evidence.datasets_with_rows
    return not (one.blamed or no_columns_known or evidence.is_a_rows(one.column))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.casefold()))


def _check_note(note: Difference, row: Compared, changed: Collection[str]) -> None:
    """A correction that was put in a new column must not pass for a note."""
    heading, words = _words(note.column), len(note.cell.text.split())
    meant = [*row.absent, *(name for name in row.blamed if _words(name) <= heading)]
    places = [repr(name[:100]) for name in meant if name not in changed]
    if not changed:
        places += [repr(name[:100]) for name in row.blamed if _words(name) & heading]
        if note.cell.written is not None or (_words(note.cell.text) and words <= max(row.wrong_words, 1)):
            places.append(repr(row.blamed[0][:100]) if len(row.blamed) == 1 else "the field's own column")
    if places:
        raise Unclear(f"it is not one of the row's, so it is not read; put a correction in {places[0]}, or delete it")


def _value_of(one: Difference, dataset_id: int, evidence: Evidence) -> str | None:
    """What the job should get, which is the stored value unless a person changed it. It raises Unclear."""
    how, stored = one.respelling, one.stored
    if how and stored is not None:
        if not _is_by_person(one, stored, how, dataset_id, evidence):
            return stored
        if not (one.cell.has_type or how.only_if or how.other_value or isinstance(stored, Number)):
            return one.cell.text or None  # its spelling is the correction
    return new_values.spelt(one, dataset_id, evidence)


def _is_by_person(one: Difference, stored: str, how: Respelling, dataset_id: int, evidence: Evidence) -> bool:
    if one.blamed and (how.kind, how.by) == (ROUNDED, By.SPREADSHEET):
        raise _either(how)  # a correction of its last digits would not show
    if how.by is By.SPREADSHEET or (one.cell.has_type and one.cell.text == stored):
        return False
    if how.by is By.PERSON or one.cell.as_typed:
        return True
    column, shape = evidence.column(dataset_id, one.column), shape_of(stored)
    # A spreadsheet treats a column's like values alike, so where most are untouched, someone touched this one.
    stands_out = column.kept[shape] >= (1 if one.blamed else column.respelt[shape])
    alone = column.respelt[shape] == 1
    if how.only_if and _is_another_value(one, how, evidence, stands_out=stands_out, alone=alone):
        return True
    if how.by is not By.MOSTLY_SPREADSHEET:
        return stands_out or _is_tidied_by_person(one, how, dataset_id, evidence, alone=alone)
    if one.blamed:
        if stands_out and not (how.other_value and isinstance(one.cell.written, WrittenDate)):
            return True
        is_clear = not how.other_value and _is_well_spelt(stored, one, column)
    else:
        only_one = alone and evidence.kept[shape] and evidence.conversions <= 1
        is_clear = not (stands_out or only_one) or _is_same_in_its_type(stored, one)
    if not is_clear:
        raise _either(how)
    return False


def _either(how: Respelling) -> Unclear:
    return Unclear(f"a spreadsheet may have {how.kind}, or you may have corrected it; {AS_TEXT}")


def _is_another_value(one: Difference, how: Respelling, evidence: Evidence, *, stands_out: bool, alone: bool) -> bool:
    """For a cell that is the stored value with one decimal mark or date order, and not with the other."""
    is_mark = how.only_if in OTHER_MARK
    known, ask = (evidence.mark, ASK_MARK) if is_mark else (evidence.order, ASK_ORDER)
    if known == how.only_if:
        return False
    if known and (one.blamed is not False or stands_out or evidence.was_written_with(known)):
        return True
    if how.other_value and stands_out:
        return True
    if known or one.blamed or (how.other_value and alone):
        raise Unclear(ask)
    return False


def _is_tidied_by_person(one: Difference, how: Respelling, dataset_id: int, evidence: Evidence, *, alone: bool) -> bool:
    """For a change that people make more often than spreadsheets, or as often."""
    elsewhere = evidence.done_elsewhere(dataset_id, one, how)
    has_reason = (how.kind, how.by) in evidence.column(dataset_id, one.column).blamed_respellings
    if has_reason or (one.blamed is None and not one.cell.has_type):
        old = cells.written(one.stored or "")
        may_be_misread = one.cell.has_type and isinstance(old, WrittenDate) and old.is_ambiguous
        if not (elsewhere or may_be_misread):
            return True
    elif how.by is By.MOSTLY_PERSON:
        if alone and not elsewhere:
            return True
    elif one.blamed is False and (elsewhere or evidence.conversions or one.cell.has_type or not alone):
        return False
    raise _either(how)


def _is_same_in_its_type(stored: str, one: Difference) -> bool:
    """A JSON number has no spelling that a person could mean to change, and nor has a real date or boolean."""
    return isinstance(stored, Number) or (one.cell.has_type and not isinstance(one.cell.written, WrittenNumber))


def _is_well_spelt(stored: str, one: Difference, column: Column) -> bool:
    """Whether the error must be about something other than its spelling."""
    found, new = cells.written(stored), one.cell.written
    years = [day.year for day in found.readings.values()] if isinstance(found, WrittenDate) else []
    if isinstance(new, WrittenDate) and new.short_year and any(year not in SHORT_YEARS for year in years):
        return False  # a correction of its century would not show
    had_seconds = isinstance(found, WrittenDate) and found.style.seconds
    if had_seconds and isinstance(new, WrittenDate) and not (new.style.seconds or one.cell.has_type):
        return False  # nor would one of its seconds
    if shape_of(stored) in column.accepted.shapes and not isinstance(found, WrittenNumber):
        return True
    if isinstance(found, WrittenDate):
        style = commonest(column.accepted.styles)
        return found.style[:2] == style[:2] if style else found.is_iso
    if isinstance(found, WrittenNumber):
        if shape_of(stored) in column.accepted.shapes:
            return not found.leading_zero or len(found.whole) in column.accepted.padded_widths
        # 12.50 is how money is written, but 42.0 may be wrong for a column of integers, and 12.500 too long.
        has_fractions = column.accepted.has_fractions or column.blamed.has_fractions
        odd_zeros = found.fraction.endswith("0") and len(found.fraction) != 2
        fits = not odd_zeros or (len(found.fraction) == 1 and has_fractions)
        usual_mark = commonest(column.accepted.marks) or "."
        return fits and found.mark in ("", usual_mark) and found._replace(mark="").is_plain
    return found is not None and stored.islower()
