"""The values of many features on some rows, by the compiled evaluator of `evoens.symbolic`.

That works row by row. A node that looks at other rows, or at the codes of levels, has only leaves
below it, and so is computed once as a whole column and then read like one.
"""

import numpy as np

from evoens import gp
from evoens.data.times import DAY
from evoens.features.kernels import SLOTS
from evoens.features.language import Language, feature_of
from evoens.runtime.blocks import MEMORY_CELLS
from evoens.symbolic import kernels

_OPERATIONS = {
    "+": kernels.ADD,
    "-": kernels.SUB,
    "*": kernels.MUL,
    "/": kernels.DIV,
    "days": kernels.SUB,
    "where": kernels.MUL,
    "below": kernels.BELOW,
    "above": kernels.BELOW,
    "and": kernels.MIN,
    "or": kernels.MAX,
    "crossed": kernels.ADD,  # A level's value is a random hash, so a sum names a combination.
    "crossed again": kernels.ADD,
    "quantile": kernels.CONSTANT,
}


class Evaluator:
    """For these `rows` of the language's sample."""

    def __init__(self, language: Language, rows: np.ndarray) -> None:
        assert language.grammar is not None
        self._language, self._grammar, self._rows = language, language.grammar, rows
        names = self._grammar.names
        self._operations = np.array([_OPERATIONS.get(name, kernels.COLUMN) for name in names])
        self._features = [feature_of(n) if n[-1].isdigit() else -1 for n in names]
        self._columns: dict[tuple[int, int, int], np.ndarray] = {}

    def __call__(self, trees: gp.Forest) -> np.ndarray:
        """As (trees, rows). A value that is missing or undefined is not finite."""
        symbols, values, offsets = trees.arrays
        values, operations = self._with_constants(symbols, values), self._operations[symbols]
        arity = self._grammar.arity[symbols]

        # A column is known by its symbol, and by those of its leaves or the code that it tests.
        nodes = np.flatnonzero(operations == kernels.COLUMN)
        first = np.where(arity[nodes] > 0, symbols[nodes - arity[nodes]], 0)
        second = np.where(arity[nodes] > 1, symbols[nodes - 1], 0)
        tests = symbols[nodes] == self._grammar.codes.get("is", -1)
        second[tests] = values[nodes[tests] - 1]
        keys = list(zip(symbols[nodes].tolist(), first.tolist(), second.tolist()))
        positions = {key: position for position, key in enumerate(dict.fromkeys(keys))}
        operations[nodes] += [2 * positions[key] for key in keys]
        columns = np.array([self._column(key) for key in positions])

        arrays = kernels.numbered(values, offsets)
        result = np.empty((len(trees), len(self._rows)))
        plan = kernels.planned((arity, operations), arrays, len(columns), keep=False)
        kernels.outputs(*plan, arrays, columns, result)
        return result

    def _with_constants(self, symbols: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """Each quantile as the threshold or the code that it stands for."""
        values, codes, language = quantiles.copy(), self._grammar.codes, self._language
        # From a node, the steps back to its quantile and to its column.
        for name, meaning, constant, leaf in (
            ("below", language.threshold, 1, 2),
            ("above", language.threshold, 2, 1),
            ("is", language.code, 1, 2),
        ):
            nodes = np.flatnonzero(symbols == codes.get(name, -1))
            pairs = zip(symbols[nodes - leaf].tolist(), quantiles[nodes - constant].tolist())
            values[nodes - constant] = [meaning(self._features[s], q) for s, q in pairs]
        return values

    def _column(self, key: tuple[int, int, int]) -> np.ndarray:
        if (column := self._columns.get(key)) is None:
            if len(self._columns) * len(self._rows) > 4 * MEMORY_CELLS:
                self._columns.clear()
            column = self._columns[key] = self._computed(*key).astype(float)
        return column

    def _computed(self, symbol: int, first: int, second: int) -> np.ndarray:
        language, rows, name = self._language, self._rows, self._grammar.names[symbol]
        feature = self._features[first if self._grammar.arity[symbol] else symbol]
        cells = language.sample.table[feature]
        match name.split()[0]:
            case "number":
                return cells[rows]
            case "date":
                return cells[rows] / DAY
            case "missing":
                return np.isnan(cells[rows])
        levels = language.levels[feature]
        if name == "is":
            return levels.codes[rows] == second
        hashes = np.random.default_rng(feature).integers(SLOTS, size=len(levels.values) + 1)
        return hashes[levels.codes[rows]]
