"""The variables that a formula may have, and their values in a sample."""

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
_SCREENED_ROWS = 5000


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
    """Each number that varies, and each common level; and their cells (variables, rows).

    A number far from 0 is also a variable from a round origin, such as `(year - 1990)`.
    A missing number counts as its column's median, to three digits of the range.
    """
    schema, some, variables, cells = sample.schema, sample.some(_SCREENED_ROWS), [], []
    for feature in screened(sample.table[:, some], sample.targets[:, some]).tolist():
        if not sample.varies[feature]:
            continue
        own, name = sample.table[feature], Infix.feature(schema, feature)
        known = own[sample.used][~np.isnan(own[sample.used])]
        if levels := schema.levels[feature]:
            counts = np.bincount(known.astype(int))
            for code in np.argsort(-counts, kind="stable")[
                : min(_MAX_LEVELS, len(counts))
            ].tolist():
                text = f"({name.text} == {levels[code]!r})"
                variables.append(Variable(text, text[1:-1], feature, -1.0, code))
                cells.append(own == code)
        else:
            low, high = float(known.min()), float(known.max())
            digits = -int(np.floor(np.log10(high - low)))
            fill = min(max(round(float(np.median(known)), digits + 3), low), high)
            plain = (
                name.text
                if schema.part(feature) not in ("", "date")
                else schema.column_name(schema.sources[feature])
            )
            variables.append(Variable(name.text, plain, feature, fill))
            cells.append(np.where(np.isnan(own), fill, own))
            if high - low < _NARROW * abs(low):
                origin = round(np.floor(low * 10.0**digits) / 10.0**digits, digits)
                text = (
                    f"({name.joined('-' if origin > 0 else '+', Infix.number(abs(origin))).text})"
                )
                variables.append(Variable(text, plain, feature, fill, origin=float(origin)))
                cells.append(cells[-1] - origin)
    return variables, np.array(cells or [np.zeros(len(sample))], float)
