"""A fitted encoding of columns into network inputs, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from evoens.data.plain import PlainData
from evoens.operations.values import Table, Value, concatenate, interpolate, labelled


@dataclass(frozen=True, eq=False)
class Encoder(PlainData):
    """Inputs of two kinds. `columns` gives the source of each: the ramps first, then the lookups.

    A *ramp* reads a number x as (g((clip(x, low, high) - pivot) * gain) - centre) * scale, or as
    `fill` if x is missing; g is asinh for the first `n_bent` ramps and the identity for the rest.
    `ramps` holds those seven values, as rows.

    A *lookup* reads a category code c as lookups[offset + 1 + c], and a missing one as
    lookups[offset].
    """

    columns: np.ndarray
    ramps: np.ndarray
    n_bent: int
    offsets: np.ndarray
    lookups: np.ndarray

    @cached_property
    def groups(self) -> np.ndarray:
        """For each input, the rank of its column among those that are read."""
        return np.unique(self.columns, return_inverse=True)[1]

    def keeping(self, inputs: np.ndarray) -> "Encoder":
        """The encoder of only these inputs, given as ascending positions."""
        n_ramps = self.ramps.shape[1]
        ramps, lookups = inputs[inputs < n_ramps], inputs[inputs >= n_ramps] - n_ramps
        n_bent = int((ramps < self.n_bent).sum())
        return Encoder(
            self.columns[inputs], self.ramps[:, ramps], n_bent, self.offsets[lookups], self.lookups
        )

    def within(self, ends: Mapping[int, np.ndarray]) -> "Encoder":
        """The encoder whose ramps for these features stop at a lower and an upper end."""
        ramps = self.ramps.copy()
        for column, (low, high) in ends.items():
            own = (self.columns[: ramps.shape[1]] == column) & (ramps[0] < ramps[1])
            ramps[:2, own] = ramps[:2, own].clip(low, high)
        return replace(self, ramps=ramps)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The inputs (inputs, rows) for a table (features, rows)."""
        cells = table[self.columns]
        low, high, pivot, gain, centre, scale, fill = self.ramps[:, :, None]
        x, codes = cells[: len(low)], cells[len(low) :]
        np.minimum(np.maximum(x, low, out=x), high, out=x)
        x -= pivot
        x *= gain
        np.arcsinh(x[: self.n_bent], out=x[: self.n_bent])
        x -= centre
        x *= scale
        np.copyto(x, fill, where=np.isnan(x))
        if len(codes):
            codes[:] = self.lookups[np.fmax(codes, -1).astype(np.intp) + self.offsets[:, None] + 1]
        return cells

    def operations(self, table: Table) -> Value:
        n_ramps, parts = self.ramps.shape[1], []
        for bent, own in (True, slice(self.n_bent)), (False, slice(self.n_bent, n_ramps)):
            low, high, pivot, gain, centre, scale, fill = self.ramps[:, own, None]
            x = table.cells[self.columns[own]]
            x = labelled(np.maximum(x, low), "clipped")
            x = labelled((np.minimum(x, high) - pivot) * gain, "scaled")
            x = ((np.arcsinh(x) if bent else x) - centre) * scale
            x = np.where(table.missing[self.columns[own]] > 0, fill, x)
            parts.append(labelled(x, "numbers"))
        # The lookups of one column are one curve through its codes, where -1 is a missing cell.
        for column, run in groupby(zip(self.columns[n_ramps:], self.offsets), lambda pair: pair[0]):
            offsets = np.array([offset for _, offset in run])
            slots = np.arange(self._table_length(offsets))
            values = self.lookups[slots[:, None] + offsets]
            parts.append(interpolate(table.read([column], -1.0), [slots - 1], [values]))
        return concatenate(parts)

    def _table_length(self, offsets: np.ndarray) -> int:
        """No less than that of the tables at these offsets, which are all of one length."""
        ends = np.append(np.sort(self.offsets), len(self.lookups))
        return int((ends[ends.searchsorted(offsets, "right")] - offsets).min())
