"""Evolved features against OpenFE's ten best, for the same networks. It needs `bench-automl`."""

import contextlib
import io
import sys
import tempfile
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error

from bench.features import fitted
from bench.peers import OURS
from bench.report import compile_kernels, show, timed
from bench.tables import load

TABLES = ("california", "phone_churn", "nitrogen", "food_shares")


def with_openfe(name: str) -> tuple[float, float]:
    """The held-out loss, and the seconds of the search and the fit."""
    from openfe import OpenFE, transform

    table = load(name)
    train, test = table.split()
    X, new = (table.categorical.iloc[rows].reset_index(drop=True) for rows in (train, test))
    task, y = "classification" if table.classify else "regression", pd.Series(table.y[train])
    quiet = contextlib.redirect_stdout(io.StringIO())
    # OpenFE asks for the RMSE by an argument that scikit-learn no longer has.
    mended = patch.object(
        sys.modules["openfe.openfe"],
        "mean_squared_error",
        lambda y, predicted, squared: root_mean_squared_error(y, predicted),
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), quiet, mended:
        searching, features = timed(OpenFE().fit, X, y.to_frame(), task, n_jobs=1, verbose=False)
        X, new = transform(X, new, features[:10], n_jobs=1)
    X, new = (own.replace([np.inf, -np.inf], np.nan) for own in (X, new))
    model = OURS["GEMS"](table.classify, 0).set_params(evolve_features=False)
    seconds = searching + timed(model.fit, X, y)[0]
    return table.loss(test, model.model_(new)), seconds


def run(quick: bool) -> None:
    compile_kernels()
    rows = []
    for name in TABLES[: 1 if quick else None]:
        base = fitted(name, evolve_features=False)[1:]
        rows.append([name, *np.divide(fitted(name)[1:], base), *np.divide(with_openfe(name), base)])
    header = ["table", "evolved: loss", "time", "OpenFE: loss", "time"]
    show("Over GEMS without features", header, rows)
