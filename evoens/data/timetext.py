"""Parsing dates, times of day and durations that are written as text."""

# The Python export holds a copy of this file, so it must not import evoens.

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache, lru_cache

import numpy as np

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
# Words in a date that add nothing to it: weekdays, the endings of ordinals, and ISO's "T".
_FILLER = re.compile(r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|t|of|at")
# The names of zones, with their hours ahead of UTC. The North American ones are as in RFC 5322.
ZONE_NAMES = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2},
    **{"EEST": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}
UNKNOWN_OFFSET = 1e6  # Stands for the offset of any other name, such as IST, which three zones use.
# A time of day, such as 2:30 pm or 14:30:15.25+01:00. `_parse_clock` names the groups.
# The first line ends in am or pm, which must not be the start of a zone such as AMT or PMST.
# The second line is the zone: Z, UTC, GMT or a name in capitals such as CEST, but no month or
# weekday; and then an offset such as +01, -0530 or +01:00. Each is optional.
_CLOCK = re.compile(
    r"(\d+):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?(?:\s*([ap])\.?m(?![sd]?t)\.?)?"
    r"\s*(z|utc|gmt|(?!oct|sat|sept)(?-i:[A-Z]{2,3}T))?\s*(?:([+-])(\d\d):?(\d\d)?)?",
    re.I,
)
# A date without the name of a month must match this, or it could be a number or a code.
# In order: 31/1/24 or 2024-01-31, 2024.1.31, 31.1.2024, 31.01.24, 2024-01, 1/2024, and the Chinese
# and Japanese form. The version 1.2.3 and the number 2024.01 do not match.
_IN_DIGITS = re.compile(
    r"\d+([-/])\d+\1\d+|\d{4}\.\d+\.\d+|\d+\. ?\d+\. ?\d{4}|\d\d\.\d\d\.\d\d"
    r"|(19|20)\d\d[-/]\d\d|\d\d?[-/](19|20)\d\d|\d{4}年\d+月(\d+日)?"
)
# Matches 20240131, 20240131T1200 and 20240131120000, but not ten digits, which may be Unix seconds.
_COMPACT = re.compile(
    r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[T _-]?([01]\d|2[0-3])([0-5]\d)([0-5]\d)?)?(?!\d)"
)
# The orders of fields that can be read in one way only, in the letters of `strptime`: Y is a year
# of four digits, y one of two, and b the name of a month. A layout is looked up by its shape, in
# which n stands for any number of one or two digits.
_UNAMBIGUOUS = ("Ymd", "Ybd", "dbY", "bdY", "dby", "bdy", "Ym", "Yb", "mY", "bY", "by")
_LAYOUTS = {re.sub("[dmy]", "n", layout): layout for layout in _UNAMBIGUOUS}
# What may precede the clock in a duration: "2 days", "-1 day,", "-1 days +", a sign, or nothing.
_DAYS = re.compile(r"([+-]?\d+) days?,? ?\+?|([+-]?)", re.I)
# Matches P1W2DT3H4M5.5S. The groups are the sign, weeks, days, hours, minutes and seconds.
_ISO_DURATION = re.compile(
    r"(-?)P(?=T?\d)(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"
)
_MICRO = 1e6  # Whole microseconds add up exactly, so text gives the same seconds as datetimes.


@dataclass(frozen=True)
class Stamps:
    """Timestamps in text, parsed as far as is possible without knowing the order of day and month.

    For each text, `days` has the part that names the day, `micros` the microseconds since midnight,
    and `offsets` the seconds ahead of UTC, or NaN if the text states no offset.
    """

    days: list[str]
    micros: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Stamps":
        """Split each text into its day and its time of day, and parse the time of day."""
        parts, parse = list(map(_split_day_and_clock, texts)), cache(_parse_clock)
        clocks = np.fromiter((parse(clock) for _, clock in parts), (float, 2))
        return cls([day for day, _ in parts], *clocks.T)

    @property
    def need_no_order(self) -> bool:
        """Whether every text is a valid date, and the same date in each of the `ORDERS`."""
        readings = ([_parse_day(day, order) for order in ORDERS] for day in set(self.days))
        # A day that is invalid in some order is NaN there, and so fails: NaN equals nothing.
        return all(dmy == mdy == ymd for dmy, mdy, ymd in readings)

    def seconds(self, order: str) -> np.ndarray:
        """Each text as seconds since 1970 in its local time; NaN if it is no date in `order`."""
        days = np.array([_parse_day(day, order) for day in self.days])
        micros = np.where(self.micros <= 86_400 * _MICRO, self.micros, np.nan)  # 24:00 is allowed.
        return (days * (86_400 * _MICRO) + micros) / _MICRO


def local_seconds(
    seconds: np.ndarray, stated: np.ndarray, zone: tuple | None, clocks: Sequence[float]
) -> np.ndarray:
    """Move times, given as `seconds` by clocks with the `stated` offsets, to the clock of training.

    `zone` has the instants at which the training zone's offset changes, and those offsets.
    `clocks` are further offsets that the place of training may have. A time that states one of
    these offsets, or none, stays as it is. Any other is converted if the zone and the `clocks`
    agree at that instant. If they do not, the local hour is unknown, and the result is infinite.
    """
    as_written = np.isnan(stated + seconds) | np.isin(stated, clocks)
    if zone is None:
        return np.where(as_written, seconds, np.inf)
    offsets = zone[1][zone[0].searchsorted(seconds - stated, "right")]
    known = (offsets == stated) | (offsets[:, None] == clocks).all(axis=1)
    converted = np.where(known & (stated != UNKNOWN_OFFSET), seconds + (offsets - stated), np.inf)
    return np.where(as_written, seconds, converted)


