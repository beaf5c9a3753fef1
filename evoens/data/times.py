"""Detecting dates and times, and turning them into features.

`Stamps.of(texts)` parses timestamps. Its `seconds(order)` are local times, NaN for a text that is
no date in that order. Its `micros` are the times of day, and its `offsets` the stated seconds ahead
of UTC, or NaN. `column.texts` has a column's distinct cells as text, without the missing ones.
"""

import math
import re
from dataclasses import dataclass, replace
from datetime import UTC, timedelta, tzinfo
from functools import cached_property
from itertools import combinations

import numpy as np

from evoens.data import PlainData
from evoens.data.cells import Column, as_number, excerpt_of, is_placeholder, without_placeholders
from evoens.data.levels import FEW_LEVELS, MIN_ROWS
from evoens.data.period import training_period
from evoens.data.timetext import ORDERS, UNKNOWN_OFFSET, Stamps, duration, local_seconds
from evoens.data.zones import Zone, infer_zone

DAY = 86_400
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_TOTAL = re.compile(r"\D*\b((sub)?totals?|sum)\b\D*", re.I)  # A row of totals has no date.
_REMEDY = "Clean it or, if its values are categories, list it in the `categorical` parameter."

_HOUR = ("hour", "hour sine", "hour cosine")
FIRST_COMPACT = 19_000_101  # 1 January 1900. No smaller number is a compact date like 20240131.
_SERIAL = re.compile(r"\d{8}[-_]\d+")  # A compact date and a time or a running number.
# A year and a month, a quarter or a week, as in 202403, 20241 and 202453.
_PERIOD = re.compile(r"(19|20)\d\d((?P<month>0[1-9]|1[0-2])|[1-4]|[1-4]\d|5[0-3])")
_YEAR = 357 * DAY  # 51 weeks: the span from the first to the last of a year's weekly rows.


