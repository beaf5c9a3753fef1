"""GEMS and the MLP with `monotonic_cst`, against LightGBM and CatBoost with the same signs."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from bench.peers import OURS, PEERS, fitting
from bench.report import compile_kernels, show, timed
from bench.tables import load


def _signs(rising: str, falling: str = "") -> dict[str, int]:
    """From the starts of the columns' names."""
    return dict.fromkeys(rising.split(), 1) | dict.fromkeys(falling.split(), -1)


# The signs were written down from the columns' meanings, before any fit. The second class of the
# loans is "good".
TUNED = {
    "bad_loans": _signs("annual_inc", "int_rate inq_last_6mths delinq_2yrs revol_util all_util"),
    "credit_scoring": _signs("Seniority Income Assets", "Debt Amount Expenses"),
    "adult": _signs("educational-num capital-gain hours-per-week"),
    "california": _signs("MedInc", "AveOccup"),
    "diamonds": _signs("carat x y z"),
    "computers": _signs("speed hd ram screen", "trend"),
    "concrete": _signs("Cement Blast Fly Age", "Water"),
}
UNTUNED = {
    "ames": _signs("Lot_Area Year_Built Gr_Liv_Area Total_Bsmt_SF Garage_Area Full_Bath Firepl"),
    "loan_rates": _signs("debt_to_income delinq_2y inquiries_last_12m term", "annual_income"),
    "crashes": _signs("ageOFocc", "yearVeh"),
    "pensions": _signs("inc nettfa"),
    "chemistry": _signs("gcsescore"),
    "pima": _signs("1 5 6"),  # Glucose, body mass index and family history.
    "insurance": _signs("age bmi"),
    "yacht": _signs("5"),  # The Froude number.
}


@cache
def measure(name: str, label: str, constrained: bool = True) -> tuple[float, float, float]:
    """The held-out loss, the seconds of a fit, and the largest step the wrong way."""
    table, results = load(name), []
    signs = {
        min((column for column in table.X if column.startswith(start)), key=len): sign
        for start, sign in (TUNED | UNTUNED)[name].items()
    }
    X, options = fitting(label, table)
    if table.is_small and label not in OURS:  # The peers' one-hot columns have no names.
        signs = {pd.get_dummies(table.plain).columns.get_loc(c): sign for c, sign in signs.items()}
    for seed, (train, test) in enumerate(table.splits()):
        model = (OURS | PEERS)[label](table.classify, seed)
        parameter = "monotonic_cst" if label in OURS else "monotone_constraints"
        if constrained:
            model.set_params(**{parameter: [signs.get(column, 0) for column in X]})
        seconds = timed(model.fit, X.iloc[train], table.y[train], **options)[0]
        predict = model.predict_proba if table.classify else model.predict
        wrong = max(_wrong_way(predict, X.iloc[test[:100]], *entry) for entry in signs.items())
        results.append((table.loss(test, predict(X.iloc[test])), seconds, wrong))
    losses, times, steps = zip(*results)
    return float(np.mean(losses)), float(np.mean(times)), max(steps)


def _wrong_way(predict: Any, X: pd.DataFrame, column: str | int, sign: int) -> float:
    """Along the rows' own values and far beyond them, as a share of the largest prediction."""
    cells = X[column].dropna().to_numpy(float)
    beyond = cells.mean() + np.ptp(cells) * np.array([-100, -3, -1, 1, 3, 100])
    grid = np.unique(np.append(cells, beyond))
    rows = X.iloc[np.repeat(np.arange(len(X)), len(grid))].copy()
    rows[column] = np.tile(grid, len(X))
    curves = predict(rows).reshape(len(X), len(grid), -1)[..., -1]
    return float(max((-sign * np.diff(curves)).max(), 0) / abs(curves).max())


def rows(label: str, names: list[str]) -> Iterator[tuple[Any, ...]]:
    """For each table, the loss over the others', and the time over the free fit's."""
    for name in names:
        (loss, seconds, wrong), free = measure(name, label), measure(name, label, False)
        peers = (loss / measure(name, peer)[0] for peer in ("LightGBM", "CatBoost"))
        yield name, *peers, loss / free[0], seconds / free[1], wrong


def run(quick: bool) -> None:
    compile_kernels()
    header = ["table", "÷ LightGBM", "÷ CatBoost", "÷ free", "time ÷ free", "worst step"]
    for label in "GEMS", "MLP":
        for title, tables in ("tuned on", TUNED), ("not tuned on", UNTUNED):
            results = list(rows(label, list(tables)[: 1 if quick else None]))
            medians = np.median([row[1:] for row in results], axis=0)
            show(f"{label}, on tables {title}", header, [*results, ("median", *medians)])
