"""Which zone a time is in, when it does not say."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import text

from etl_ledger.load import add_control_columns, in_range, load_staged, lookup
from tests.load.stored import Rejected, assert_stores

NOON = datetime(2026, 7, 1, 12)


def set_zone(job, zone):
    job.sql(f"""ALTER DATABASE "{job.engine.url.database}" SET TimeZone = '{zone}'""")
    job.engine.dispose()


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


# Python knows only the first of these names.
@pytest.mark.parametrize("zone", ["America/New_York", "<-04>+4", "AAA5BBB,M3.2.0,M11.1.0"])
@pytest.mark.parametrize("way", ["table", "domains", "view"])
def test_a_time_with_no_offset_is_in_the_sessions_zone_and_a_column_with_none_gets_utc(pg, zone, way):
    set_zone(pg, zone)
    cases = {
        "timestamptz": [
            *[(given, utc(2026, 7, 1, 16)) for given in ("2026-07-01 12:00", NOON, "1 July 2026 4pm UTC")],
            (date(2026, 7, 1), utc(2026, 7, 1, 4)),
        ],
        "timestamptz[]": [([NOON], '{"2026-07-01 16:00:00+00"}')],
        "timestamp": [(NOON, NOON), ("2026-07-01 21:00 +0900", NOON)],
    }
    assert_stores(pg, cases, way, chunk_size=1)


def test_the_ends_of_the_calendar_load_in_any_zone_and_a_time_with_two_readings_does_not(pg):
    set_zone(pg, "America/Sao_Paulo")
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, at timestamptz, clock timetz)")
    given = ["9999-12-31 23:59:59", "9999-12-31 23:59:59-05", "0001-01-01 00:00+01", "2018-11-04", "2018-02-17 23:30"]
    pg.load([{"id": id_, "at": at, "clock": "12:00"} for id_, at in enumerate(given)])
    for id_, at in enumerate(given[:-1]):
        assert pg.sql(f"SELECT at = '{at}', clock = '12:00' FROM t WHERE id = {id_}") == [(True, True)]
    assert pg.errors() == {"4": [("22008", "at")]}


def test_sqlite_has_no_zone_of_its_own(lite):
    assert_stores(lite, {"timestamptz": [(NOON, utc(2026, 7, 1, 12)), ("2026-07-01 12:00 CST", Rejected("offset"))]})


def test_checks_take_a_time_as_its_column_does(pg):
    set_zone(pg, "Asia/Tokyo")
    pg.sql("CREATE TABLE t (id int PRIMARY KEY, at timestamptz, plain timestamp)")
    pg.sql("CREATE TABLE known AS SELECT timestamptz '2026-07-01 03:00Z' AS at")
    checks = [in_range(name, max=utc(2026, 7, 1, 6)) for name in ("at", "plain")] + [lookup("at", "known")]
    pg.load([{"id": 1, "at": NOON}, {"id": 2, "plain": NOON}], checks=checks)
    assert (pg.ids(), pg.errors()) == ([1], {"2": [("OUT_OF_RANGE", "plain")]})


@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize(
    ("session", "options"),
    [("Asia/Tokyo", {}), ("<+09>-9", {}), ("America/New_York", {"time_zone": ZoneInfo("Asia/Tokyo")})],
)
def test_an_instant_from_the_database_has_its_day_in_the_loads_zone(pg, session, options, staged):
    set_zone(pg, session)
    pg.sql(
        "CREATE TABLE t (id int, day date, words text, same timestamptz)",
        "CREATE TABLE s (id int PRIMARY KEY, day timestamptz, words timestamptz, same timestamptz)",
        "INSERT INTO s SELECT 1, at, at, at FROM (VALUES (timestamptz '2026-03-04 00:00+09')) v (at)",
    )
    options = options | {"checks": [in_range("day", min=date(2026, 3, 4))]}
    if staged:
        add_control_columns(pg.engine, "s")
        pg.load("s", using=load_staged, **options)
    else:
        pg.load(text("SELECT * FROM s"), **options)
    found = pg.sql("SELECT day, words, same = '2026-03-03 15:00Z' FROM t")
    assert found == [(date(2026, 3, 4), "2026-03-04 00:00:00+09:00", True)]
