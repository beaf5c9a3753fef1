"""Time and memory at ten times the rows, columns, classes or levels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bench.peers import OURS
from bench.report import compile_kernels, in_fresh_process, memory, reset_peak_memory, show, timed

START = {"rows": 5000, "columns": 20, "classes": 3, "levels": 50}


def table(rows: int, columns: int, classes: int, levels: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Classes that five number columns and one text column decide, with noise."""
    rng = np.random.default_rng(0)
    X, level = rng.normal(size=(rows, columns)), rng.integers(levels, size=rows)
    scores = np.sin(X[:, :5] @ rng.normal(size=(5, classes))) + rng.random((levels, classes))[level]
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=[f"shop {k}" for k in level])
    return frame, (scores + rng.normal(0, 0.2, scores.shape)).argmax(axis=1)


def costs(label: str, sizes: dict[str, int]) -> tuple[float, float, float]:
    """A fit's seconds and peak megabytes, and the seconds to predict its rows."""
    compile_kernels()
    (X, y), model = table(**sizes), OURS[label](True, 0)
    before = reset_peak_memory()
    seconds, peak = timed(model.fit, X, y)[0], memory() - before
    return seconds, peak, min(timed(model.predict_proba, X)[0] for _ in range(2))


def _rows(label: str, start: dict[str, int]) -> Iterator[list[object]]:
    first = in_fresh_process(costs, label, start)
    yield [label, "", first[0], "", first[1], first[2], ""]
    for name, size in start.items():
        fit, peak, predict = in_fresh_process(costs, label, start | {name: 10 * size})
        yield [label, name, fit, fit / first[0], peak, predict, predict / first[2]]


def run(quick: bool) -> None:
    start = START | {"rows": 1000} if quick else START
    show(
        "From " + ", ".join(f"{size:,} {name}" for name, size in start.items()),
        ["model", "ten times the", "fit s", "ratio", "fit MB", "predict s", "ratio"],
        (row for label in (["GEMS"] if quick else OURS) for row in _rows(label, start)),
    )
