"""The same fit on one thread, on two, and on a Dask cluster."""

import numpy as np
from dask.distributed import Client, LocalCluster

from bench.report import compile_kernels, show, timed
from bench.tables import friedman_1, load
from evoens import GEMSRegressor, SelfAGPRegressor


def run(quick: bool) -> None:
    compile_kernels()
    table, rows = load("airfoil"), []
    for kind in GEMSRegressor, SelfAGPRegressor:
        times = [
            [timed(kind(n_jobs=n, random_state=0).fit, table.X, table.y)[0] for n in (1, 2)]
            for _ in range(1 if quick else 3)
        ]
        one, two = np.min(times, axis=0)
        rows.append([kind.__name__, one, two, one / two])
    show("Airfoil", ["estimator", "one thread s", "two threads s", "times faster"], rows)

    X, y = friedman_1(2000 if quick else 20_000, 20)
    model = GEMSRegressor(cv=5, n_jobs=2, random_state=0)
    threads = timed(model.fit, X, y)[0]
    expected = model.predict(X)
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster) as client:
        workers = timed(model.fit, X, y, executor=client.get_executor())[0]
    row = [threads, workers, workers / threads, np.array_equal(model.predict(X), expected)]
    show(
        f"GEMS on {len(y):,} rows, five folds",
        ["two threads s", "two workers s", "ratio", "same model"],
        [row],
    )
