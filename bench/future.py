"""Fitted on the past and judged on later rows: against CatBoost, and against LightGBM's quantiles
conformalised on the last quarter of the past."""

import numpy as np
import pandas as pd

from bench.future_tables import FUTURE, FUTURE_UNTUNED
from bench.intervals import conformalised, interval_score
from bench.peers import OURS, PEERS, fitting
from bench.report import compile_kernels, geometric_mean, show, timed
from bench.tables import load


def one_table(name: str, order: str, family: str = "GEMS") -> dict[str, float]:
    """The figures of a default model, and of one that ignores the order."""
    table, figures = load(name), {}
    train, test = table.split_in_time(order)
    X, later, y = table.X.iloc[train], table.X.iloc[test], table.y[test]
    method = "predict_proba" if table.classify else "predict"

    plain, options = fitting("CatBoost", table)
    peer = PEERS["CatBoost"](table.classify, 0).fit(plain.iloc[train], table.y[train], **options)
    peer_loss = table.loss(test, getattr(peer, method)(plain.iloc[test]))
    seconds = []
    for suffix, time in (", time=False", False), ("", order):
        model = OURS[family](table.classify, 0).set_params(time=time)
        seconds.append(timed(model.fit, X, table.y[train])[0])
        loss = table.loss(test, getattr(model, method)(later))
        figures["loss over CatBoost's" + suffix] = loss / peer_loss
    figures["loss over the backtests'"] = loss / model.backtest_.loss
    figures["fit time over time=False"] = seconds[1] / seconds[0]
    if not table.classify:
        low, high = model.predict_interval(later)
        latest_first = train[np.argsort(X[order].to_numpy(), kind="stable")[::-1]]
        their_low, their_high = conformalised(table, latest_first, test)
        theirs = interval_score(their_low, their_high, y)
        figures["coverage"] = np.mean((low <= y) & (y <= high))
        figures["interval score over CQR's"] = interval_score(low, high, y) / theirs
    return figures


def run(quick: bool) -> None:
    compile_kernels()
    for title, tables in ("tuned on", FUTURE), ("not tuned on", FUTURE_UNTUNED):
        names = list(tables)[: 1 if quick else None]
        results = pd.DataFrame({name: one_table(name, tables[name].order) for name in names}).T
        show(f"Tables {title}", ["table", *results], results.itertuples())
        summary = [
            [
                name,
                f"{(own < 1).sum()} of {len(own)}",
                geometric_mean(own),
                *own.quantile([0, 0.5, 1]),
            ]
            for name, own in ((name, column.dropna()) for name, column in results.items())
        ]
        show("Summary", ["", "below 1", "geometric mean", "lowest", "median", "highest"], summary)
