"""The variables that a formula may have, and their values in a sample."""

import numpy as np

from evoens.data.sample import Sample
from evoens.model.formula import Variable
from evoens.preprocessing.additive import screened
from evoens.symbolic.infix import Infix

_MAX_LEVELS = 8  # Of one category. Each is a variable, and rarer ones would hardly earn a term.
_SCREENED_ROWS = 5000


def variables_of(sample: Sample) -> tuple[list[Variable], np.ndarray]:
    """Each number that varies, and each common level; and their cells (variables, rows).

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
            digits = 3 - int(np.floor(np.log10(np.ptp(known))))
            fill = float(np.clip(round(float(np.median(known)), digits), known.min(), known.max()))
            variables.append(Variable(name.text, schema.feature_name(feature), feature, fill))
            cells.append(np.where(np.isnan(own), fill, own))
    return variables, np.array(cells or [np.zeros(len(sample))], float)
