"""Default SelfAGP on the paper's tasks and on the regression tables."""

import numpy as np

from bench.accuracy import measure, report
from bench.report import percent_error, show
from bench.tables import REGRESSION, paper_task
from evoens import SelfAGPRegressor


def run(quick: bool) -> None:
    rows = []
    for task in ["2-d hat"] if quick else ["2-d hat", "3-d hat", "concrete"]:
        errors = []
        for seed in range(1 if quick else 5):
            X, X_test, y, y_test = paper_task(task, seed)
            errors.append(
                percent_error(SelfAGPRegressor(random_state=seed).fit(X, y).predict(X_test), y_test)
            )
        rows.append([task, np.mean(errors), np.median(errors), max(errors)])
    show("Percent error on a fifth held out, over seeds", ["task", "mean", "median", "worst"], rows)
    report(
        measure(
            ["yacht"] if quick else REGRESSION, ["SelfAGP", "GEMS", "CatBoost"], 1 if quick else 5
        )
    )
