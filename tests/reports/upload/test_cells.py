"""A person's change to a cell is sent, a spreadsheet's is not, and what could be either is refused."""

import unicodedata
from datetime import date, datetime, time

import pytest

from etl_ledger.errors import LedgerError
from tests.reports.upload.conftest import Says

EITHER = Says("or you may have corrected it")

# The stored value, then what spreadsheets make of it.
RESPELT = [
    ("007", "7", "'007", 7),
    ("12.50", "12.5", "12,5", "Dez 50", 12.5),
    ("-1234.5", "-1,234.50", "(1,234.50)", "-1.234,50 €"),
    ("+4930123", "4930123", "'+4930123"),
    ("12345678901234567", "1.23457E+16", "1,23456789012346E+016", "12345678901234500", 1.23456789012346e16),
    ("0.123456789012", "0.123456789"),
    ("52.520008", "52.520.008"),
    ("1e5", "1.00E+05", "100000", 100000),
    ("5.", "5"),
    ("(5)", -5),
    ("1:2", "01:02:00 AM"),
    ("5%", "5.00%", "5,00 %", 0.05),
    ("2026-12-31", "12/31/2026", "31.12.26", "31-Dec-26", "46387", date(2026, 12, 31)),
    ("2026-01-02", "1/2/2026", "02/01/2026"),
    (
        "2026-12-31T22:20:30",
        "12/31/2026 22:20",
        "2026-12-31 22:20:30",
        "12/31/26 10:20 PM",
        datetime(2026, 12, 31, 22, 20, 30),
    ),
    ("31/12/2026", "31.12.2026", date(2026, 12, 31)),
    ("09:05", "9:05", "09:05:00 AM", time(9, 5)),
    ("1-2", "2-Jan", "01. Feb", "01/02/26", date(2026, 1, 2)),
    ("SEPT2", "2-Sep"),
    ("true", "TRUE", "WAHR", True),
    ("=1+1", "'=1+1", "2"),
    ("-abc", "#NAME?"),
    ("'quoted", "''quoted"),
    ("a\r\nb", "a\nb"),
    ("é", "Ã©"),
    ("", None),
    (None, ""),
]


def test_what_a_spreadsheet_does_to_a_value_is_no_change(steward):
    steward.rejects({"id": 1, "product": "p", **{f"c{n}": one[0] for n, one in enumerate(RESPELT)}})
    (row,) = steward.table()
    about = {name: row[name] for name in ("_id", "_key", "_row_digest")}
    for n, (stored, *respelt) in enumerate(RESPELT):
        for cell in respelt:
            other = {"c1": "12,5"} if stored == "52.520008" else {}  # which shows a spreadsheet with decimal commas
            ending = "csv" if isinstance(cell, str) else "xlsx"
            assert steward.upload([{f"c{n}": cell, **other, **about}], ending) == [{}], (stored, cell)


FIXES = [("12,90", "12.90"), ("31/12/2026", "2026-12-31"), (" A1", "A1"), ("7", "007"), ("$5", "5"), ("1.005", "1.01")]


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_correction_of_the_spelling_is_sent_as_typed(steward, ending):
    steward.rejects(*({"id": n, f"c{n}": old, "wrong": f"c{n}"} for n, (old, _) in enumerate(FIXES)))
    rows = steward.table(ending)
    wanted = [{f"c{n}": new} for n, (_, new) in enumerate(FIXES)]
    assert steward.upload([row | fix for row, fix in zip(rows, wanted, strict=True)], ending) == wanted


def test_dropped_zeros_are_a_correction_only_where_no_spreadsheet_could_have_dropped_them(steward):
    steward.rejects({"id": 1, "code": "007", "wrong": "code"}, {"id": 2, "code": "008"}, {"id": 3, "code": "009"})

    def upload(ending, *codes):
        return steward.upload([row | {"code": code} for row, code in zip(steward.table(), codes, strict=True)], ending)

    assert upload("xlsx", "7", "8", "009") == [{"code": "7"}, {"code": "8"}, {}]
    assert upload("csv", "7", "008", "009") == [{"code": "7"}, {}, {}]
    assert (
        upload("csv", "7", "8", "9") == upload("xlsx", 7, 8, 9) == [{}, {}, {}]
    )  # the job takes 008, so 007 is well spelt
    assert upload("csv", "007", "8", "009") == [{}, EITHER, {}]
    assert upload("csv", "12", "'008", "'012") == [Says("leading zeros"), {}, {"code": "012"}]
    assert steward.upload([steward.table()[0] | {"code": "7"}]) == [EITHER]


def test_a_wrong_value_that_is_well_spelt_is_not_corrected_by_a_respelling(steward):
    steward.rejects({"id": 1, "v": "-12.50"}, {"id": 2, "v": "2031-12-31"}, {"id": 3, "v": "1926-12-31"}, field="v")
    steward.rejects({"id": 4, "n": "42.0"}, field="n")
    cells = [{"v": "-12,5"}, {"v": "31.12.2031"}, {"v": "31.12.26"}, {"n": "42"}]
    assert steward.upload([row | new for row, new in zip(steward.table(), cells, strict=True)]) == [
        {},
        {},
        EITHER,
        EITHER,
    ]


