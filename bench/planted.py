"""Generated tables in which y depends on one known, *planted* feature of three or four columns.
They test whether GEMS's search for features finds that feature."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

PLANTED: dict[str, Callable[[Any], Any]] = {
    "a * b / c": lambda X: X.a * X.b / X.c,
    "a / (b * b) + c": lambda X: X.a / X.b**2 + X.c,
    "(a - b) * c": lambda X: (X.a - X.b) * X.c,
    "(a - b) / (c + d)": lambda X: (X.a - X.b) / (X.c + X.d),
    "a * b - c * d": lambda X: X.a * X.b - X.c * X.d,
    "a > 2 and b < 1.8 and p == 'u'": lambda X: (X.a > 2) & (X.b < 1.8) & (X.p == "u"),
    "a > 1.7 and b < 2.2 and c > 1.9 and d < 2.4": lambda X: (
        (X.a > 1.7) & (X.b < 2.2) & (X.c > 1.9) & (X.d < 2.4)
    ),
    "p & q & r": lambda X: X.p + X.q + X.r,
}


def planted_table(name: str, seed: int, n_rows: int = 3000) -> tuple[pd.DataFrame, np.ndarray]:
    """A table of ten columns. y is a random step function of the planted feature `name`, plus a
    smooth effect and noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(1, 3, (n_rows, 7)), columns=list("abcdefg"))
    for column, levels in ("p", "uvw"), ("q", "ABCDEF"), ("r", "ijklmnop"):
        X[column] = rng.choice(list(levels), n_rows)
    feature = PLANTED[name](X)
    if feature.dtype.kind == "f":
        feature = pd.qcut(feature, 12, labels=False)
    codes = np.unique(feature, return_inverse=True)[1]
    effect = stats.zscore(rng.normal(size=codes.max() + 1)[codes])
    return X, rng.normal(effect + np.sin(2 * X.e) + 0.5 * X.a, 0.7)


def is_found(name: str, model: Any, X: pd.DataFrame) -> bool:
    """Whether the model has a feature that orders, or divides, the rows as the planted one does."""
    featured: list[Any] = [m for m in model.model_.members if getattr(m, "evolved", None)]
    schema = model.model_.schema
    table = schema.read(schema.frame(X, "the model"))
    return bool(featured) and matches(name, featured[0].evolved(table)[len(table) :], X)


def matches(name: str, features: np.ndarray, X: pd.DataFrame) -> bool:
    """Whether any of the `features` (features, rows) orders or divides the rows as `name` does."""
    truth = PLANTED[name](X)
    if "&" in name:
        codes = np.unique(truth, return_inverse=True)[1]
        pairings = ({*zip(codes, np.nan_to_num(cells, nan=-1))} for cells in features)
        return any(
            len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})
            for pairs in pairings
        )
    min_correlation = 0.9 if truth.dtype.kind == "b" else 0.995
    correlations = (stats.spearmanr(truth, cells, nan_policy="omit")[0] for cells in features)
    return any(abs(correlation) > min_correlation for correlation in correlations)
