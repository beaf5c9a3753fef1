"""Held-out loss, time and size, over five folds of each table."""

import pickle
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bench.peers import OURS, PEERS
from bench.report import compile_kernels, geometric_mean, show, timed
from bench.tables import SUITE, load


def measure(tables: Iterable[str], models: Sequence[str], n_folds: int = 5) -> pd.DataFrame:
    """Means over the folds, by model and table. Peers get text columns one-hot."""
    compile_kernels()
    records = []
    for name in tables:
        table = load(name)
        for fold, (train, test) in enumerate(table.folds()[:n_folds]):
            for label in models:
                model, y = (OURS | PEERS)[label](table.classify, fold), table.y[test]
                X = table.X.iloc if label in OURS else table.one_hot
                seconds = timed(model.fit, X[train], table.y[train])[0]
                predict = model.predict_proba if table.classify else model.predict
                latency, predicted = timed(predict, X[test])
                record = {
                    "model": label,
                    "table": name,
                    "loss": table.loss(test, predicted),
                    "fit s": seconds,
                    "predict ms": 1e3 * latency,
                    "size kB": len(pickle.dumps(model)) / 1e3,
                    "members": len(getattr(model, "members_", [model])),
                }
                if table.classify:
                    record["log loss"] = -np.log(predicted[np.arange(len(y)), y].clip(1e-15)).mean()
                    record["error rate"] = np.mean(predicted.argmax(axis=1) != y)
                elif hasattr(model, "predict_interval"):
                    low, high = model.predict_interval(X[test], 0.9)
                    record["coverage"] = np.mean((low <= y) & (y <= high))
                records.append(record)
    return pd.DataFrame(records).groupby(["model", "table"], sort=False).mean()


def report(results: pd.DataFrame) -> None:
    """Each table's losses, and then each model against CatBoost."""
    titles = {"loss": "Brier score or RMSE", "log loss": "Log loss", "error rate": "Error rate"}
    for column in (name for name in titles if name in results):
        wide = results[column].dropna().unstack("model", sort=False)
        show(titles[column], ["table", *wide.columns], wide.itertuples())
    yardstick, rows = results.loc["CatBoost"], []
    for label, own in results.groupby("model", sort=False):
        ratios = own["loss"].to_numpy() / yardstick["loss"].to_numpy()
        rows.append(
            [
                label,
                f"{(ratios < 1).sum()} of {len(ratios)}",
                geometric_mean(ratios),
                np.median(ratios),
                own["fit s"].sum() / yardstick["fit s"].sum(),
                own["fit s"].mean(),
                *own[["predict ms", "size kB", "members"]].median(),
            ]
        )
    header = [
        "model",
        "wins",
        "loss ratio, geometric mean",
        "median",
        "fit time ratio",
        "mean fit s",
    ]
    show("Against CatBoost", [*header, "median predict ms", "size kB", "members"], rows)
    coverage = results["coverage"].dropna().groupby("model").agg(["mean", "min", "max"])
    show(
        "Coverage of 90 % intervals, by table", ["model", *coverage.columns], coverage.itertuples()
    )


def run(quick: bool) -> None:
    tables = ["tae", "pima", "yacht", "autompg"] if quick else SUITE
    report(measure(tables, ["GEMS", "MLP", *PEERS], 1 if quick else 5))