def test_a_real_date_or_number_is_a_correction_unless_the_other_columns_have_them_too(steward):
    steward.rejects({"id": "1", "v": "31/12/2026"}, {"id": "2", "v": "12,90"}, field="v")
    rows = [row | {"v": cell} for row, cell in zip(steward.table("xlsx"), [date(2026, 12, 31), 12.9], strict=True)]
    assert steward.upload(rows, "xlsx") == [{"v": "2026-12-31"}, {"v": "12.9"}]
    assert steward.upload([row | {"id": int(row["id"])} for row in rows], "xlsx") == [EITHER, EITHER]


def test_a_new_value_takes_its_columns_spelling(steward):
    row = '{"id":1,"n":1.5,"eur":"1,50","day":"2026-01-20","tag":"20.01.2026","at":"2026-01-20T10:00:00","ok":true,'
    steward.rejects(row + '"rate":"5%","text":"a\\r\\nb","gone":"x","list":"a"}')
    wanted = {"n": "1234.5", "eur": "2,5", "day": "2026-02-03", "tag": "03.02.2026", "at": "2026-02-03T09:30:00"}
    wanted |= {"ok": "false", "rate": "6.5%", "text": "a\r\nc", "gone": None, "list": "1,2"}
    german = ["1.234,5", "2,5", "03.02.26", "03.02.26", "03.02.2026 09:30", "FALSCH", "6,5%", "a\nc", "", "1,2"]
    typed = [
        1234.5,
        2.5,
        date(2026, 2, 3),
        date(2026, 2, 3),
        datetime(2026, 2, 3, 9, 30),
        False,
        0.065,
        "a\nc",
        None,
        "1,2",
    ]
    for ending, cells in (("csv", german), ("xlsx", typed)):
        assert steward.upload([steward.table()[0] | dict(zip(wanted, cells, strict=True))], ending) == [wanted]


def test_the_order_of_a_date_and_the_mark_of_a_number_come_from_the_file_or_are_asked_for(steward):
    steward.rejects('{"id":1,"day":"2026-01-20","n":1.5}', '{"id":2,"day":"2026-01-21","n":2.5}')
    first, second = steward.table()
    edited, respelt = first | {"day": "03/02/2026", "n": "1,234"}, second | {"day": "21/01/2026", "n": "2,5"}
    assert steward.upload([edited, respelt]) == [{"day": "2026-02-03", "n": "1.234"}, {}]
    assert steward.upload([edited]) == [Says("Date order (--date-order)")]
    assert steward.upload([edited], date_order="MDY") == [Says("Decimal mark (--decimal-mark)")]
    assert steward.upload([edited], date_order="MDY", decimal_mark=".") == [{"day": "2026-03-02", "n": "1234"}]
    with pytest.raises(LedgerError, match="contradict the Date order"):
        steward.upload([edited, respelt], date_order="MDY")


def test_a_day_and_month_that_were_swapped_back_are_a_correction(steward):
    steward.rejects({"id": 1, "day": "2026-01-02", "wrong": "day"}, {"id": 2, "day": "2026-01-21"})
    first, second = steward.table()
    rows = [first | {"day": "2/1/2026"}, second | {"day": "1/21/2026"}]
    assert steward.upload(rows) == [{"day": "2026-02-01"}, {}]
    assert steward.upload(rows[:1]) == [Says("Date order")]


def test_a_new_value_that_a_spreadsheet_has_damaged_is_refused(steward):
    steward.rejects({"id": 1, "v": "A-1", "day": "2026-01-20"})
    (row,) = steward.table()
    for new, why in [
        ({"v": "#N/A"}, "error"),
        ({"v": "4.11111E+15"}, "more digits"),
        ({"v": "4111111111111110"}, "more digits"),
        ({"v": "3-Jan"}, "for a date"),
        ({"day": "46390"}, "column of dates"),
    ]:
        assert steward.upload([row | new]) == [Says(why)]
    assert steward.upload([row | {"v": date(2026, 1, 3)}], "xlsx") == [Says("for a date")]


def test_accents_that_a_program_has_decomposed_are_no_change(steward):
    steward.rejects({"id": 1, "name": "Zoë"}, {"id": 2, "name": "Renée"})
    rows = [row | {"name": unicodedata.normalize("NFD", row["name"])} for row in steward.table()]
    assert steward.upload(rows) == [{}, {}]


def test_a_cell_that_was_cut_is_unchanged_and_cannot_be_corrected(steward):
    steward.rejects({"id": 1, "v": "x" * 40_000})
    (row,) = steward.table("xlsx")
    cells = [row["v"], "y" + row["v"][1:], "short"]
    assert [steward.upload([row | {"v": cell}], "xlsx")[0] for cell in cells] == [{}, Says("its end"), {"v": "short"}]


def test_characters_that_an_encoding_lacks_are_not_sent_as_question_marks(steward):
    steward.rejects({"id": 1, "city": "Łódź"}, {"id": 2, "city": "Łódź"}, {"id": 3, "city": "Koln"})
    rows = [row | {"city": new} for row, new in zip(steward.table(), ["Łódź", "Łódź 2", "Köln"], strict=True)]
    path = steward.save(rows, encoding="cp1252")
    with pytest.raises(LedgerError, match=r"Encoding \(--encoding\), such as cp1252"):
        steward.edits(path)
    found = [edit.refusal or edit.values for edit in steward.edits(path, encoding="cp1252")]
    assert found == [{}, Says("lost characters"), {"city": "Köln"}]