@dataclass(frozen=True, eq=False)
class TimeColumn(PlainData):
    """What a model keeps to read a column of times.

    - `column`: the position in the user's table.
    - `holds_dates`: True for dates and timestamps, False for times of day and durations.
    - `parts`: the names of the features, among "seconds", "season sine", "season cosine",
      "weekday", "hour", "hour sine" and "hour cosine".
    - `order`: the order of day, month and year in text (a key of `ORDERS`), if training showed one.
    - `zone`: the time zone of training, to which dates in other zones are converted.
    - `weekdays`: the levels of the part "weekday", counted from Monday.
    - `compact`: training had numbers such as 20240131, so exports accept those as well as seconds.
    - `offsets`: the offsets from UTC that training stated, if they leave the zone in doubt. Without
      a `zone`, they are those of several places, and each cell is read in its local time.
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

    @cached_property
    def clocks(self) -> tuple[float, ...]:
        """The offsets from UTC with which a time is read as it is written, and is not converted."""
        if self.zone or (len(self.offsets) < 2 and "hour" in self.parts):
            return self.offsets
        # With several places, or days without an hour, any place's own clock serves. UTC is the
        # exception, since people write it for the times of other places.
        every = {*(900.0 * np.arange(-48, 57)).tolist(), UNKNOWN_OFFSET}
        return tuple(sorted(every - {0.0} | {*self.offsets} if self.offsets else every))

    def rising(self) -> "TimeColumn":
        """A reader for a column with a monotonic constraint, whose feature never falls over time.

        The reader keeps only the first part, so no season, weekday or hour of a date. It keeps only
        the zone's last offset, because clocks go back when summer time ends.
        """
        zone = self.zone and Zone(self.zone.changes[:0], self.zone.offsets[-1:])
        offsets = () if zone else self.offsets
        return replace(self, parts=self.parts[:1], zone=zone, offsets=offsets)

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
            seconds = _epoch_seconds(values)
            if column.zone is None or np.isnan(seconds).all():
                return seconds
            if self.zone and not self.offsets:
                return seconds + self.zone.offset(seconds)
            stated = Zone.of(column.zone, np.nanmin(seconds), np.nanmax(seconds)).offset(seconds)
            return self._localise(column, seconds + stated, stated)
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
        return self._localise(column, seconds, stamps.offsets)

    def _localise(self, column: Column, seconds: np.ndarray, stated: np.ndarray) -> np.ndarray:
        """Move times with the `stated` offsets to the clock of training, or raise if that clock's
        offset is not known at some instant."""
        zone = (self.zone.changes, self.zone.offsets) if self.zone else None
        local = local_seconds(seconds, stated, zone, self.clocks)
        if np.isinf(local).any():
            new = _offset_name(stated[np.isinf(local)][0])
            had = ", ".join(map(_offset_name, self.offsets)) or ("a zone" if zone else "no offset")
            raise ValueError(
                f"{column.label} holds times in {new}, and had {had} in training, which does not "
                "tell their local hour. Pass local times without an offset, or fit on dates in a "
                "named zone, such as .dt.tz_convert('Europe/Berlin') gives."
            )
        return local


def _offset_name(offset: float) -> str:
    return "a zone of unknown name" if offset == UNKNOWN_OFFSET else f"UTC{offset / 3600:+g}"


def _epoch_seconds(dates: np.ndarray) -> np.ndarray:
    return (dates.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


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


def infer_time(
    index: int, column: Column, used: np.ndarray, named: bool = False
) -> TimeColumn | None:
    """How to read the column at position `index` as times; None if it holds no times.

    `used` has the positions of the rows with weight, which alone decide on the features. If those
    rows all have one time, the result has no `parts`. `named` says that the user gave this column
    as the `time`, so that numbers such as 202403 are months.
    """
    months = named and _are_months(column)
    if column.declared_categorical or (
        column.is_numeric and not (months or _may_be_compact(column))
    ):
        return None
    time = None
    try:
        time = TimeColumn(index, True, compact=True) if months else _detect_time(index, column)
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
        return with_cycles(time, seconds)
    return replace(time, parts=_HOUR if _is_time_of_day(column, seconds) else ("seconds",))


def _detect_time(index: int, column: Column) -> TimeColumn | None:
    """A `TimeColumn` without parts, if the dtype or most of the texts are dates or durations."""
    if column.values.dtype.kind in "mM":
        time = TimeColumn(index, holds_dates=column.values.dtype.kind == "M")
        if column.zone is None:
            return time
        offset = (column.zone.utcoffset(None) or timedelta()).total_seconds()
        seconds = _epoch_seconds(column.values) + offset
        return _with_zone(time, column.zone, seconds, np.full(len(seconds), offset))
    texts = without_placeholders(excerpt_of(column.texts))
    # There are three cases: compact dates like 20240131, mostly durations, or mostly dates.
    if all(as_number(text) is not None or _SERIAL.fullmatch(text) for text in texts):
        # If even one cell is no date, all are quantities or codes. Running numbers after the date,
        # as in 20240131-0007, would read as times that all lie within one hour (3600e6 micros).
        are_dates = (
            min(map(len, texts), default=0) >= 8 and _are_dates(texts) and _are_dates(column.texts)
        )
        are_dates = are_dates and not 0 < np.ptp(Stamps.of(texts).micros) < 3600e6
        return TimeColumn(index, holds_dates=True, compact=True) if are_dates else None
    if 2 * np.isfinite([duration(text) for text in texts]).sum() > len(texts):
        return TimeColumn(index, holds_dates=False)
    stamps = Stamps.of(text for text in texts if not text.isdigit())  # Bare digits are codes.
    if 2 * np.isfinite([stamps.seconds(order) for order in ORDERS]).any(0).sum() <= len(texts):
        return None
    stamps = Stamps.of(column.texts)
    time = TimeColumn(index, holds_dates=True, order=order_of(column, stamps))
    # Cells may be datetime objects that share a zone, or texts that all say UTC.
    zones = {str(z): z for cell in column.values if (z := getattr(cell, "tzinfo", None))}
    if all(text.upper().endswith(("Z", "UTC")) for text in texts):
        zones = {"UTC": UTC}
    shared = next(iter(zones.values())) if len(zones) == 1 else None
    return _with_zone(time, shared, stamps.seconds(time.order or "dmy"), stamps.offsets)


def _with_zone(
    time: TimeColumn, zone: tzinfo | None, seconds: np.ndarray, stated: np.ndarray
) -> TimeColumn:
    """The reader with the zone of training, for local times that have the `stated` offsets.

    A `zone` that came with the cells is believed, unless it is only a fixed offset such as +01:00,
    which is all that parsing a winter's text can give.
    """
    if zone and not zone.utcoffset(None):
        return replace(time, zone=Zone.of(zone))
    known = ~np.isnan(seconds + stated)
    if not known.any() or UNKNOWN_OFFSET in stated:
        return replace(time, offsets=tuple(np.unique(stated[known]).tolist()))
    inferred, offsets = infer_zone((seconds - stated)[known], stated[known])
    return replace(time, zone=inferred, offsets=offsets)


def _are_months(column: Column) -> bool:
    """Whether every cell is a year and a month, such as 202403. Raises for a year and a quarter or
    a week, which as numbers would jump at each new year."""
    periods = [_PERIOD.fullmatch(text) for text in without_placeholders(column.texts)]
    if len(periods) < 2 or not all(periods):
        return False
    if not all(period and period["month"] for period in periods):
        raise ValueError(
            f"{column.label} holds a year and a part of it, such as {column.texts[-1]}, and would "
            "jump at each new year. Pass dates, or text such as 2024-03, 2024-W09 or 2024Q1."
        )
    return True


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


def _is_time_of_day(column: Column, seconds: np.ndarray) -> bool:
    """Whether cells such as "14:30" are readings of a clock, and not durations."""
    if column.values.dtype.kind == "m" or isinstance(column.example, timedelta | np.timedelta64):
        return False
    # "2 days" and ISO 8601's "PT30M" are durations, however short they are.
    are_spans = any("day" in text.lower() or text[0] == "P" for text in excerpt_of(column.texts))
    return not are_spans and seconds.min() >= 0 and seconds.max() <= DAY


def with_cycles(time: TimeColumn, seconds: np.ndarray) -> TimeColumn:
    """Give a date column its trend, and each cycle (year, week, day) that the rows span in full.

    Over less than a full period, a cycle only mimics the trend, and misleads a forecast. Any parts
    and weekdays that the reader has already keep their places, as a warm start needs.
    """
    first, last = training_period(seconds)
    seconds, span = seconds[(first <= seconds) & (seconds <= last)], last - first
    days = (seconds // DAY).astype(np.int64)
    parts, distinct = [*time.parts, "seconds"], np.unique(days)
    if span >= _YEAR and np.ptp(time_of_year(distinct)) > 0:
        parts += ["season sine", "season cosine"]
    weekdays = np.flatnonzero(np.bincount(weekday(days)) >= MIN_ROWS).tolist()
    # The weekday of monthly rows is an accident of the calendar, so some two dates must be closer
    # than the shortest month, of 28 days.
    if span >= 7 * DAY and len(weekdays) > 1 and np.diff(distinct).min() < 28:
        parts.append("weekday")
        time = replace(time, weekdays=tuple(dict.fromkeys([*time.weekdays, *weekdays])))
    if span >= DAY and np.ptp(seconds % DAY) > 0:
        parts += _HOUR
    return replace(time, parts=tuple(dict.fromkeys(parts)))
