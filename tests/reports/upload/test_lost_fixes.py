"""A correction that a spreadsheet may have damaged or undone, or that is in the wrong place, is never passed over."""

import pytest

from tests.reports.upload.conftest import Says


def uploader(steward, good, wrong):
    """Uploads a good row and one whose error names `v`, and gives the outcome of the second."""
    steward.rejects({"id": 1, "v": good}, {"id": 2, "v": wrong, "wrong": "v"})

    def upload(cell, ending="csv", **first):
        one, two = steward.table(ending)
        return steward.upload([one | first, two | {"v": cell}], ending)[1]

    return upload


@pytest.mark.parametrize("good", ["+4930123400", "+49 30 1234-00"])
def test_a_new_number_that_lacks_its_columns_plus_is_refused(steward, good):
    upload = uploader(steward, good, "030 1234")
    assert [upload("49301234"), upload(49301234, "xlsx")] == [Says("a plus")] * 2
    assert [upload("'+49301234"), upload("+49301234")] == [{"v": "+49301234"}] * 2
    assert upload("49301234", "xlsx") == {"v": "49301234"}


@pytest.mark.parametrize(("good", "wrong", "why"), [("04109", "1234", "leading zeros"), ("+4940", "4930", "a plus")])
def test_a_wrong_number_that_may_have_lost_its_new_start_again_is_refused(steward, good, wrong, why):
    upload = uploader(steward, good, wrong)
    assert [upload(wrong), upload(int(wrong), "xlsx")] == [Says(why)] * 2
    assert upload(f"'{good[0]}{wrong}") == {"v": good[0] + wrong}
    assert upload(wrong, "xlsx") == upload(f"'{wrong}") == upload(wrong, v=good) == {}


@pytest.mark.parametrize(
    ("good", "saved", "wrong"),
    [("2026-12-30", "30/12/2026", "31/12/2026"), ("1.50", "1.5", "2.5"), ("true", "TRUE", "TRUE")],
)
def test_a_wrong_value_in_the_spelling_that_the_spreadsheet_gave_the_good_ones_is_refused(steward, good, saved, wrong):
    upload = uploader(steward, good, wrong)
    assert [upload(wrong, v=saved), upload(wrong)] == [Says("undone a correction"), {}]


def test_another_minute_is_a_correction_and_dropped_seconds_may_hide_one(steward):
    upload = uploader(steward, "2026-03-14 09:30:15", "2026-03-01 10:00:10")
    assert upload("3/1/2026 10:01", v="3/14/2026 9:30") == {"v": "2026-03-01 10:01:00"}
    assert upload("3/1/2026 10:00", v="3/14/2026 9:30") == Says("or you may have corrected it")
    assert upload("3/1/2026 10:00:10", v="3/14/2026 9:30:15") == {}


def test_dropped_digits_may_hide_a_correction(steward):
    assert uploader(steward, "1", "12345678901234567")("1.23457E+16") == Says("or you may have corrected it")


def test_a_value_in_an_added_column_of_an_unchanged_row_is_no_note(steward):
    steward.rejects({"id": 1, "product_id": "X1"}, field="product_id")
    steward.rejects({"id": 2, "firm": "Acme Ldt"}, field="firm")
    steward.rejects({"id": 3, "v": "x"}, field=None)
    product, firm, unnamed = steward.table()
    for row, added in [
        (product, {"Correct product": "P1"}),
        (product, {"Correct product": "Blue garden chair"}),
        (product, {"Neu": "3 Jan 2026"}),
        (firm, {"Fix": "Acme Ltd"}),
        (unnamed, {"Fix": "y"}),
    ]:
        assert steward.upload([row | added]) == [Says("put a correction in")], added
    assert steward.upload([product | {"Remark": "the product exists now"}]) == [{}]
    assert steward.upload([product | {"product_id": "P1", "Ticket": "T-7"}]) == [{"product_id": "P1"}]
