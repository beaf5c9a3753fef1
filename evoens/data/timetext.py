"""Dates, times of day and durations, written as text."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache, lru_cache

import numpy as np

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_FILLER = re.compile(r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|t|of|at")
_CLOCK = re.compile(
    r"(\d+):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?(?:\s*([ap])\.?m\.?)?"
    r"\s*(?:(z|utc|gmt)|(?-i:[A-Z]{2,3}T))?\s*(?:([+-])(\d\d):?(\d\d)?)?",
    re.I,
)
# Without a month's name, only these marks tell a date from a number or a code.
_IN_DIGITS = re.compile(
    r"\d+([-/])\d+\1\d+|\d{4}\.\d+\.\d+|\d+\. ?\d+\. ?\d{4}|\d\d\.\d\d\.\d\d"
    r"|(19|20)\d\d[-/]\d\d|\d\d?[-/](19|20)\d\d|\d{4}年\d+月(\d+日)?"
)
# 20240131, 20240131T1200 and 20240131120000. Ten digits may as well be Unix seconds.
_COMPACT = re.compile(
    r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[T _-]?([01]\d|2[0-3])([0-5]\d)([0-5]\d)?)?(?!\d)"
)
# The orders of fields that can be read in one way only, in the letters of `strptime`: Y is a year
# of four digits, y one of two, and b the name of a month. A layout is looked up by its shape, in
# which n stands for any number of one or two digits.
_UNAMBIGUOUS = ("Ymd", "Ybd", "dbY", "bdY", "dby", "bdy", "Ym", "Yb", "mY", "bY", "by")
_LAYOUTS = {re.sub("[dmy]", "n", layout): layout for layout in _UNAMBIGUOUS}
_DAYS = re.compile(r"([+-]?\d+) days?,? ?\+?|([+-]?)", re.I)
_ISO_DURATION = re.compile(
    r"(-?)P(?=T?\d)(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"
)
_MICRO = 1e6  # Whole microseconds add up exactly, so text gives the same numbers as real dates.


@dataclass(frozen=True)
class Stamps:
    """Texts cut into a day and a clock, so that each distinct one of either is parsed once."""

    days: list[str]
    micros: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Stamps":
        """`offsets` are seconds ahead of UTC, or NaN where a text states none."""
        parts, parse = list(map(_cut, texts)), cache(_clock)
        clocks = np.fromiter((parse(clock) for _, clock in parts), (float, 2))
        return cls([day for day, _ in parts], *clocks.T)

    @property
    def need_no_order(self) -> bool:
        """Whether every day is the same in all `ORDERS`."""
        return all(_day(d, "dmy") == _day(d, "mdy") == _day(d, "ymd") for d in set(self.days))

    def seconds(self, order: str) -> np.ndarray:
        """Since 1970 by each text's own clock, or NaN where it is no date in this order."""
        days = np.array([_day(day, order) for day in self.days])
        micros = np.where(self.micros <= 86_400 * _MICRO, self.micros, np.nan)
        return (days * (86_400 * _MICRO) + micros) / _MICRO


def duration(text: str) -> float:
    """The seconds in '9:30 pm', '36:00:00', '2 days 04:00:00' or 'PT90M'; NaN for other text."""
    if iso := _ISO_DURATION.fullmatch(text):
        units = zip(iso.groups()[1:], (604_800, 86_400, 3600, 60, 1))
        return (-1 if iso[1] else 1) * sum(float(count or 0) * unit for count, unit in units)
    day, clock = _cut(text)
    days = _DAYS.fullmatch(day.strip())
    if not days or not (days[1] or clock):
        return math.nan
    if re.match(r"\d+:\d\d\s*-", clock):  # 08:00-12:00 is a shift's name, and has no time zone.
        return math.nan
    micros = _clock(clock)[0] * (-1 if days[2] == "-" else 1)
    return (float(days[1] or 0) * 86_400 * _MICRO + micros) / _MICRO


def _cut(text: str) -> tuple[str, str]:
    if compact := _COMPACT.match(text):
        year, month, day, hour, minute, second = compact.groups("00")
        time = f" {hour}:{minute}:{second}" if compact[4] else ""
        text = f"{year}-{month}-{day}{time}{text[compact.end() :]}"
    colon = text.find(":")
    if colon < 0:
        return text, ""
    start = len(text[:colon].rstrip("0123456789"))
    clock = _CLOCK.match(text, start)
    return (text[:start] + text[clock.end() :], clock[0]) if clock else (text, "")


def _clock(text: str) -> tuple[float, float]:
    """Microseconds since midnight, and the offset from UTC in seconds."""
    clock = _CLOCK.match(text)
    if not clock:
        return 0.0, math.nan
    hours, minutes, seconds, fraction, half, utc, sign, ahead, minutes_ahead = clock.groups("")
    hour = float(hours)
    if half:
        hour = hour % 12 + (12 if half in "pP" else 0)
    whole = 3600 * hour + 60 * int(minutes) + int(seconds or 0)
    offset = 0.0 if utc else math.nan
    if sign:
        offset = 3600.0 * int(sign + ahead) + 60 * int(sign + (minutes_ahead or "0"))
    return whole * _MICRO + int(fraction[:6].ljust(6, "0")), offset


@lru_cache(2**14)
def _day(text: str, order: str) -> float:
    """Days since 1970, or NaN."""
    text = text.lower()
    words = [word for word in re.findall(r"\d+|[a-z]+", text) if not _FILLER.fullmatch(word)]
    if not words or re.search(r"[^-\da-z\s/.,'年月日]", text):
        return math.nan
    letters, fields = zip(*map(_field, words))
    shape = "".join(letters)
    layout = (_LAYOUTS | {"nnn": order, "nnY": order.replace("y", "Y")}).get(shape)
    if shape in ("Yqn", "qnY"):  # A quarter stands for its first month.
        year, quarter = fields[shape.index("Y")], int(fields[shape.index("n")])
        layout, fields = "Ym", (year, str(3 * quarter - 2))
    elif shape in ("Ywn", "Ywnn"):  # An ISO week without a weekday stands for its Monday.
        layout, fields = "GVu", (fields[0], *fields[2:], "1")[:3]
    if not layout or (set(shape) <= {"Y", "n"} and not _IN_DIGITS.search(text)):
        return math.nan
    try:
        form = " ".join("%" + letter for letter in layout.replace("b", "m"))
        return (datetime.strptime(" ".join(fields), form).date() - date(1970, 1, 1)).days
    except ValueError:
        return math.nan


def _field(word: str) -> tuple[str, str]:
    """A word's letter in a key of `_FORMATS`, and its text. A month's name becomes its number,
    because `strptime` would read the name in the user's locale."""
    if word.isdigit():
        return {1: "n", 2: "n", 4: "Y"}.get(len(word), "?"), word
    for number, month in enumerate(_MONTHS, 1):
        if len(word) >= 3 and month.startswith(word):
            return "b", str(number)
    return word if word in ("q", "w") else "?", word
