"""Default GEMS as the table grows, beside CatBoost."""

import numpy as np

from bench.peers import OURS, PEERS
from bench.report import compile_kernels, in_fresh_process, memory, show, timed
from bench.tables import friedman_1


def one_fit(label: str, n_rows: int) -> tuple[float, float, float]:
    """Seconds, held-out RMSE, and the whole process's peak megabytes."""
    compile_kernels()
    seconds, model = timed((OURS | PEERS)[label](False, 0).fit, *friedman_1(n_rows, 20))
    X, y = friedman_1(50_000, 20, seed=1)
    return seconds, float(np.sqrt(np.mean((model.predict(X) - y) ** 2))), memory()


def run(quick: bool) -> None:
    rows: list[list] = []
    for n_rows in [10**3, 10**4] if quick else [10**3, 10**4, 10**5, 10**6]:
        ours, theirs = (in_fresh_process(one_fit, label, n_rows) for label in ("GEMS", "CatBoost"))
        step = ours[0] / rows[-1][1] if rows else ""
        rows.append(
            [n_rows, ours[0], step, theirs[0], ours[0] / theirs[0], ours[1], theirs[1], ours[2]]
        )
    header = [
        "rows",
        "GEMS s",
        "step",
        "CatBoost s",
        "ratio",
        "GEMS RMSE",
        "CatBoost RMSE",
        "GEMS peak MB",
    ]
    show("Friedman 1 with 20 columns; its noise alone gives an RMSE of 1", header, rows)
