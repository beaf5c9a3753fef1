"""Calendar features (hour, season, weekday) of a time in seconds, as symbolic operations.

`evoens.data.times` computes these features for arrays; exports and derivatives need them as
`evoens.operations`, which has only floats. Whole numbers are exact in double precision, so
`_quotient` and `_divmod` stand for integer arithmetic. Years start in March, so leap days come
last. The conversions between days and dates are Howard Hinnant's `civil_from_days` and its inverse.

A `Table` is a pair of symbolic arrays: cells, and flags that are 1 for a missing cell.
`straight_through(a, b)` has the value of a and the derivative of b.
"""

from typing import Any

import numpy as np

from evoens.data.times import DAY, TimeColumn
from evoens.operations import Table, elementwise, interpolate, straight_through

_EPOCH = 719_468  # Days from 1 March of the year 0 to 1 January 1970.
_ERA = 146_097  # Days in 400 years, after which the calendar repeats.
_WAVE_GRID = 2.0**33  # Sines are rounded to multiples of 1 / this, exactly as in `data.times`.


def expand_time(time: TimeColumn, column: Table) -> list[Table]:
    """Expand a `column` of seconds since 1970 into the features that `time.parts` names."""
    seconds, missing = column
    if time.compact:  # Training had numbers like 20240131, so a cell may be one of those.
        seconds = straight_through(_from_compact(seconds), seconds)
    days = _quotient(np.floor(seconds), DAY)
    hour = (seconds - days * DAY) / 3600
    values = {"seconds": seconds, "hour": hour}
    values |= _waves("hour", hour * (np.pi / 12))
    values |= _waves("season", _time_of_year(days) * (2 * np.pi))
    parts = {name: Table(value, missing) for name, value in values.items()}

    # Each weekday maps to [code, missing flag]. A weekday that training lacked reads as missing.
    # `time.weekdays` lists those of training, with Monday as 0. Day 0 was a Thursday, hence the 3.
    # Operations cannot index, so `interpolate` looks the pair up on a curve with knots 0 to 6.
    codes = [[time.weekdays.index(d), 0] if d in time.weekdays else [0, 1] for d in range(7)]
    weekday = interpolate(_divmod(days + 3, 7)[1], [np.arange(7)], [codes])
    parts["weekday"] = Table(weekday[0], elementwise("maximum", missing, weekday[1]))
    return [parts[name] for name in time.parts]


def _quotient(whole: Any, divisor: int) -> Any:
    """Floor-divide. Adding 0.5 keeps the result exact if a compiler uses the reciprocal."""
    return np.floor((whole + 0.5) / divisor)


def _divmod(whole: Any, divisor: int) -> tuple[Any, Any]:
    quotient = _quotient(whole, divisor)
    return quotient, whole - quotient * divisor


def _waves(cycle: str, angle: Any) -> dict[str, Any]:
    """The sine and cosine of `angle` by name, with the unrounded derivatives. They are rounded,
    because their last bits differ between maths libraries."""
    waves = np.sin(angle), np.cos(angle)
    sine, cosine = (straight_through(np.floor(w * _WAVE_GRID + 0.5) / _WAVE_GRID, w) for w in waves)
    return {f"{cycle} sine": sine, f"{cycle} cosine": cosine}


def _time_of_year(days: Any) -> Any:
    """Convert days since 1970 to a fraction of the year, in which each month takes a twelfth."""
    in_era = _divmod(days + _EPOCH, _ERA)[1]
    # Without its leap days, an era has years of 365 days. A leap day comes after each 4 years (1460
    # days), but not after each 100 (36,524 days), except as the era's last day.
    leap_days = _quotient(in_era, 1460) - _quotient(in_era, 36_524) + _quotient(in_era, _ERA - 1)
    day = in_era - _days_before_year(_quotient(in_era - leap_days, 365))  # 0 is 1 March.
    month = _quotient(5 * day + 2, 153)  # The inverse of `_days_before_month`; 0 is March.
    # Adding 2 counts the months from January. A day is a 31st of a month, in every month.
    return (_divmod(month + 2, 12)[1] + (day - _days_before_month(month)) / 31) / 12


def _days_before_year(year: Any) -> Any:
    """Count the days from 1 March of the year 0 to 1 March of `year`."""
    return 365 * year + _quotient(year, 4) - _quotient(year, 100) + _quotient(year, 400)


def _days_before_month(month: Any) -> Any:
    """Count the days from 1 March to the `month`-th month after. Five months have 153 days."""
    return _quotient(153 * month + 2, 5)


def _first_of_month(year: Any, month: Any) -> Any:
    """Return the month's first day in days since 1970. `month` counts from 1, and may be 13."""
    years, months = _divmod(12 * year + month - 3, 12)
    return _days_before_year(years) + _days_before_month(months) - _EPOCH


def _from_compact(number: Any) -> Any:
    """Convert a number like 202401, 20240131 or 20240131120000 to seconds, if it is a date in the
    years 1900 to 2099. Other numbers pass unchanged."""
    digits = np.floor(np.minimum(np.maximum(number, 0.0), 1e15))  # Keeps the arithmetic exact.
    # Pad a month, a date, or a time without seconds, to the 14 digits of YYYYMMDDhhmmss.
    digits = np.where(digits < 1e6, 100 * digits + 1, digits)
    digits = digits * np.where(digits < 1e8, 1e6, np.where(digits < 1e12, 100.0, 1.0))
    date, clock = _divmod(digits, 10**6)
    year, month_and_day = _divmod(date, 10**4)
    month, day = _divmod(month_and_day, 100)
    hour, minute_and_second = _divmod(clock, 10**4)
    minute, second = _divmod(minute_and_second, 100)
    days = _first_of_month(year, month) + day - 1
    seconds = days * DAY + 60 * (60 * hour + minute) + second
    month_end = _first_of_month(year, month + 1)
    # Symbolic conditions cannot be joined by "and", so each failed check restores the number.
    for valid in year > 1899, year < 2100, month > 0, month < 13, day > 0, days < month_end:
        seconds = np.where(valid, seconds, number)
    return seconds
