"""Evolution: `blend` with each metric, and the engine."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.special import expit
from sklearn import metrics

import evoens
from bench.interfaces.cases import Timing, best
from bench.report import timed
from bench.search_speed import with_deap, with_evoens

_METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "squared_error": metrics.mean_squared_error,
    "absolute_error": metrics.mean_absolute_error,
    "accuracy": lambda y, chances: -metrics.accuracy_score(y, chances > 0.5),
    "log_loss": metrics.log_loss,
    "roc_auc": lambda y, chances: -metrics.roc_auc_score(y, chances),
}


def timings(quick: bool) -> Iterator[Timing]:
    for n_rows in [1000] if quick else [1000, 50_000]:
        members, y = _predictions(n_rows)
        given = f"{len(members)} members, {n_rows:,} rows"
        for name, metric in _METRICS.items():
            ours = best(partial(evoens.blend, members, y, metric=name, random_state=0))
            theirs = timed(_greedy, members, y, metric)[0]
            yield Timing(f"blend by {name}", given, ours, "greedy selection", theirs)
        task = np.stack([1 - members, members], axis=1), y, np.ones(n_rows), 20, 0
        ours, theirs = best(with_evoens, *task), timed(with_deap, *task, tuned=True)[0]
        yield Timing("gp, 500 trees for 20 generations", given, ours, "DEAP, tuned", theirs)


def _predictions(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Twelve models' probabilities, with errors that they partly share; and the classes."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, n_rows)
    errors = rng.normal(size=n_rows) + rng.normal(0, np.linspace(1, 2, 12)[:, None], (12, n_rows))
    return expit(logits + errors / 2), (rng.random(n_rows) < expit(logits)).astype(int)


def _greedy(members: np.ndarray, y: np.ndarray, metric: Callable[..., float]) -> np.ndarray:
    """Caruana's selection for 25 rounds, as users write it with scikit-learn's metrics."""
    total = np.zeros(len(y))
    for count in range(1, 26):
        total += min(members, key=lambda member: metric(y, (total + member) / count))
    return total / 25
