"""A quick additive model, which shows trends and the size of the noise before any network does."""

from dataclasses import dataclass

import numpy as np

from evoens.data.sample import Sample

_MAX_ROWS, _MAX_COLUMNS, _MAX_BENDS = 5000, 64, 160


@dataclass(frozen=True, eq=False)
class Term:
    """One column's effect: `values` (knots, outputs) at its `knots`, then at a missing cell.

    A number's outer knots are its range. A category's knots are its codes.
    """

    column: int
    knots: np.ndarray
    values: np.ndarray

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The effect (outputs, rows)."""
        x, span = table[self.column], self.knots[-1] - self.knots[0]
        unit, knots = (x.clip(*self.knots[[0, -1]]) - self.knots[0]) / span, self.knots
        curves = [np.interp(unit, (knots - knots[0]) / span, v) for v in self.values[:-1].T]
        return np.where(np.isnan(x), self.values[-1][:, None], curves)


class Additive:
    """Ridge regression on `rows`: a free line in each number, and shrunk bends, levels and gaps."""

    def __init__(self, sample: Sample, shrinkage: float = 1.0) -> None:
        self.rows = sample.some(_MAX_ROWS)
        self.table, self.row_weights = sample.table[:, self.rows], sample.row_weights[self.rows]
        columns = self._telling(sample.targets[:, self.rows])
        room = int(np.clip(_MAX_BENDS // max(len(columns), 1), 2, 8))
        self._bases, blocks, penalties = [], [np.ones((1, len(self.rows)))], [0.0]
        for column in columns.tolist():
            x = self.table[column]
            numeric = sample.schema.levels[column] is None
            basis = _bends(column, x, room) if numeric else _levels(column, x, 4 * room)
            if basis is not None:
                self._bases.append(basis)
                blocks.append(basis(self.table))
                penalties += [1e-9 if numeric else shrinkage] + [shrinkage] * (len(blocks[-1]) - 1)
        self._inputs, self._penalties = np.concatenate(blocks), np.array(penalties)
        if 3 * len(self._bases) > len(self.rows):  # Too few rows for free lines.
            self._penalties[1:] = 1.0

    def fit(self, targets: np.ndarray, row_weights: np.ndarray) -> tuple[np.ndarray, list[Term]]:
        """The constant (outputs, 1) and the terms, for targets and weights of those rows."""
        scaled = self._inputs * np.sqrt(row_weights / row_weights.mean())
        moments = self._inputs @ (targets * row_weights / row_weights.mean()).T
        solution = np.linalg.solve(scaled @ scaled.T + np.diag(self._penalties), moments)
        ends = np.cumsum([1, *(basis.values.shape[1] for basis in self._bases)])
        return solution[:1].T, [
            Term(basis.column, basis.knots, basis.values @ solution[start:stop])
            for basis, start, stop in zip(self._bases, ends, ends[1:])
        ]

    def _telling(self, targets: np.ndarray) -> np.ndarray:
        """All columns or, of too many, those most correlated with a target."""
        if len(self.table) <= _MAX_COLUMNS:
            return np.arange(len(self.table))
        low, high = np.quantile(targets, [0.01, 0.99], axis=1)[:, :, None]
        y = targets.clip(low, high) / (abs(low) + abs(high) + 1e-300)
        known = ~np.isnan(self.table)
        x = np.where(known, self.table, 0.0)
        x /= abs(x).max(axis=1, keepdims=True) + 1e-300
        x = known * (x - (x.sum(axis=1) / np.maximum(known.sum(axis=1), 1))[:, None])
        explained = ((x @ (y.T - y.mean(axis=1))) ** 2).sum(axis=1) / (np.vecdot(x, x) + 1e-20)
        return np.sort(np.argsort(-explained, kind="stable")[:_MAX_COLUMNS])


def robust_residuals(sample: Sample) -> np.ndarray:
    """The residuals (outputs, some rows) of an additive fit that far-out targets cannot pull."""
    additive = Additive(sample)
    targets = sample.targets[:, additive.rows]
    residuals = targets - np.median(targets, axis=1, keepdims=True)
    for _ in range(4):
        sizes = abs(residuals).max(axis=0)
        cauchy = 1 / (1 + (sizes / (2 * np.quantile(sizes, 0.85) + 1e-9)) ** 2)
        constant, terms = additive.fit(targets, cauchy)
        residuals = targets - constant - sum(term(additive.table) for term in terms)
    return residuals


def _bends(column: int, x: np.ndarray, n_knots: int) -> Term | None:
    """A basis: the line, a hat at each inner quantile, and the gap."""
    known = x[~np.isnan(x)]
    if not len(known):
        return None
    knots = np.unique(np.quantile(known, np.linspace(0, 1, n_knots), method="lower"))
    if not 1e-290 + 1e-13 * abs(knots).max() < knots[-1] / 2 - knots[0] / 2 < 1e305:
        return None
    unit = (knots - knots[0]) / (knots[-1] - knots[0])
    apart = np.append(np.diff(unit) > 1e-9, True)
    knots, unit = knots[apart], unit[apart]
    values = np.eye(len(knots) + 1)[:, [0, *range(1, len(knots) - 1), -1]]
    values[:, 0] = np.append(unit, np.mean((known - knots[0]) / (knots[-1] - knots[0])))
    return Term(column, knots, values[:, : None if np.isnan(x).any() else -1])


def _levels(column: int, x: np.ndarray, most: int) -> Term | None:
    """A basis: each of the commonest levels."""
    counts = np.bincount(x[~np.isnan(x)].astype(np.intp))
    if len(counts) < 2:
        return None
    common = np.argsort(-counts, kind="stable")[:most]
    knots = np.arange(len(counts) + 1)  # The last stands for every later code.
    return Term(column, knots * 1.0, (np.append(knots, -1)[:, None] == common) * 1.0)
