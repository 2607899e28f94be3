from datetime import datetime

import pytest

from etl_ledger.rules.schedule import next_start


@pytest.mark.parametrize(
    ("schedule", "after", "due"),
    [
        ("0 2 * * *", "2024-06-01T02:00Z", "2024-06-02T02:00Z"),
        ("@hourly", "2024-06-01T02:10Z", "2024-06-01T03:00Z"),
        ("0 9 * * 1-5", "2024-05-31T09:01Z", "2024-06-03T09:00Z"),
        ("0 9 ? * sat-sun", "2024-06-01T09:01Z", "2024-06-02T09:00Z"),
        ("0 9 ? * SAT-SUN", "2024-06-02T09:01Z", "2024-06-08T09:00Z"),
        ("0 9 * * WED,FRI-MON", "2024-06-02T09:01Z", "2024-06-03T09:00Z"),
        ("0 9 * * 6-0", "2024-06-01T09:01Z", "2024-06-02T09:00Z"),
        ("0 9 * * MON-SUN", "2024-06-01T09:01Z", "2024-06-02T09:00Z"),
        ("0 9 * * 7-1", "2024-06-02T09:01Z", "2024-06-03T09:00Z"),
        ("0 9 15 * ?", "2024-06-01T09:01Z", "2024-06-15T09:00Z"),
        ("CRON_TZ=Asia/Kolkata 0 2 * * *", "2024-06-01T00:00Z", "2024-06-01T20:30Z"),
        # The clocks go forward: the day is 23 hours long, and 02:30 never comes.
        ("CRON_TZ=Europe/Paris 0 6 * * *", "2024-03-30T05:01Z", "2024-03-31T04:00Z"),
        ("CRON_TZ=Europe/Paris 30 2 * * *", "2024-03-30T01:31Z", "2024-04-01T00:30Z"),
        ("CRON_TZ=Europe/Paris 0 2,3 * * *", "2024-03-30T02:01Z", "2024-03-31T01:00Z"),
        ("CRON_TZ=Europe/Paris 30 * * * *", "2024-03-31T00:31Z", "2024-03-31T01:30Z"),
        # They go back: 02:30 comes twice, and a run in either hour is that day's.
        ("CRON_TZ=Europe/Paris 0 6 * * *", "2024-10-26T04:01Z", "2024-10-27T05:00Z"),
        ("CRON_TZ=Europe/Paris 30 2 * * *", "2024-10-27T00:31Z", "2024-10-28T01:30Z"),
        ("CRON_TZ=Europe/Paris 30 2 * * *", "2024-10-27T01:10Z", "2024-10-28T01:30Z"),
        ("CRON_TZ=Europe/Paris 30 * * * *", "2024-10-27T00:31Z", "2024-10-27T01:30Z"),
    ],
)
def test_the_next_start_follows_the_zone_and_daylight_saving(schedule, after, due):
    assert next_start(schedule, datetime.fromisoformat(after)) == datetime.fromisoformat(due)
