"""Default GEMS with evolved features and without."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from bench.accuracy import record
from bench.medium_tables import EXTRA, FRESH, MEDIUM
from bench.peers import OURS
from bench.report import compile_kernels, geometric_mean, show, timed
from bench.tables import load


def fitted(name: str, **settings: Any) -> tuple[Any, float, float]:
    """GEMS on a table's one split, its held-out loss, and the seconds of its fit."""
    table = load(name)
    train, test = table.split()
    model = OURS["GEMS"](table.classify, 0).set_params(**settings)
    seconds = timed(model.fit, table.X.iloc[train], table.y[train])[0]
    return model, table.loss(test, model.model_(table.X.iloc[test])), seconds


def compared(names: Iterable[str], settings: dict[str, Any], base: dict[str, Any]) -> pd.DataFrame:
    """For each table, the loss and the time with the settings over those with the base's."""
    rows = {}
    for name in names:
        _, base_loss, base_seconds = fitted(name, **base)
        model, loss, seconds = fitted(name, **settings)
        rows[name] = loss / base_loss, seconds / base_seconds, "; ".join(model.evolved_features_)
    return pd.DataFrame.from_dict(rows, "index", columns=["loss", "time", "features"])


def report(title: str, results: pd.DataFrame) -> None:
    """Each table, and the summary."""
    show(title, ["table", *results], results.itertuples())
    losses, found = results["loss"], results["features"] != ""
    print(
        f"\nLoss: geometric mean {geometric_mean(losses):.3f}, worst {losses.max():.3f}.",
        f"Median time: {results['time'][found].median():.2f} on the {found.sum()} tables with",
        f"features, and {results['time'][~found].median():.2f} on the others.",
    )


def run(quick: bool) -> None:
    compile_kernels()
    for title, tables in ("not tuned on", FRESH), ("tuned on", MEDIUM | EXTRA):
        names = list(tables)[: 2 if quick else None]
        report(
            f"Over no features, on tables {title}", compared(names, {}, {"evolve_features": False})
        )
    thyroid = load("thyroid")
    ours, theirs = (
        sum(record(thyroid, label, *fold)["loss"] for fold in thyroid.folds())
        for label in ("GEMS", "CatBoost")
    )
    print(f"\nThyroid, over five folds: {ours / theirs:.3f} of CatBoost's loss.")
