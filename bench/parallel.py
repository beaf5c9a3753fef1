"""The same fit on one thread, on two, in two processes, and on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
from dask.distributed import Client, LocalCluster

from bench.peers import OURS
from bench.report import compile_kernels, show, timed
from bench.tables import friedman_1, load
from evoens import GEMSRegressor, MLPRegressor


def _fits(quick: bool) -> Iterator[tuple[str, tuple[Any, np.ndarray], Any]]:
    for name in ["treasury", "cpu_activity"][: 1 if quick else None]:
        table, rows = load(name), load(name).split()[0]
        for label, make in OURS.items():
            yield f"{label}, {name}", (table.X.iloc[rows], table.y[rows]), make(False, 0)
    n_rows, model = (
        10_000 if quick else 100_000,
        MLPRegressor((20, 10), max_iter=50, random_state=0),
    )
    yield f"MLP (20, 10), {n_rows:,} rows", friedman_1(n_rows, 10), model


def _seconds(model: Any, X: Any, y: Any, n_jobs: int, executor: Executor | None = None) -> float:
    return timed(model.set_params(n_jobs=n_jobs).fit, X, y, executor=executor)[0]


def run(quick: bool) -> None:
    compile_kernels()
    rows = []
    with ProcessPoolExecutor(2, get_context("spawn")) as processes:
        for label, (X, y), model in _fits(quick):
            ways = {"n_jobs": 1}, {"n_jobs": 2}, {"n_jobs": 1, "executor": processes}
            times = [[_seconds(model, X, y, **way) for way in ways] for _ in range(2)]
            one, threads, workers = np.min(times, axis=0)
            rows.append([label, one, one / threads, one / workers])
    show(
        "Times faster than one thread",
        ["fit", "one thread s", "two threads", "two processes"],
        rows,
    )

    X, y = friedman_1(2000 if quick else 20_000, 20)
    model = GEMSRegressor(n_jobs=2, random_state=0)
    threads = timed(model.fit, X, y)[0]
    expected = model.predict(X)
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        # The first fit also loads the kernels into the workers.
        first, workers = (_seconds(model, X, y, 2, client.get_executor()) for _ in range(2))
    row = [threads, first, workers, workers / threads, np.array_equal(model.predict(X), expected)]
    show(
        f"GEMS on {len(y):,} rows",
        ["two threads s", "two new workers s", "again", "ratio", "same model"],
        [row],
    )