def duration(text: str) -> float:
    """The seconds in '9:30 pm', '36:00:00', '2 days 04:00:00' or 'PT90M'; NaN for other text."""
    if iso := _ISO_DURATION.fullmatch(text):
        units = zip(iso.groups()[1:], (604_800, 86_400, 3600, 60, 1))
        return (-1 if iso[1] else 1) * sum(float(count or 0) * unit for count, unit in units)
    day, clock = _split_day_and_clock(text)
    days = _DAYS.fullmatch(day.strip())
    if not days or not (days[1] or clock):
        return math.nan
    if re.match(r"\d+:\d\d\s*-", clock):  # 08:00-12:00 is a range, and not a time with an offset.
        return math.nan
    micros = _parse_clock(clock)[0] * (-1 if days[2] == "-" else 1)
    return (float(days[1] or 0) * 86_400 * _MICRO + micros) / _MICRO


def _split_day_and_clock(text: str) -> tuple[str, str]:
    """The text without its time of day, and that time of day, which is empty if there is none."""
    if compact := _COMPACT.match(f"{text}01" if len(text) == 6 else text):  # 202401 is a month.
        year, month, day, hour, minute, second = compact.groups("00")
        time = f" {hour}:{minute}:{second}" if compact[4] else ""
        text = f"{year}-{month}-{day}{time}{text[compact.end() :]}"
    colon = text.find(":")
    if colon < 0:
        return text, ""
    start = len(text[:colon].rstrip("0123456789"))
    clock = _CLOCK.match(text, start)
    return (text[:start] + text[clock.end() :], clock[0]) if clock else (text, "")


def _parse_clock(text: str) -> tuple[float, float]:
    """A time of day as microseconds since midnight, and its offset from UTC in seconds, or NaN."""
    clock = _CLOCK.match(text)
    if not clock:
        return 0.0, math.nan
    hours, minutes, seconds, fraction, am_pm, name, sign, ahead, minutes_ahead = clock.groups("")
    hour = float(hours)
    if am_pm:
        hour = hour % 12 + (12 if am_pm in "pP" else 0)
    whole = 3600 * hour + 60 * int(minutes) + int(seconds or 0)
    offset = 3600.0 * ZONE_NAMES[name.upper()] if name.upper() in ZONE_NAMES else UNKNOWN_OFFSET
    offset = offset if name else math.nan
    if sign:
        offset = 3600.0 * int(sign + ahead) + 60 * int(sign + (minutes_ahead or "0"))
    return whole * _MICRO + int(fraction[:6].ljust(6, "0")), offset


@lru_cache(2**14)
def _parse_day(text: str, order: str) -> float:
    """A date as days since 1970, or NaN. `order` decides only where all fields are numbers.

    "31st Jan 2024" has the fields 31, 1 and 2024, the shape "nbY", and so the layout "dbY".
    """
    text = text.lower()
    words = [word for word in re.findall(r"\d+|[a-z]+", text) if not _FILLER.fullmatch(word)]
    if not words or re.search(r"[^-\da-z\s/.,'年月日]", text):
        return math.nan
    letters, fields = zip(*map(_classify_field, words))
    shape = "".join(letters)
    layout = (_LAYOUTS | {"nnn": order, "nnY": order.replace("y", "Y")}).get(shape)
    if shape in ("Yqn", "qnY"):  # A quarter stands for its first month.
        year, quarter = fields[shape.index("Y")], int(fields[shape.index("n")])
        layout, fields = "Ym", (year, str(3 * quarter - 2))
    elif shape in ("Ywn", "Ywnn"):  # An ISO week without a weekday stands for its Monday.
        # To `strptime`, G is the ISO year, V the week and u the weekday, as in 2024-W05-3.
        layout, fields = "GVu", (fields[0], *fields[2:], "1")[:3]  # Field 1 is the letter w.
    if not layout or (set(shape) <= {"Y", "n"} and not _IN_DIGITS.search(text)):
        return math.nan
    try:
        form = " ".join("%" + letter for letter in layout.replace("b", "m"))
        return (datetime.strptime(" ".join(fields), form).date() - date(1970, 1, 1)).days
    except ValueError:
        return math.nan


def _classify_field(word: str) -> tuple[str, str]:
    """One word of a date as its letter in the date's shape, and as text for `strptime`.

    The letter is Y for four digits, n for one or two, b for a month's name, q or w for the mark of
    a quarter or a week, and ? otherwise. A month's name becomes its number, because `strptime`
    would read the name in the user's locale.
    """
    if word.isdigit():
        return {1: "n", 2: "n", 4: "Y"}.get(len(word), "?"), word
    for number, month in enumerate(_MONTHS, 1):
        if len(word) >= 3 and month.startswith(word):
            return "b", str(number)
    return word if word in ("q", "w") else "?", word
