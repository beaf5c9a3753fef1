"""What using a fitted model costs."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import evoens
from bench.peers import OURS, PEERS
from bench.report import fastest, in_fresh_process, memory, reset_peak_memory, show, timed
from bench.tables import load


def bulk_prediction(path: str, n_rows: int) -> tuple[float, float]:
    """Seconds, and peak megabytes beyond the input and the output."""
    model, rows = evoens.load(path), load("concrete").one_hot
    X = rows[np.arange(n_rows) % len(rows)]
    before = reset_peak_memory()
    seconds, predicted = timed(model.predict, X)
    return seconds, memory() - before - predicted.nbytes / 1e6


def run(quick: bool) -> None:
    rows = []
    for name in ["concrete"] if quick else ["vehicle", "airfoil", "concrete"]:
        table = load(name)
        models = [
            make(table.classify, 0).fit(table.one_hot, table.y)
            for make in (OURS["GEMS"], PEERS["LightGBM"])
        ]
        ours, theirs = (
            1e6 * fastest(model.predict, table.one_hot[:1], repeats=2000) for model in models
        )
        rows.append([name, len(models[0].members_), ours, theirs, ours / theirs])
    show("One row", ["table", "members", "GEMS µs", "LightGBM µs", "ratio"], rows)

    with TemporaryDirectory() as folder:
        models[0].save(path := str(Path(folder, "model.npz")))
        use = f"import evoens, sys; evoens.load({path!r}).predict([[1] * 8])"
        use += "; assert 'numba' not in sys.modules"
        ours, floor = (
            fastest(subprocess.check_call, [sys.executable, "-c", code], repeats=3 if quick else 15)
            for code in (use, "import numpy, scipy.linalg")
        )
        header = ["import, load and predict s", "import NumPy and scipy.linalg s", "ratio"]
        show("A fresh process", header, [[ours, floor, ours / floor]])
        n_rows = 10**5 if quick else 10**6
        bulk = in_fresh_process(bulk_prediction, path, n_rows)
        show("Many rows", ["rows", "seconds", "MB beyond input and output"], [[n_rows, *bulk]])
