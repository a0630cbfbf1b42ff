"""When a cron rule fires."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from karmadad.controllers.cron.zones import zone_named
from karmadad.core.cron.schedule import InvalidSchedule, Schedule

MINUTE = timedelta(minutes=1)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def times(expression, zone, start, count):
    schedule, found = Schedule(expression, zone_named(zone)), [utc(start)]
    for _ in range(count):
        found.append(schedule.after(found[-1]))
    return [f"{each:%m-%d %H:%M}" for each in found[1:]]


@pytest.mark.parametrize(
    ("expression", "zone", "start", "expected"),
    [
        ("0 9 * * 1-5", "Asia/Shanghai", "2026-01-02 02:00", ["01-05 01:00"]),  # from a Friday
        ("0 9 * * *", "Europe/Paris", "2026-03-28 00:00", ["03-28 08:00", "03-29 07:00"]),
        ("30 2 * * *", "Europe/Paris", "2026-03-28 00:00", ["03-28 01:30", "03-30 00:30"]),  # skipped on the 29th
        ("30 2 * * *", "Europe/Paris", "2026-10-25 00:00", ["10-25 00:30", "10-26 01:30"]),  # 02:30 comes twice
        ("30 * * * *", "Europe/Paris", "2026-10-25 00:00", ["10-25 00:30", "10-25 01:30", "10-25 02:30"]),
        ("@daily", "America/Santiago", "2026-09-05 00:00", ["09-05 04:00", "09-07 03:00"]),  # no midnight on the 6th
        ("30 2 * 3 0#4", "Europe/Paris", "2032-01-01 00:00", ["03-23 01:30"]),  # skipped until 2036
        ("@weekly", "UTC", "2026-01-01 00:00", ["01-04 00:00"]),
        ("0 0 ? feb,DEC mon", "UTC", "2026-02-20 00:00", ["02-23 00:00", "12-07 00:00"]),
        ("0 0 13 * 5", "UTC", "2026-01-08 00:00", ["01-09 00:00", "01-13 00:00"]),  # either day
        ("0 0 */10 * 5", "UTC", "2026-01-08 00:00", ["01-09 00:00", "01-11 00:00"]),
        ("0 0 * * 1/2", "UTC", "2026-01-01 00:00", ["01-02 00:00", "01-05 00:00"]),  # never a Sunday
        ("0 0 L * *", "UTC", "2026-02-01 00:00", ["02-28 00:00"]),
    ],
)
def test_times(expression, zone, start, expected):
    assert times(expression, zone, start, len(expected)) == expected


@pytest.mark.parametrize(
    ("expression", "zone", "problem"),
    [
        ("0 0 9 * * *", "UTC", "needs 5 fields"),
        ("@5minutes", "UTC", "needs 5 fields"),
        ("61 * * * *", "UTC", "has a bad minute"),
        ("0 0 30 2 *", "UTC", "has a bad day-of-month"),
        ("* 2 * 3 0L", "Europe/Paris", "never fires"),  # the very hour that daylight saving skips
        ("* * * * *", "Mars/Olympus", "is not an IANA name"),
        ("* * * * *", "Europe", "is not an IANA name"),
    ],
)
def test_what_cannot_fire_says_why(expression, zone, problem):
    with pytest.raises(InvalidSchedule, match=problem):
        times(expression, zone, "2026-01-01 00:00", 1)


def test_any_five_fields_give_a_time_or_a_plain_error():
    random, terms = Random(1), ["*", "?", "1", "7", "L", "LW", "1L", "1#2", "mon", "*/2", "1-3", "0", "", "W"]
    for _ in range(500):
        fields = [random.choice(",/-#").join(random.sample(terms, random.choice((1, 1, 2)))) or "*" for _ in range(3)]
        try:
            assert times(f"0 0 {' '.join(fields)}", "UTC", "2026-01-01 00:00", 1)
        except InvalidSchedule as error:
            assert "schedule" in str(error)


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("America/New_York", "2026-03-08 07:00"),
        ("America/New_York", "2026-11-01 06:00"),
        ("Australia/Lord_Howe", "2026-04-04 15:00"),
        ("Australia/Lord_Howe", "2026-10-03 15:30"),
    ],
)
def test_around_a_change_of_the_clocks_it_agrees_with_watching_the_wall_clock(zone, change):
    random, zone = Random(change), zone_named(zone)
    minutes = [utc(change) + step * MINUTE for step in range(-1800, 3000, 15)]
    for _ in range(25):
        minute, hour = random.choice(("0", "30", "15,45", "*/15")), random.choice(("*", "1", "2", "3", "1,2"))
        schedule = Schedule(f"{minute} {hour} * * *", zone)
        expected = [
            each
            for each in minutes
            if (wall := each.astimezone(zone))
            and (minute == "*/15" or str(wall.minute) in minute.split(","))
            and (hour == "*" or str(wall.hour) in hour.split(","))
            and (not wall.fold or "*" in minute + hour)
        ]
        now = utc(change) + random.randrange(-120, 120) * MINUTE
        assert schedule.after(now) == min(each for each in expected if each > now), (minute, hour, now)
        assert schedule.latest(expected[0], now) == max(each for each in expected if each <= now), (minute, hour, now)
