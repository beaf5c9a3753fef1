"""Rows that a model knows less about: blank cells, and regions without training rows.

Each regression table gives up to 2,000 rows to train on and 2,000 to test on.
"""

import warnings

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from bench.intervals import interval_score, regressions
from bench.peers import PEERS
from bench.report import compile_kernels, geometric_mean, show
from bench.tables import Table, load
from evoens import GEMSRegressor

_ROWS = 2000
_CLUSTERS = 6


def fitted(table: Table, rows: np.ndarray, seed: int) -> GEMSRegressor:
    return GEMSRegressor(time=False, random_state=seed).fit(table.X.iloc[rows], table.y[rows])


def judged(model: GEMSRegressor, table: Table, rows: np.ndarray) -> tuple[float, float, float]:
    """The RMSE, and the coverage and score of the 90 % intervals."""
    X, y = table.X.iloc[rows], table.y[rows]
    low, high = model.predict_interval(X)
    covered = float(np.mean((low <= y) & (y <= high)))
    return table.loss(rows, model.predict(X)), covered, interval_score(low, high, y)


def blanked(table: Table, column: str, rows: np.ndarray) -> Table:
    is_blank = np.isin(np.arange(len(table.y)), rows)
    return table._replace(X=table.X.assign(**{column: table.X[column].mask(is_blank)}))


def key_column(table: Table, train: np.ndarray, test: np.ndarray, seed: int) -> dict[str, float]:
    """Ordinary rows, and the same rows with the most important column blank."""
    model = fitted(table, train, seed)
    figures = dict(zip(("RMSE", "coverage", "interval score"), judged(model, table, test)))
    key = table.X.columns[model.feature_importances_.argmax()]
    without = table._replace(X=table.X.drop(columns=key))
    best = judged(fitted(without, train, seed), without, test)[0]
    for count in 0, 4, 40:
        gaps = blanked(table, key, np.append(train[:count], test))
        error, covered, _ = judged(fitted(gaps, train, seed) if count else model, gaps, test)
        figures[f"key blank, {count} in training: RMSE over a fit without it"] = error / best
        figures[f"key blank, {count} in training: coverage"] = covered
    return figures


def random_blanks(table: Table, train: np.ndarray, test: np.ndarray, seed: int) -> dict[str, float]:
    """A fifth of all cells is blank, in training too."""
    gaps = table._replace(X=table.X.mask(np.random.default_rng(seed).random(table.X.shape) < 0.2))
    error, covered, _ = judged(fitted(gaps, train, seed), gaps, test)
    peer = PEERS["LightGBM"](False, seed).fit(gaps.categorical.iloc[train], table.y[train])
    theirs = table.loss(test, peer.predict(gaps.categorical.iloc[test]))
    return {
        "random blanks: RMSE over LightGBM's": error / theirs,
        "random blanks: coverage": covered,
    }


def clusters(table: Table, rows: np.ndarray, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Splits that each hold out a whole k-means cluster of the rows' number columns."""
    numbers = table.plain.iloc[rows].select_dtypes("number").astype(float)
    scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0).clip(-4, 4)
    labels = KMeans(_CLUSTERS, random_state=seed).fit_predict(scaled)
    sized = [k for k in range(_CLUSTERS) if 20 <= np.sum(labels == k) < len(rows) / 2]
    return [(rows[labels != k], rows[labels == k]) for k in sized[:3]]


def one_table(name: str, seed: int = 0) -> tuple[dict[str, float], list[tuple]]:
    """The figures for blanks, and those of `judged` for each held-out cluster."""
    table = load(name)
    rows = np.random.default_rng(seed).permutation(len(table.y))
    train, test = np.split(rows, [min(_ROWS, 2 * len(rows) // 3)])
    test = test[:_ROWS]
    figures = key_column(table, train, test, seed) | random_blanks(table, train, test, seed)
    splits = clusters(table, rows[:_ROWS], seed)
    return figures, [judged(fitted(table, inner, seed), table, outer) for inner, outer in splits]


def run(quick: bool) -> None:
    compile_kernels()
    warnings.simplefilter("ignore", UserWarning)
    for title, names in regressions(quick):
        figures, held_out = zip(*map(one_table, names))
        results = pd.DataFrame(figures).drop(columns=["RMSE", "interval score"])
        rows = [[name, geometric_mean(own), own.min(), own.max()] for name, own in results.items()]
        show(f"{len(names)} tables {title}", ["", "geometric mean", "lowest", "highest"], rows)
        coverages = np.array([covered for cases in held_out for _, covered, _ in cases])
        narrow = (coverages < 0.75).sum()
        print(f"\nHeld-out clusters covered under 75 %: {narrow} of {len(coverages)}.")
