"""Time zones: their rules as a table, and the zone that a column of timestamps comes from.

An *instant* counts seconds from 1970 in UTC. An *offset* is the seconds by which a clock is ahead
of UTC.
"""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache, partial
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# A model keeps a zone's rules between these instants.
_FIRST, _LAST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1900, 2100))
_WEEK = 7 * 86_400  # No offset lasts less, so looking once a week finds every change.


@dataclass(frozen=True, eq=False)
class Zone:
    """A zone's `offsets` from UTC, and the instants at which the offset `changes`.

    There is one more offset than changes.
    """

    changes: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, zone: tzinfo, first: float = -np.inf, last: float = np.inf) -> "Zone":
        """Tabulate the rules of `zone` between the instants `first` and `last`."""

        offset = partial(_offset_at, zone)

        def change(start: int, before: float) -> int:
            """The first instant in the week from `start` at which the offset is not `before`."""
            week = range(start, start + _WEEK)
            return start + bisect_left(week, True, key=lambda instant: offset(instant) != before)

        start, stop = map(int, np.clip([first, last], _FIRST, _LAST))
        # Sample the offset once a week, and bisect each week in which it changed. The first offset
        # has no change before it, so it gets a dummy, which is dropped.
        weeks = [(instant, offset(instant)) for instant in range(start - 1, stop + _WEEK, _WEEK)]
        steps = [(change(at, old), new) for (at, old), (_, new) in pairwise(weeks) if old != new]
        changes, offsets = np.array([(0, weeks[0][1]), *steps], np.float64).T
        return cls(changes[1:].copy(), offsets.copy())

    def offset(self, instants: np.ndarray) -> np.ndarray:
        """The seconds by which the zone's clocks are ahead of UTC at each of the instants."""
        return self.offsets[self.changes.searchsorted(instants, "right")]


def infer_zone(instants: np.ndarray, offsets: np.ndarray) -> tuple[Zone | None, tuple[float, ...]]:
    """The zone of timestamps with these `offsets`, and any offsets that leave it in doubt.

    Offsets alone do not name a zone: a winter of +01:00 may be from Berlin, which has summer time,
    or from Lagos, which has none. The result is then Berlin's zone, with +01:00 beside it. Of the
    zones that fit all timestamps and change their offset, those with the commonest rules win.
    Timestamps that fit no zone are from several places, and get none.
    """
    distinct, order = np.unique(offsets), np.argsort(instants)
    instants, offsets = instants[order], offsets[order]
    # It is enough to check the timestamps on both sides of each new week or new offset.
    before = np.flatnonzero(np.diff(instants // _WEEK) + abs(np.diff(offsets)))
    checked = np.unique([0, *before, *before + 1, len(instants) - 1])
    stamps = np.column_stack([instants, offsets])[checked].tolist()
    # A zone's rules are told by its offsets every four weeks, from a year before the middle
    # timestamp on. Zones whose offset stays the same for that first year have no summer time.
    weeks = np.median(instants) + _WEEK * np.arange(-52, 520, 4)
    fitting = (z for z in _database() if all(_offset_at(z, at) == offset for at, offset in stamps))
    rules = {zone: tuple(_offset_at(zone, at) for at in weeks.tolist()) for zone in fitting}
    changing = {zone: rule for zone, rule in rules.items() if len({*rule[:14], *distinct}) > 1}
    stated = tuple(distinct.tolist())
    if not changing:
        return (Zone(np.empty(0), distinct), ()) if len(distinct) == 1 else (None, stated)
    counts = Counter(changing.values())
    zone = Zone.of(max(changing, key=lambda zone: counts[changing[zone]]))
    return zone, stated if len(distinct) == 1 else ()


@cache
def _database() -> list[ZoneInfo]:
    """All zones that the system knows, in the order of their names."""
    return list(map(ZoneInfo, sorted(available_timezones())))


def _offset_at(zone: tzinfo, instant: float) -> float:
    """The zone's offset at an instant. Before `_FIRST` and after `_LAST`, no offset changes."""
    local = (_EPOCH + timedelta(seconds=min(max(instant, _FIRST), _LAST))).astimezone(zone)
    return (local.utcoffset() or timedelta()).total_seconds()
