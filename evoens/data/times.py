"""Detecting dates and times, and turning them into features.

`Stamps.of(texts)` parses timestamps. Its `seconds(order)` are local times, NaN for a text that is
no date in that order. Its `micros` are the times of day, and its `offsets` the stated seconds ahead
of UTC, or NaN. `column.texts` has a column's distinct cells as text, without the missing ones.
"""

import math
import re
from bisect import bisect_left
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import combinations, pairwise

import numpy as np

from evoens.data.cells import Column, as_number, excerpt_of, is_placeholder, without_placeholders
from evoens.data.levels import FEW_LEVELS, MIN_ROWS
from evoens.data.timetext import ORDERS, Stamps, duration
from evoens.parameters import warn

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEARS = (1900, 2100)  # A model keeps a zone's rules between these years.
_WEEK = 7 * 86_400  # No offset lasts less, so looking once a week finds every change.

DAY = 86_400
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_TOTAL = re.compile(r"\D*\b((sub)?totals?|sum)\b\D*", re.I)  # A row of totals has no date.
_REMEDY = "Clean it or, if its values are categories, list it in the `categorical` parameter."

_HOUR = ("hour", "hour sine", "hour cosine")
FIRST_COMPACT = 19_000_101  # 1 January 1900. No smaller number is a compact date like 20240131.
_SERIAL = re.compile(r"\d{8}[-_]\d+")  # A compact date and a time or a running number.
_YEAR = 357 * DAY  # 51 weeks: the span from the first to the last of a year's weekly rows.


@dataclass(frozen=True, eq=False)
class Zone:
    """A zone's `offsets` from UTC, and the instants at which the offset `changes`.

    All are in seconds, and an instant counts from 1970 in UTC. There is one more offset than
    changes.
    """

    changes: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, zone: tzinfo, first: float = -np.inf, last: float = np.inf) -> "Zone":
        """Tabulate the rules of `zone` between the instants `first` and `last`, within `_YEARS`."""

        def offset(instant: int) -> float:
            local = (_EPOCH + timedelta(seconds=instant)).astimezone(zone)
            return (local.utcoffset() or timedelta()).total_seconds()

        def change(start: int, before: float) -> int:
            """The first instant in the week from `start` at which the offset is not `before`."""
            week = range(start, start + _WEEK)
            return start + bisect_left(week, True, key=lambda instant: offset(instant) != before)

        earliest, latest = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in _YEARS)
        start, stop = map(int, np.clip([first, last], earliest, latest))
        # Sample the offset once a week, and bisect each week in which it changed. The first offset
        # has no change before it, so it gets a dummy, which is dropped.
        weeks = [(instant, offset(instant)) for instant in range(start - 1, stop + _WEEK, _WEEK)]
        steps = [(change(at, old), new) for (at, old), (_, new) in pairwise(weeks) if old != new]
        changes, offsets = np.array([(0, weeks[0][1]), *steps], np.float64).T
        return cls(changes[1:].copy(), offsets.copy())

    def offset(self, instants: np.ndarray) -> np.ndarray:
        """The seconds by which the zone's clocks are ahead of UTC at each of the instants."""
        return self.offsets[self.changes.searchsorted(instants, "right")]


