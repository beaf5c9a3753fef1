"""How soon a fit ends when it is told to."""

import signal
import threading
from contextlib import suppress
from itertools import product

from bench.report import compile_kernels, show, timed
from bench.tables import friedman_1
from evoens import GEMSRegressor, MLPRegressor, SelfAGPRegressor


def run(quick: bool) -> None:
    compile_kernels()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    rows, (X_test, y_test) = [], friedman_1(5000, 20, 1)
    for n_rows, kind in product(
        [20_000] if quick else [20_000, 1_000_000], (MLPRegressor, GEMSRegressor, SelfAGPRegressor)
    ):
        X, y = friedman_1(n_rows, 20)
        row: list[object] = [kind.__name__, n_rows]
        for max_time in 0.5, 3.0:
            seconds, model = timed(kind(max_time=max_time, n_jobs=2, random_state=0).fit, X, y)
            row += [seconds, model.score(X_test, y_test)]

        def interrupted() -> None:
            with suppress(KeyboardInterrupt):
                threading.Timer(2.0, signal.raise_signal, [signal.SIGINT]).start()
                while True:
                    model.set_params(max_time=None).fit(X, y)  # noqa: B023

        rows.append([*row, timed(interrupted)[0] - 2.0])
    header = [
        "estimator",
        "rows",
        "s for max_time=0.5",
        "R²",
        "s for max_time=3",
        "R²",
        "s after Ctrl-C",
    ]
    show("20 columns, two threads", header, rows)
