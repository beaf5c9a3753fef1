"""The variables that a formula may use, made from a sample's columns and scaled to be near 1.

`Variable(text, name, feature, fill, code, origin)` has its `text` in formulas and its plain `name`.
It reads a `feature`, with `fill` for a missing cell, and subtracts the `origin`; with a `code`, it
is instead 1 for that level and 0 for others. `sample.used` are the rows that have weight. An
`Infix` is an expression's `text`, and `Infix.feature` gives a feature's name in that form.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evoens.data.sample import Sample
from evoens.data.targets import Quantities
from evoens.model.formula import Variable
from evoens.stacking.transforms.additive import screen_columns
from evoens.symbolic.algebra import Algebra
from evoens.symbolic.infix import Infix
from evoens.symbolic.tuning import TuningRows

_MAX_LEVELS = 8  # Levels of one category that become variables. Rarer ones hardly earn a term.
_NARROW = 0.1  # A column whose range is below this fraction of its values also gets an origin.


class ScaledTable(NamedTuple):
    """The data of a formula search, scaled so that variables and y are near 1.

    `cells` (variables, rows) are the variables' values divided by their `units`, and `y` is the
    target divided by its `unit`. Units are powers of ten, so scaling leaves a number's digits as
    they are. `box` (variables, 2) has each variable's lowest and highest scaled value.
    """

    variables: tuple[Variable, ...]
    cells: np.ndarray
    units: np.ndarray
    box: np.ndarray
    y: np.ndarray
    unit: float
    weights: np.ndarray

    @classmethod
    def of(cls, sample: Sample) -> "ScaledTable":
        target = sample.target
        assert isinstance(target, Quantities)
        (variables, cells), y = _variables(sample), sample.targets[0] * target.scale + target.centre
        units, [unit] = _units(cells[:, sample.used]), _units(y[None, sample.used]).tolist()
        cells = cells / units[:, None]
        box = np.column_stack([end(cells[:, sample.used], axis=1) for end in (np.min, np.max)])
        return cls(tuple(variables), cells, units, box, y / unit, unit, sample.row_weights)

    @property
    def algebra(self) -> Algebra:
        """The rules of simplification, given which variables are never negative."""
        return Algebra(np.flatnonzero(self.box[:, 0] >= 0))

    def rows(self, rows: np.ndarray) -> TuningRows:
        """The rows at these positions, in the form for fitting a formula's numbers."""
        return TuningRows.of(self.cells[:, rows], self.y[rows], self.weights[rows])


def _units(cells: np.ndarray) -> np.ndarray:
    """For each variable in `cells`, the power of ten that is nearest to its mean absolute value."""
    sizes = (abs(cells) / cells.shape[1]).sum(axis=1)  # Dividing first, the sum cannot overflow.
    return 10.0 ** np.log10(np.where(sizes > 0, sizes, 1)).round()


def _variables(sample: Sample) -> tuple[list[Variable], np.ndarray]:
    """The variables, and their values as (variables, rows): each numeric feature that varies, and
    each common level of a category. Of too many features, only those that screening keeps are used.
    """
    found: list[tuple[Variable, np.ndarray]] = []
    table, targets = sample.excerpt()  # A copy of enough rows to show which features matter.
    # A *flag* has one value or is blank. It becomes 0 or 1, since screening skips missing cells.
    table[sample.is_flag] = np.isnan(table[sample.is_flag])
    for feature in screen_columns(table, targets).tolist():
        if sample.varies[feature] or sample.is_flag[feature]:
            found += (_levels if sample.schema.levels[feature] else _numbers)(sample, feature)
    cells = [values for _, values in found] or [np.zeros(len(sample))]  # Zeros if none is found.
    return [variable for variable, _ in found], np.array(cells, float)


def _levels(sample: Sample, feature: int) -> Iterator[tuple[Variable, np.ndarray]]:
    """An indicator variable, and its values, for each of a category's commonest levels. A missing
    cell reads as -1, which is no level's code."""
    cells, name = sample.table[feature], Infix.feature(sample.schema, feature)
    levels, used = sample.schema.levels[feature] or (), cells[sample.used]
    counts = np.bincount(used[~np.isnan(used)].astype(int))
    for code in np.argsort(-counts, kind="stable")[:_MAX_LEVELS].tolist():
        test = f"{name.text} == {levels[code]!r}"
        yield Variable(f"({test})", test, feature, fill=-1.0, code=code), cells == code


def _numbers(sample: Sample, feature: int) -> Iterator[tuple[Variable, np.ndarray]]:
    """The variable for a numeric feature, and its values. A feature that lies far from 0 gets a
    second variable, measured from a round origin, as in `(year - 1990)`.

    A missing cell counts as the median, rounded to three digits of the range. In a column that has
    one value or is blank, a missing cell counts as 0, or as 1 if that value is 0.
    """
    schema, cells = sample.schema, sample.table[feature]
    # `sample.ranges` is the features' lowest values and their highest, each as (features, 1).
    name, (low, high) = Infix.feature(schema, feature), (end[feature, 0] for end in sample.ranges)
    # The plain name is the column's own, but for a part of a time or a text, such as a weekday.
    plain = name.text
    if schema.part(feature) in ("", "date"):
        plain = schema.column_name(schema.sources[feature])
    if sample.is_flag[feature]:
        fill = float(low == 0)
        yield Variable(name.text, plain, feature, fill), np.where(np.isnan(cells), fill, cells)
        return
    # The decimal place of the range's first digit: -1 for years from 1993 to 2020, so that their
    # origin, the lowest value rounded down to that place, is 1990.
    digits = -int(np.floor(np.log10(high - low)))
    fill = float(np.clip(round(float(np.nanmedian(cells[sample.used])), digits + 3), low, high))
    cells = np.where(np.isnan(cells), fill, cells)
    yield Variable(name.text, plain, feature, fill), cells
    if high - low < _NARROW * abs(low):
        origin = round(float(np.floor(low * 10.0**digits) / 10.0**digits), digits)
        shifted = name.joined("-" if origin > 0 else "+", Infix.number(abs(origin)))
        yield Variable(f"({shifted.text})", plain, feature, fill, origin=origin), cells - origin