@dataclass(frozen=True, eq=False)
class TimeColumn:
    """What a model keeps to read a column of times.

    - `column`: the position in the user's table.
    - `holds_dates`: True for dates and timestamps, False for times of day and durations.
    - `parts`: the names of the features, among "seconds", "season sine", "season cosine",
      "weekday", "hour", "hour sine" and "hour cosine".
    - `order`: the order of day, month and year in text (a key of `ORDERS`), if training showed one.
    - `zone`: the time zone of training, to which dates in other zones are converted.
    - `weekdays`: the levels of the part "weekday", counted from Monday.
    - `compact`: training had numbers such as 20240131, so exports accept those as well as seconds.
    - `offsets`: the offsets from UTC, if training text stated several. Then `zone` is None, and
      each cell is read in its local time.
    """

    column: int
    holds_dates: bool
    parts: tuple[str, ...] = ()
    order: str | None = None
    zone: Zone | None = None
    weekdays: tuple[int, ...] = ()
    compact: bool = False
    offsets: tuple[float, ...] = ()

    @property
    def levels(self) -> list[tuple[str, ...] | None]:
        """For each part, its levels, or None for a number."""
        days = tuple(WEEKDAYS[day] for day in self.weekdays)
        return [days if part == "weekday" else None for part in self.parts]

    def rising(self) -> "TimeColumn":
        """A reader for a column with a monotonic constraint, whose feature never falls over time.

        The reader keeps only the first part, so no season, weekday or hour of a date. It keeps only
        the zone's last offset, because clocks go back when summer time ends.
        """
        zone = self.zone and Zone(self.zone.changes[:0], self.zone.offsets[-1:])
        return replace(self, parts=self.parts[:1], zone=zone)

    def read(self, column: Column) -> list[np.ndarray]:
        """The features of the column's cells, each as a vector, with NaN for a missing cell."""
        return self.expand(self.seconds(column))

    def seconds(self, column: Column) -> np.ndarray:
        """Each cell in seconds: since 1970 in local time, since midnight, or of a duration."""
        values = column.values
        # Durations (m) and dates (M) of NumPy need no parsing. Dates with a zone are held in UTC.
        if values.dtype.kind == "m" and not self.holds_dates:
            return values / np.timedelta64(1, "s")
        if values.dtype.kind == "M" and self.holds_dates:
            seconds = (values.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
            if column.zone is None or np.isnan(seconds).all():
                return seconds
            zone = self.zone or Zone.of(column.zone, np.nanmin(seconds), np.nanmax(seconds))
            self._check_offsets(column, zone.offset(seconds[~np.isnan(seconds)]))
            return seconds + zone.offset(seconds)
        if self.compact and values.dtype == np.float32 and column.texts:
            raise ValueError(
                f"{column.label} holds dates such as 20240131, whose last digit float32 loses. "
                "Pass integers or float64."
            )
        # All other cells are parsed as text, each distinct one once. None stands for a missing one.
        texts, codes = column.distinct
        seconds = np.full(len(texts), np.nan)
        if column.texts:
            seconds[[text is not None for text in texts]] = self._parse(column)
        return seconds[codes]

    def expand(self, seconds: np.ndarray) -> list[np.ndarray]:
        """The features, one for each of `parts`, from the result of `seconds`."""
        parts = {"seconds": seconds}
        nan_or_zero = 0.0 * seconds  # Adding this makes a missing cell NaN again.
        days = np.floor(np.where(np.isnan(seconds), 0.0, seconds)).astype(np.int64) // DAY
        if "season sine" in self.parts:
            parts |= waves("season", 2 * math.pi * time_of_year(days) + nan_or_zero)
        if "weekday" in self.parts:
            # A weekday's code is its position in `weekdays`. Any other weekday is read as missing.
            codes = np.full(7, np.nan)
            codes[list(self.weekdays)] = range(len(self.weekdays))
            parts["weekday"] = codes[weekday(days)] + nan_or_zero
        if "hour" in self.parts:
            parts["hour"] = (seconds - days * DAY) / 3600
            parts |= waves("hour", math.pi / 12 * parts["hour"])
        return [parts[part] for part in self.parts]

    def _parse(self, column: Column) -> np.ndarray:
        """The seconds of each of the column's distinct texts, with NaN for a placeholder."""
        if not self.holds_dates:
            seconds = np.array([duration(text) for text in column.texts])
            _refuse_unread(column, seconds, "times or durations")
            return seconds
        stamps = Stamps.of(column.texts)
        seconds = stamps.seconds(self.order or order_of(column, stamps) or "dmy")
        written = f" with the {ORDERS[self.order]}" if self.order else ""
        _refuse_unread(column, seconds, f"dates{written}")
        if self.zone is None:
            self._check_offsets(column, stamps.offsets[~np.isnan(stamps.offsets)])
            return seconds
        # A text that states no offset is taken to be in the training zone already.
        instants = seconds - stamps.offsets
        return np.where(np.isnan(instants), seconds, instants + self.zone.offset(instants))

    def _check_offsets(self, column: Column, offsets: np.ndarray) -> None:
        """Warn of a UTC offset that training never had, if training had several and no zone."""
        if self.offsets and len(new := np.setdiff1d(offsets, self.offsets)):
            known = ", ".join(f"UTC{offset / 3600:+g}" for offset in self.offsets)
            warn(
                f"{column.label} holds times in UTC{new[0] / 3600:+g}, which are read as local "
                f"times of another place: training had {known}. If it is the same place, convert "
                "them to its time zone, or fit on dates that have one."
            )


def order_of(column: Column, stamps: Stamps) -> str | None:
    """The order of day, month and year in which most of the column's texts are valid dates.

    None if the order makes no difference. Raises if two orders fit equally well but give different
    dates. `stamps` must be made of `column.texts`.
    """
    if stamps.need_no_order:
        return None
    readings = {order: stamps.seconds(order) for order in ORDERS}
    most = max(np.isfinite(seconds).sum() for seconds in readings.values())
    if not most:
        return None
    best = {order: read for order, read in readings.items() if np.isfinite(read).sum() == most}
    spans = {order: np.nanmax(seconds) - np.nanmin(seconds) for order, seconds in best.items()}
    # Dates like 31/12/18 are also valid with the year first, but are then scattered over decades.
    if "ymd" in best and spans["ymd"] > min(spans.values()):
        del best["ymd"]
    for (one, first), (other, second) in combinations(best.items(), 2):
        if (differ := abs(first - second) > 0).any():
            at = int(differ.argmax())
            days = [np.datetime64(int(seconds[at] // DAY), "D") for seconds in (first, second)]
            raise ValueError(
                f"{column.label} holds dates that can be read in two ways: {column.texts[at]!r} "
                f"is {days[0]} with the {ORDERS[one]}, and {days[1]} with the {ORDERS[other]}. "
                "Convert it, as with pandas.to_datetime(column, format=...)."
            )
    return next(iter(best)) if len(best) == 1 else None


def waves(cycle: str, angle: np.ndarray) -> dict[str, np.ndarray]:
    """The sine and cosine of a cycle's angle, by the names of their features.

    They are rounded. Otherwise a network could tell sin(a) from sin(pi - a) by the last bit, which
    differs between maths libraries.
    """
    pair = {"sine": np.sin(angle), "cosine": np.cos(angle)}
    # Round to a multiple of 2**-33, which is about ten decimals.
    return {f"{cycle} {name}": np.floor(x * 2.0**33 + 0.5) / 2.0**33 for name, x in pair.items()}


def time_of_year(days: np.ndarray) -> np.ndarray:
    """The share of its year that has passed on each day since 1970. Every month counts as 31 days,
    so that a leap year shifts no date."""
    dates = days.astype("M8[D]")
    months = dates.astype("M8[M]")
    return (months.astype(np.int64) % 12 + (dates - months).astype(np.int64) / 31) / 12


def weekday(days: np.ndarray) -> np.ndarray:
    """The weekday of each day since 1970, with 0 for Monday. 1970 began on a Thursday."""
    return (days + 3) % 7


def _refuse_unread(column: Column, seconds: np.ndarray, nature: str) -> None:
    """Raise for the first text whose `seconds` are NaN, unless it is a placeholder or a total."""
    for position in np.flatnonzero(np.isnan(seconds)):
        if not (is_placeholder(text := column.texts[position]) or _TOTAL.fullmatch(text)):
            column.refuse(f"is read as {nature}", text, f"cannot be read so. {_REMEDY}")


def infer_time(index: int, column: Column, used: np.ndarray) -> TimeColumn | None:
    """How to read the column at position `index` as times; None if it holds no times.

    `used` has the positions of the rows with weight, which alone decide on the features. If those
    rows all have one time, the result has no `parts`.
    """
    if column.declared_categorical or (column.is_numeric and not _may_be_compact(column)):
        return None
    time = None
    try:
        time = _detect_time(index, column)
        if time is None:
            return None
        seconds = time.seconds(column)[used]
    except ValueError:
        # Unreadable cells are no error if the column can be a category instead: if it has a
        # categorical dtype, or only a few values such as "30 days" and "prepaid".
        few_durations = time and not time.holds_dates and len(column.texts) <= FEW_LEVELS
        if column.typed_categorical or few_durations:
            return None
        raise
    seconds = seconds[~np.isnan(seconds)]
    if not len(seconds) or seconds.min() == seconds.max():
        return time
    if time.holds_dates:
        return _with_cycles(time, seconds)
    return replace(time, parts=_HOUR if _is_time_of_day(column, seconds) else ("seconds",))


def _detect_time(index: int, column: Column) -> TimeColumn | None:
    """A `TimeColumn` without parts, if the dtype or most of the texts are dates or durations."""
    if column.values.dtype.kind in "mM":
        zone = Zone.of(column.zone) if column.zone else None
        return TimeColumn(index, holds_dates=column.values.dtype.kind == "M", zone=zone)
    texts = without_placeholders(excerpt_of(column.texts))
    # There are three cases: compact dates like 20240131, mostly durations, or mostly dates.
    if all(as_number(text) is not None or _SERIAL.fullmatch(text) for text in texts):
        # If even one cell is no date, all are quantities or codes. Running numbers after the date,
        # as in 20240131-0007, would read as times that all lie within one hour (3600e6 micros).
        are_dates = texts and _are_dates(texts) and _are_dates(column.texts)
        are_dates = are_dates and not 0 < np.ptp(Stamps.of(texts).micros) < 3600e6
        return TimeColumn(index, holds_dates=True, compact=True) if are_dates else None
    if 2 * np.isfinite([duration(text) for text in texts]).sum() > len(texts):
        return TimeColumn(index, holds_dates=False)
    stamps = Stamps.of(text for text in texts if not text.isdigit())  # Bare digits are codes.
    if 2 * np.isfinite([stamps.seconds(order) for order in ORDERS]).any(0).sum() <= len(texts):
        return None
    stamps = Stamps.of(column.texts)
    offsets = np.unique(stamps.offsets[~np.isnan(stamps.offsets)])
    time = TimeColumn(index, True, order=order_of(column, stamps), zone=_zone_of(column, offsets))
    return time if time.zone else replace(time, offsets=tuple(offsets.tolist()))


def _may_be_compact(column: Column) -> bool:
    """Whether a numeric column may hold dates like 20240131, judging by its first 20 numbers.

    This check spares most columns a slow conversion to text. float32 cannot hold eight digits.
    """
    numbers = column.numbers()
    if column.values.dtype == np.float32 or not np.fmin.reduce(numbers) >= FIRST_COMPACT:
        return False
    return _are_dates([f"{number:.0f}" for number in numbers[~np.isnan(numbers)][:20]])


def _are_dates(texts: list[str]) -> bool:
    """Whether every text is a date with the year first, or stands for a missing cell."""
    return bool(np.isfinite(Stamps.of(without_placeholders(texts)).seconds("ymd")).all())


def _zone_of(column: Column, offsets: np.ndarray) -> Zone | None:
    """The time zone that all cells share, or None. It is the `tzinfo` of datetime objects, or else
    the only one of the UTC `offsets` that the texts state."""
    zone = getattr(column.example, "tzinfo", None)
    zones = (str(cell.tzinfo) for cell in column.values if getattr(cell, "tzinfo", None))
    if zone and len(offsets) and len(set(zones)) == 1:
        return Zone.of(zone)
    return Zone(np.empty(0), offsets) if len(offsets) == 1 else None


def _is_time_of_day(column: Column, seconds: np.ndarray) -> bool:
    """Whether cells such as "14:30" are readings of a clock, and not durations."""
    if column.values.dtype.kind == "m" or isinstance(column.example, timedelta | np.timedelta64):
        return False
    # "2 days" and ISO 8601's "PT30M" are durations, however short they are.
    are_spans = any("day" in text.lower() or text[0] == "P" for text in excerpt_of(column.texts))
    return not are_spans and seconds.min() >= 0 and seconds.max() <= DAY


def _with_cycles(time: TimeColumn, seconds: np.ndarray) -> TimeColumn:
    """Give a date column its trend, and each cycle (year, week, day) that the rows span in full.

    Over less than a full period, a cycle only mimics the trend, and misleads a forecast.
    """
    days = (seconds // DAY).astype(np.int64)
    span = np.ptp(seconds)
    parts = ["seconds"]
    distinct = np.unique(days)
    if span >= _YEAR and np.ptp(time_of_year(distinct)) > 0:
        parts += ["season sine", "season cosine"]
    weekdays = np.flatnonzero(np.bincount(weekday(days)) >= MIN_ROWS)
    # The weekday of monthly rows is an accident of the calendar, so some two dates must be closer
    # than the shortest month, of 28 days.
    if span >= 7 * DAY and len(weekdays) > 1 and np.diff(distinct).min() < 28:
        parts.append("weekday")
        time = replace(time, weekdays=tuple(weekdays.tolist()))
    if span >= DAY and np.ptp(seconds % DAY) > 0:
        parts += _HOUR
    return replace(time, parts=tuple(parts))
