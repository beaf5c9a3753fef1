"""Deciding in `fit` whether a column holds dates, times of day or durations, and which features
(trend, season, weekday, hour) the training rows can teach.
"""

import re
from dataclasses import replace
from datetime import timedelta

import numpy as np

from evoens.data.cells import Column, as_number, excerpt_of, without_placeholders
from evoens.data.levels import FEW_LEVELS
from evoens.data.spellings import MIN_ROWS
from evoens.data.times import DAY, TimeColumn, order_of, time_of_year, weekday
from evoens.data.timetext import ORDERS, Stamps, duration
from evoens.data.zones import Zone

_HOUR = ("hour", "hour sine", "hour cosine")
FIRST_COMPACT = 19_000_101  # 1 January 1900. No smaller number is a compact date like 20240131.
_SERIAL = re.compile(r"\d{8}[-_]\d+")  # A day with a time, or with a running number.
_YEAR = 357 * DAY  # 51 weeks: the span from the first to the last of a year's weekly rows.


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
        return TimeColumn(index, column.values.dtype.kind == "M", zone=zone)
    texts = without_placeholders(excerpt_of(column.texts))
    if all(as_number(text) is not None or _SERIAL.fullmatch(text) for text in texts):
        # If even one cell is no date, all are quantities or codes. Running numbers after the date,
        # as in 20240131-0007, would read as times that all lie within one hour.
        are_dates = texts and _are_dates(texts) and _are_dates(column.texts)
        are_dates = are_dates and not 0 < np.ptp(Stamps.of(texts).micros) < 3600e6
        return TimeColumn(index, True, compact=True) if are_dates else None
    if 2 * np.isfinite([duration(text) for text in texts]).sum() > len(texts):
        return TimeColumn(index, False)
    stamps = Stamps.of(text for text in texts if not text.isdigit())  # Bare digits are codes.
    if 2 * np.isfinite([stamps.seconds(order) for order in ORDERS]).any(0).sum() <= len(texts):
        return None
    stamps = Stamps.of(column.texts)
    offsets = np.unique(stamps.offsets[~np.isnan(stamps.offsets)])
    time = TimeColumn(index, True, order=order_of(column, stamps), zone=_zone_of(column, offsets))
    return time if time.zone else replace(time, offsets=tuple(offsets.tolist()))


def _may_be_compact(column: Column) -> bool:
    """Whether a numeric column may hold dates like 20240131, judging by its first cells.

    This check spares most numeric columns a slow conversion to text. float32 cannot hold eight
    digits.
    """
    numbers = column.numbers()
    if column.values.dtype == np.float32 or not np.fmin.reduce(numbers) >= FIRST_COMPACT:
        return False
    return _are_dates([f"{number:.0f}" for number in numbers[~np.isnan(numbers)][:20]])


def _are_dates(texts: list[str]) -> bool:
    """Whether every text is a date with the year first, or stands for a missing cell."""
    return bool(np.isfinite(Stamps.of(without_placeholders(texts)).seconds("ymd")).all())


def _zone_of(column: Column, offsets: np.ndarray) -> Zone | None:
    """The time zone that all cells share, or None.

    It is the `tzinfo` of datetime objects, or else the only one of the UTC `offsets` that the texts
    state.
    """
    zone = getattr(column.example, "tzinfo", None)
    zones = (str(cell.tzinfo) for cell in column.values if getattr(cell, "tzinfo", None))
    if zone and len(offsets) and len(set(zones)) == 1:
        return Zone.of(zone)
    return Zone(np.empty(0), offsets) if len(offsets) == 1 else None


def _is_time_of_day(column: Column, seconds: np.ndarray) -> bool:
    """Whether cells such as "14:30" are readings of a clock, and not durations."""
    if column.values.dtype.kind == "m" or isinstance(column.example, timedelta | np.timedelta64):
        return False
    lengths = any("day" in text.lower() or text[0] == "P" for text in excerpt_of(column.texts))
    return not lengths and seconds.min() >= 0 and seconds.max() <= DAY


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
    # The weekday of monthly rows is an accident of the calendar, so the rows must be denser.
    if span >= 7 * DAY and len(weekdays) > 1 and np.diff(distinct).min() < 28:
        parts.append("weekday")
        time = replace(time, weekdays=tuple(weekdays.tolist()))
    if span >= DAY and np.ptp(seconds % DAY) > 0:
        parts += _HOUR
    return replace(time, parts=tuple(parts))
