"""The cost of one Levenberg-Marquardt iteration."""

import time

import numpy as np
from scipy.linalg import blas, lapack

from bench.report import fastest, in_fresh_process, memory, reset_peak_memory, show, timed
from bench.tables import friedman_1, load
from evoens import MLPRegressor
from evoens.losses import SquaredError
from evoens.nn.network import Network, uniform_layers
from evoens.nn.objective import TrainingRows
from evoens.nn.training import Settings, train


def airfoil() -> TrainingRows:
    """The Airfoil table, standardised."""
    table = load("airfoil")
    inputs, targets = (
        np.ascontiguousarray(((a - a.mean(axis=0)) / a.std(axis=0)).T)
        for a in (table.one_hot, table.y[:, None])
    )
    return TrainingRows(inputs, targets, np.ones(len(table.y)))


def bare_algebra(jacobian: np.ndarray) -> None:
    """The symmetric product and the Cholesky factor, and nothing else."""
    lapack.dpotrf(blas.dsyrk(1.0, jacobian, trans=1, lower=1), lower=1, overwrite_a=1, clean=0)


def large_fit(n_rows: int) -> tuple[float, float]:
    """Seconds per iteration, and peak megabytes beyond the data, for 299 weights."""
    X, y = friedman_1(n_rows, 10)
    clock: list[float] = []
    model = MLPRegressor((14, 9), regularization=0.0, max_iter=8, tol=0.0, random_state=0)
    model.fit(X[:1000], y[:1000])
    before = reset_peak_memory()
    model.set_params(callback=lambda _: clock.append(time.perf_counter())).fit(X, y)
    return float(np.median(np.diff(clock))), memory() - before


def run(quick: bool) -> None:
    rows, data, rng = [], airfoil(), np.random.default_rng(0)
    for widths, iterations in ((10,), 100), ((20, 10), 50), ((40, 20), 5 if quick else 20):
        start = Network.random(uniform_layers(widths, "tanh"), 5, np.zeros(1), rng)
        jacobian = np.asfortranarray(rng.normal(size=(len(data.row_weights), len(start.weights))))
        ours: dict[bool, list[float]] = {False: [], True: []}
        bare = []
        for _ in range(2 if quick else 7):
            bare.append(fastest(bare_algebra, jacobian, repeats=iterations))
            for float32, times in ours.items():
                settings = Settings(
                    regularization=0.0, max_iter=iterations, tol=0.0, float32=float32
                )
                seconds, trained = timed(train, start, data, SquaredError(), settings)
                times.append(seconds / len(trained.history["loss"]))
        double, single, floor = (1e3 * min(times) for times in (*ours.values(), bare))
        rows.append([len(start.weights), floor, double, double / floor, single])
    header = [
        "weights",
        "product + Cholesky ms",
        "float64 iteration ms",
        "ratio",
        "with float32 ms",
    ]
    show("Airfoil; an iteration includes acceleration and any rejected steps", header, rows)
    sizes = (10_000, 100_000) if quick else (100_000, 1_000_000)
    small, large = (in_fresh_process(large_fit, size) for size in sizes)
    rows = [[sizes[0], *small, 1.0], [sizes[1], *large, large[0] / small[0]]]
    show(
        "10 columns, 299 weights", ["rows", "iteration s", "MB beyond the data", "time ratio"], rows
    )
