"""A report's address means the same to anyone."""

from zoneinfo import ZoneInfo

import pytest

from etl_ledger.reports import period

PARIS = ZoneInfo("Europe/Paris")


def scope(zone, day=None, since=None, until=None, batch_id=None, owner=None):
    return period.scope(zone, day, since, until, batch_id, owner)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"since": "2024-10-27", "until": "2024-10-28", "owner": "hr"}, {"day": "2024-10-27", "owner": "hr"}),
        ({"since": "2024-09-30T22:00Z", "until": "2024-11-01"}, {"since": "2024-10-01", "until": "2024-11-01"}),
        (
            {"since": "2024-10-27T00:30Z", "until": "2024-10-27T01:30Z"},
            {"since": "2024-10-27T02:30:00+02:00", "until": "2024-10-27T02:30:00+01:00"},
        ),
        ({"batch_id": "tue"}, {"batch_id": "tue"}),
    ],
)
def test_an_address_has_the_dates_and_the_zone(given, expected):
    assert period.address(scope(PARIS, **given), PARIS) == expected | {"tz": "Europe/Paris"}


@pytest.mark.parametrize("name", ["UTC", "Pacific/Kiritimati", "America/Santiago"])
def test_an_address_leads_to_the_same_runs_and_to_itself(name):
    # In Santiago, 8 September 2024 had no midnight.
    for given in ({}, {"day": "yesterday"}, {"since": "12h"}, {"since": "9d", "until": "2d"}, {"day": "2024-09-08"}):
        wanted = scope(ZoneInfo(name), **given)
        query = period.address(wanted, ZoneInfo(name))
        assert scope(ZoneInfo(query.pop("tz")), **query) == wanted
        assert all(value.startswith("20") for value in query.values())
