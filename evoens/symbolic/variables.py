"""The variables that a formula may have, and their values in a sample."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.model.formula import Variable
from evoens.preprocessing.additive import screened
from evoens.symbolic.infix import Infix
from evoens.symbolic.tuning import Rows

_MAX_LEVELS = 8  # Of one category. Each is a variable, and rarer ones would hardly earn a term.
_NARROW = 0.1  # A range of this share of a number's size hides its shape, as that of years does.


class Scaled(NamedTuple):
    """The `cells` (variables, rows) in their `units`, and `y` in its `unit`. Those are powers of
    ten, which leave a number's digits as they are. `box` (variables, 2) has the cells' ranges."""

    variables: tuple[Variable, ...]
    cells: np.ndarray
    units: np.ndarray
    box: np.ndarray
    y: np.ndarray
    unit: float
    weights: np.ndarray

    @classmethod
    def of(cls, sample: Sample) -> "Scaled":
        """For a sample of one quantity."""
        target = sample.target
        assert isinstance(target, Quantities)
        (variables, cells), y = _variables(sample), sample.targets[0] * target.scale + target.centre
        units, [unit] = _units(cells[:, sample.used]), _units(y[None, sample.used]).tolist()
        cells = cells / units[:, None]
        box = np.column_stack([end(cells[:, sample.used], axis=1) for end in (np.min, np.max)])
        return cls(tuple(variables), cells, units, box, y / unit, unit, sample.row_weights)

    def rows(self, rows: np.ndarray) -> Rows:
        """Those, as the kernel takes them."""
        return Rows.of(self.cells[:, rows], self.y[rows], self.weights[rows])


def _units(cells: np.ndarray) -> np.ndarray:
    """For each row of cells, the power of ten that is nearest to its mean size."""
    sizes = (abs(cells) / cells.shape[1]).sum(axis=1)
    return 10.0 ** np.log10(np.where(sizes > 0, sizes, 1)).round()


def _variables(sample: Sample) -> tuple[list[Variable], np.ndarray]:
    """Each number that is no constant, each common level, and their cells (variables, rows)."""
    found: list[tuple[Variable, np.ndarray]] = []
    table, targets = sample.excerpt()
    table[sample.is_flag] = np.isnan(table[sample.is_flag])  # Screening skips missing cells.
    for feature in screened(table, targets).tolist():
        if sample.varies[feature] or sample.is_flag[feature]:
            found += (_levels if sample.schema.levels[feature] else _numbers)(sample, feature)
    cells = [own for _, own in found] or [np.zeros(len(sample))]
    return [variable for variable, _ in found], np.array(cells, float)


def _levels(sample: Sample, feature: int) -> Iterator[tuple[Variable, np.ndarray]]:
    cells, name = sample.table[feature], Infix.feature(sample.schema, feature)
    levels, used = sample.schema.levels[feature] or (), cells[sample.used]
    counts = np.bincount(used[~np.isnan(used)].astype(int))
    for code in np.argsort(-counts, kind="stable")[:_MAX_LEVELS].tolist():
        test = f"{name.text} == {levels[code]!r}"
        yield Variable(f"({test})", test, feature, -1.0, code), cells == code


def _numbers(sample: Sample, feature: int) -> Iterator[tuple[Variable, np.ndarray]]:
    """The number; and if it is far from 0, also from a round origin, as in `(year - 1990)`.

    A missing cell counts as the median, to three digits of the range. Beside a single value it
    counts as 0, or as 1 if that value is 0.
    """
    schema, cells = sample.schema, sample.table[feature]
    name, (low, high) = Infix.feature(schema, feature), (end[feature, 0] for end in sample.ranges)
    plain = name.text
    if schema.part(feature) in ("", "date"):
        plain = schema.column_name(schema.sources[feature])
    if sample.is_flag[feature]:
        fill = float(low == 0)
        yield Variable(name.text, plain, feature, fill), np.where(np.isnan(cells), fill, cells)
        return
    digits = -int(np.floor(np.log10(high - low)))
    fill = float(np.clip(round(float(np.nanmedian(cells[sample.used])), digits + 3), low, high))
    cells = np.where(np.isnan(cells), fill, cells)
    yield Variable(name.text, plain, feature, fill), cells
    if high - low < _NARROW * abs(low):
        origin = round(float(np.floor(low * 10.0**digits) / 10.0**digits), digits)
        shifted = name.joined("-" if origin > 0 else "+", Infix.number(abs(origin)))
        yield Variable(f"({shifted.text})", plain, feature, fill, origin=origin), cells - origin
