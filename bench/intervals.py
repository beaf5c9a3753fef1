"""90 % intervals against conformalised quantile regression (Romano, Patterson and Candès, 2019)."""

from collections.abc import Iterator

import numpy as np

from bench.medium_tables import MEDIUM, MEDIUM_UNTUNED
from bench.peers import OURS, PEERS
from bench.report import compile_kernels, geometric_mean, show
from bench.tables import SUITE, UNTUNED, Table, load

MISSED = 0.1


def conformalised(table: Table, rows: np.ndarray, test: np.ndarray) -> np.ndarray:
    """LightGBM's two quantiles, widened by what the first quarter of the `rows` asks for."""
    X, (held, fitted) = table.categorical, np.split(rows, [len(rows) // 4])
    models = [
        PEERS["LightGBM"](False, 0)
        .set_params(objective="quantile", alpha=level)
        .fit(X.iloc[fitted], table.y[fitted])
        for level in (MISSED / 2, 1 - MISSED / 2)
    ]
    low, high = (model.predict(X.iloc[held]) for model in models)
    excess = np.maximum(low - table.y[held], table.y[held] - high)
    margin = np.quantile(excess, min((1 - MISSED) * (1 + 1 / len(held)), 1), method="higher")
    return np.array([m.predict(X.iloc[test]) + sign * margin for m, sign in zip(models, (-1, 1))])


def interval_score(low: np.ndarray, high: np.ndarray, y: np.ndarray) -> float:
    """The width, plus twenty times the distance by which y is missed."""
    return float(
        np.mean(high - low + 2 / MISSED * (np.maximum(low - y, 0) + np.maximum(y - high, 0)))
    )


def one_table(name: str) -> list:
    """Coverage overall and in the extreme fifths of the predictions, and the scores' ratio."""
    table, parts = load(name), []
    for seed, (train, test) in enumerate(table.splits()):
        model, X = (
            OURS["GEMS"](False, seed).fit(table.X.iloc[train], table.y[train]),
            table.X.iloc[test],
        )
        ours = model.predict_interval(X, 1 - MISSED)
        theirs = conformalised(table, np.random.default_rng(0).permutation(train), test)
        parts.append([table.y[test], model.predict(X), *ours, *theirs])
    y, predicted, low, high, their_low, their_high = np.hstack(parts)
    inside = (low <= y) & (y <= high)
    fifths = [part.mean() for part in np.array_split(inside[np.argsort(predicted)], 5)]
    ratio = interval_score(low, high, y) / interval_score(their_low, their_high, y)
    return [name, len(train), inside.mean(), min(fifths), max(fifths), ratio]


def regressions(quick: bool) -> Iterator[tuple[str, list[str]]]:
    """The regression tables that the defaults were chosen on, and the others."""
    for title, names in (
        ("tuned on", [*SUITE, *MEDIUM]),
        ("not tuned on", [*UNTUNED, *MEDIUM_UNTUNED]),
    ):
        yield title, [name for name in names if not load(name).classify][: 1 if quick else None]


def run(quick: bool) -> None:
    compile_kernels()
    header = [
        "table",
        "training rows",
        "coverage",
        "lowest fifth",
        "highest fifth",
        "score over CQR's",
    ]
    for title, names in regressions(quick):
        show(f"Tables {title}", header, rows := list(map(one_table, names)))
        ratios = np.array([row[-1] for row in rows])
        print(
            f"\nBetter on {(ratios < 1).sum()} of {len(ratios)};",
            f"geometric mean {geometric_mean(ratios):.3f}.",
        )
