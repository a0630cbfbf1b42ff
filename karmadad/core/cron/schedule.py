"""A cron expression in a time zone, read as Karmada reads it. cronsim parses it and finds the times."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta, tzinfo

from karmadad.errors import KarmadadError

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_WEEKDAY_STEP = re.compile(r"(^|,)([0-6]|[A-Za-z]{3})/")
_SECOND = timedelta(seconds=1)
_SKIPPED_DAYS = 5  # in a row, after which the clocks are taken to skip every time. A fourth Sunday needs 4.


class InvalidSchedule(KarmadadError):
    """A rule's schedule or time zone cannot be used."""


class Schedule:
    """Times are those of the wall clock. One that daylight saving skips does not fire.

    In an hour that comes twice, a rule fires twice only if its minute or hour begins with `*`.
    """

    def __init__(self, expression: str, zone: tzinfo) -> None:
        self._text, self._zone = expression, zone
        fields = _MACROS.get(expression.strip(), expression).replace("?", "*").split()
        if len(fields) != 5:
            raise InvalidSchedule(f"the schedule {expression!r} needs 5 fields: minute, hour, day, month and weekday")
        # cronsim's week ends at 7, so "1/2" would reach a second Sunday.
        fields[4] = _WEEKDAY_STEP.sub(r"\1\2-6/", fields[4])
        # If both kinds of day are restricted, either may match. Unlike Debian's cron, Karmada takes "*/2" for that.
        self._needs_both_days = any({"*", "*/1"}.intersection(fields[index].split(",")) for index in (2, 4))
        self._repeats = fields[0].startswith("*") or fields[1].startswith("*")
        self._expression = " ".join(fields)

    def after(self, moment: datetime) -> datetime:
        """The first time that is later than the moment. Raises InvalidSchedule if there is none."""
        wall = moment.astimezone(self._zone).replace(tzinfo=None, fold=0)
        # In the first pass of an hour that comes twice, the minutes that have gone by are still to come.
        start, found = wall - abs(self._moment(wall, fold=1) - self._moment(wall, fold=0)), []
        for passes in self._times(start):
            found += [each for each in passes if each > moment]
            if passes[0] > moment:
                return min(found)
        raise InvalidSchedule(f"the schedule {self._text!r} never fires")

    def includes(self, moment: datetime) -> bool:
        return self.after(moment - _SECOND) == moment

    def latest(self, first: datetime, now: datetime) -> datetime:
        """The last time that has come, given one that has."""
        earlier = self._times(now.astimezone(self._zone).replace(tzinfo=None, fold=0), reverse=True)
        found = max(first, next((passes[0] for passes in earlier), first))
        # Searching back misses `now` itself, and the passes of an hour that comes twice.
        while (following := self.after(found)) <= now:
            found = following
        return found

    def _times(self, wall: datetime, *, reverse: bool = False) -> Iterator[list[datetime]]:
        """For each matching time on the wall clock, the one or two moments at which it fires.

        cronsim is given no zone. It would fire a skipped time late, and it misses times after a change of half an hour.
        """
        from cronsim import CronSim, CronSimError

        try:
            times = CronSim(self._expression, wall, reverse=reverse)
        except CronSimError as error:
            raise InvalidSchedule(f"the schedule {self._text!r} has a {str(error).lower()}") from None
        times.day_and = self._needs_both_days
        skipped: set[date] = set()
        for found in times:
            first, second = self._moment(found, fold=0), self._moment(found, fold=1)
            if first <= second:
                skipped.clear()
                yield [first, second] if first < second and self._repeats else [first]
                continue
            skipped.add(found.date())
            if len(skipped) > _SKIPPED_DAYS:
                return

    def _moment(self, wall: datetime, *, fold: int) -> datetime:
        return wall.replace(tzinfo=self._zone, fold=fold).astimezone(UTC)
