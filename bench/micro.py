"""Each tree operator and fitness kernel, on one population."""

import time
from functools import partial

import numpy as np

from bench.report import fastest, show
from evoens import gp
from evoens.gems.language import Language
from evoens.gems.metrics import METRICS, Metric, make_metric


def _unremembered(metric: Metric, weights: np.ndarray) -> np.ndarray:
    """A metric remembers the mixes that it has seen, so each call gets slightly different ones."""
    return metric.of_weights(
        weights * np.random.default_rng().uniform(1, 1 + 1e-9, (len(weights), 1))
    )


def run(quick: bool) -> None:
    rng, language = np.random.default_rng(0), Language([f"ann{i}" for i in range(20)])
    trees, others = (gp.ramped_half_and_half(language.grammar, 500, rng, 5) for _ in range(2))
    members = rng.dirichlet(np.ones(4), (20, 1000)).transpose(0, 2, 1).copy()
    targets, weights = (
        np.eye(4)[:, rng.integers(4, size=1000)],
        language.weights(trees) + 1e-9 * np.eye(20)[0],
    )
    calls: dict[str, tuple] = {
        "ramped half-and-half": (gp.ramped_half_and_half, language.grammar, 500, rng, 5),
        "trees to weights": (language.weights, trees),
    }
    for name in METRICS:
        calls[name] = _unremembered, make_metric(name, members, targets, np.ones(1000)), weights
    repeats = 3 if quick else 20
    timed = partial(gp.time_operator, repeats=repeats, clock=time.process_time)
    timings = {
        **timed(gp.subtree_crossover, trees, others),
        **timed(gp.PointMutation(0.05), trees),
        **timed(gp.Tournament(), rng.random((500, 2))),
    }
    show(
        f"500 trees of {trees.sizes.mean():.0f} nodes; two criteria",
        ["operator", "µs per tree", "lower quartile", "upper quartile"],
        ([name, *timing] for name, timing in timings.items()),
    )
    show(
        "The same trees; 1,000 rows, 4 classes",
        ["operation", "µs per tree"],
        ([name, fastest(*call, repeats=repeats) / 500 * 1e6] for name, call in calls.items()),
    )
