"""Turning a column of dates, times of day or durations into numeric features."""

import math
import re
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from evoens.data.cells import Column, is_placeholder
from evoens.data.timetext import ORDERS, Stamps, duration
from evoens.data.warning import warn
from evoens.data.zones import Zone

DAY = 86_400
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_TOTAL = re.compile(r"\D*\b((sub)?totals?|sum)\b\D*", re.I)  # A row of totals has no date.
_REMEDY = "Clean it or, if its values are categories, list it in the `categorical` parameter."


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

        It has only the first part, so no season, weekday or hour of a date. Its zone has no summer
        time.
        """
        zone = self.zone and Zone(self.zone.changes[:0], self.zone.offsets[-1:])
        return replace(self, parts=self.parts[:1], zone=zone)

    def read(self, column: Column) -> list[np.ndarray]:
        """The features of the column's cells, each as a vector, with NaN for a missing cell."""
        return self.expand(self.seconds(column))

    def seconds(self, column: Column) -> np.ndarray:
        """Each cell in seconds: since 1970 in local time, since midnight, or of a duration."""
        values = column.values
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
    return {f"{cycle} {name}": np.floor(x * 2.0**33 + 0.5) / 2.0**33 for name, x in pair.items()}


def time_of_year(days: np.ndarray) -> np.ndarray:
    """The share of its year that has passed on each day since 1970. A leap year shifts no date."""
    dates = days.astype("M8[D]")
    months = dates.astype("M8[M]")
    return (months.astype(np.int64) % 12 + (dates - months).astype(np.int64) / 31) / 12


def weekday(days: np.ndarray) -> np.ndarray:
    """The weekday of each day since 1970, with 0 for Monday. 1970 began on a Thursday."""
    return (days + 3) % 7


def _refuse_unread(column: Column, seconds: np.ndarray, nature: str) -> None:
    """Raise for the first text whose `seconds` are NaN, unless the text stands for a missing
    cell."""
    for position in np.flatnonzero(np.isnan(seconds)):
        if not (is_placeholder(text := column.texts[position]) or _TOTAL.fullmatch(text)):
            column.refuse(f"is read as {nature}", text, f"cannot be read so. {_REMEDY}")
