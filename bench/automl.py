"""Default GEMS against AutoGluon's default preset, both on one thread. It needs `bench-automl`."""

import tempfile

import numpy as np

from bench.features import fitted
from bench.medium_tables import FRESH
from bench.report import compile_kernels, geometric_mean, show, timed
from bench.tables import load


def autogluon(name: str) -> tuple[float, float]:
    """Its held-out loss, and the seconds of its fit. It selects by log loss or RMSE."""
    from autogluon.tabular import TabularPredictor

    table = load(name)
    (train, test), X = table.split(), table.X.add_prefix("x ")
    kind = "regression" if not table.classify else "binary" if table.y.max() == 1 else "multiclass"
    with tempfile.TemporaryDirectory() as folder:
        model = TabularPredictor("y", kind, "log_loss" if table.classify else "rmse", folder, 0)
        seconds = timed(model.fit, X.iloc[train].assign(y=table.y[train]), num_cpus=1)[0]
        predicted = (model.predict_proba if table.classify else model.predict)(X.iloc[test])
    return table.loss(test, np.asarray(predicted)), seconds


def run(quick: bool) -> None:
    compile_kernels()
    ratios = {
        name: np.divide(fitted(name)[1:], autogluon(name)).tolist()
        for name in list(FRESH)[: 1 if quick else None]
    }
    show("Over AutoGluon", ["table", "loss", "fit time"], [[k, *own] for k, own in ratios.items()])
    losses, times = np.array(list(ratios.values())).T
    print(
        f"\nWins: {(losses < 1).sum()} of {len(losses)}. Loss: geometric mean",
        f"{geometric_mean(losses):.3f}, worst {losses.max():.3f}.",
        f"Median time: {np.median(times):.3f}.",
    )
