"""A time zone as two arrays, so that a saved model needs no database of zones."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import pairwise

import numpy as np

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEARS = (1900, 2100)  # A model keeps a zone's rules between these years.
_WEEK = 7 * 86_400  # No offset lasts less, so looking once a week finds every change.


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
        weeks = [(instant, offset(instant)) for instant in range(start - 1, stop + _WEEK, _WEEK)]
        steps = [(change(at, old), new) for (at, old), (_, new) in pairwise(weeks) if old != new]
        changes, offsets = np.array([(0, weeks[0][1]), *steps], np.float64).T
        return cls(changes[1:].copy(), offsets.copy())

    def offset(self, instants: np.ndarray) -> np.ndarray:
        """The seconds by which the zone's clocks are ahead of UTC at each of the instants."""
        return self.offsets[self.changes.searchsorted(instants, "right")]
