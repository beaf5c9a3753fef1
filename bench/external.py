"""GEMS with LightGBM in its pool, against each of the two alone."""

import numpy as np

from bench.medium_tables import MEDIUM
from bench.peers import OURS, PEERS
from bench.report import compile_kernels, geometric_mean, show, timed
from bench.tables import load


def run(quick: bool) -> None:
    compile_kernels()
    rows: list[list] = []
    for name in list(MEDIUM)[: 2 if quick else None]:
        table = load(name)
        (train, test), X, external = (
            table.split(),
            table.categorical,
            PEERS["LightGBM"](table.classify, 0),
        )
        alone, both = (OURS["GEMS"](table.classify, 0) for _ in range(2))
        seconds, losses = [], []
        for model in alone, both.set_params(estimators={"lgbm": external}), external:
            seconds.append(timed(model.fit, X.iloc[train], table.y[train])[0])
            predict = model.predict_proba if table.classify else model.predict
            losses.append(table.loss(test, predict(X.iloc[test])))
        rows.append([name, *losses, losses[1] / min(losses[::2]), seconds[1] / seconds[0]])
    header = [
        "table",
        "GEMS",
        "with the external estimator",
        "LightGBM",
        "over the better",
        "time over GEMS's",
    ]
    show("Brier score or RMSE", header, rows)
    ratios, times = np.array([row[4:] for row in rows]).T
    summary = [geometric_mean(ratios), np.median(ratios), ratios.max(), np.median(times)]
    show(
        "With the external estimator, over the better of the two alone",
        ["geometric mean", "median", "worst", "time"],
        [summary],
    )
