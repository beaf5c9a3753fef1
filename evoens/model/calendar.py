"""The parts of a date or a time of day, as operations on its seconds.

Whole numbers are exact in double precision, so `_quotient` and `_remainder` stand for integer
arithmetic. Years are counted from March, which puts the leap day at their end.
"""

from typing import Any

import numpy as np

from evoens.data.times import DAY, TimeColumn
from evoens.operations import Table, elementwise, interpolate, straight_through

_EPOCH = 719_468  # Days from 1 March of the year 0 to 1 January 1970.
_ERA = 146_097  # Days in 400 years, after which the calendar repeats.
_WAVE_GRID = 2.0**33  # As in `times.waves`.


def parts_of(time: TimeColumn, column: Table) -> list[Table]:
    """As `TimeColumn.expand`, for a column of seconds."""
    seconds, missing = column
    if time.compact:
        seconds = straight_through(_from_compact(seconds), seconds)
    days = _quotient(np.floor(seconds), DAY)
    hour = (seconds - days * DAY) / 3600
    values = {"seconds": seconds, "hour": hour}
    values |= _waves("hour", hour * (np.pi / 12))
    values |= _waves("season", _time_of_year(days) * (2 * np.pi))
    parts = {name: Table(value, missing) for name, value in values.items()}

    # A weekday that training lacked reads as missing.
    codes = [[time.weekdays.index(d), 0] if d in time.weekdays else [0, 1] for d in range(7)]
    weekday = interpolate(_remainder(days + 3, 7), [np.arange(7)], [codes])
    parts["weekday"] = Table(weekday[0], elementwise("maximum", missing, weekday[1]))
    return [parts[name] for name in time.parts]


def _quotient(whole: Any, divisor: int) -> Any:
    """The half keeps it exact where a compiler multiplies by the reciprocal."""
    return np.floor((whole + 0.5) / divisor)


def _remainder(whole: Any, divisor: int) -> Any:
    return whole - _quotient(whole, divisor) * divisor


def _waves(cycle: str, angle: Any) -> dict[str, Any]:
    waves = {f"{cycle} sine": np.sin(angle), f"{cycle} cosine": np.cos(angle)}
    return {
        name: straight_through(np.floor(wave * _WAVE_GRID + 0.5) / _WAVE_GRID, wave)
        for name, wave in waves.items()
    }


def _time_of_year(days: Any) -> Any:
    """As `times.time_of_year`."""
    day = _remainder(days + _EPOCH, _ERA)
    without_leap_days = (
        day - _quotient(day, 1460) + _quotient(day, 36_524) - _quotient(day, _ERA - 1)
    )
    day = day - _days_before_year(_quotient(without_leap_days, 365))
    month = _quotient(5 * day + 2, 153)
    return (_remainder(month + 2, 12) + (day - _days_before_month(month)) / 31) / 12


def _days_before_year(year: Any) -> Any:
    return 365 * year + _quotient(year, 4) - _quotient(year, 100) + _quotient(year, 400)


def _days_before_month(month: Any) -> Any:
    """From March on, every five months have 153 days."""
    return _quotient(153 * month + 2, 5)


def _first_of_month(year: Any, month: Any) -> Any:
    """In days since 1970. The month counts from 1, and may be 13."""
    months = 12 * year + month - 3
    days = _days_before_year(_quotient(months, 12)) + _days_before_month(_remainder(months, 12))
    return days - _EPOCH


def _from_compact(number: Any) -> Any:
    """The seconds of a number such as 20240131 or 20240131120000. Any other is seconds already."""
    digits = np.floor(np.minimum(np.maximum(number, 0.0), 1e15))
    digits = digits * np.where(digits < 1e8, 1e6, np.where(digits < 1e12, 100.0, 1.0))
    date, clock = _quotient(digits, 10**6), _remainder(digits, 10**6)
    year, month, day = (
        _quotient(date, 10**4),
        _remainder(_quotient(date, 100), 100),
        _remainder(date, 100),
    )
    days = _first_of_month(year, month) + day - 1
    minutes = 60 * _quotient(clock, 10**4) + _remainder(_quotient(clock, 100), 100)
    seconds = days * DAY + 60 * minutes + _remainder(clock, 100)
    month_end = _first_of_month(year, month + 1)
    for valid in year > 1899, year < 2100, month > 0, month < 13, day > 0, days < month_end:
        seconds = np.where(valid, seconds, number)
    return seconds
