from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from etl_ledger.errors import LedgerError
from etl_ledger.reports.parsing import is_date, parse_day, parse_time, parse_zone

TOKYO = ZoneInfo("Asia/Tokyo")


@pytest.mark.parametrize("text", ["7d", "7D ", "7 days", "7 Days ago", "last 7 days", "168H", "1\xa0week", "10080 min"])
def test_an_age_is_taken_however_it_is_spelt(text):
    before, moment, after = datetime.now(UTC), parse_time(text), datetime.now(UTC)
    assert before <= moment + timedelta(days=7) <= after


@pytest.mark.parametrize(
    "text", ["2026-03-02T09:00 ", "2026-03-02t00:00z", "2026/3/2 9:00", "2 Mar 2026, 09:00:00", "March 2, 2026 9:00"]
)
def test_a_time_is_taken_as_people_and_the_console_write_it(text):
    assert parse_time(text, TOKYO) == datetime(2026, 3, 2, tzinfo=UTC)


def test_a_day_in_words_starts_at_midnight_in_the_zone():
    day = parse_day(" Yesterday", parse_zone("asia/tokyo "))
    assert parse_time("YESTERDAY", TOKYO) == datetime.combine(day, time(), TOKYO)
    assert (is_date("Tomorrow"), is_date("tomorrow 9:00")) == (True, False)


@pytest.mark.parametrize(
    ("text", "ahead"),
    [("6M", False), ("6 months", False), ("1/2/2026", False), ("7", False), ("in 2h", False), ("2h ago", True)],
)
def test_what_has_two_meanings_is_refused(text, ahead):
    with pytest.raises(LedgerError, match="is not a time"):
        parse_time(text, ahead=ahead)
