"""Simpler ways to blend: the baselines for an evolved tree."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from evoens.gems.language import Language
from evoens.gems.metrics import Metric
from evoens.gems.search import evolve
from evoens.model.mix import Mix
from evoens.options import SearchOptions
from evoens.runtime.run import Run
from evoens.stacking.selection import greedy_selection


def greedy(metric: Metric, member_penalty: float = 0.0) -> np.ndarray:
    """The shares of greedy selection, in which a member costs what it costs a tree."""
    cost = member_penalty * (metric.singles.min() - metric.perfect)
    return greedy_selection(metric.of_weights, len(metric.members), member_cost=cost)[0]


def compare(
    language: Language,
    folds: Iterable[tuple[Metric, Metric]],
    n_folds: int,
    options: SearchOptions,
    rng: np.random.Generator,
    run: Run,
) -> dict[str, tuple[float, float]]:
    """Each method's mean loss and members, over `folds` of (training, held-out) metrics."""
    scores = defaultdict(list)
    count = language.n_members
    for fold, (training, held_out) in enumerate(folds):
        fraction = 1 / (n_folds - fold)
        mixes = {
            "evolved tree": evolve(language, training, options, rng, run, fraction)[0],
            "best member": Mix(np.eye(count)[training.singles.argmin()]),
            "mean of all": Mix(np.full(count, 1 / count)),
            "greedy selection": Mix(greedy(training, options.member_penalty)),
        }
        for method, mix in mixes.items():
            loss = held_out.of_outputs(mix(list(held_out.members)))
            scores[method].append((loss, len(mix.pruned()[0])))
    return {method: tuple(np.mean(pairs, axis=0).tolist()) for method, pairs in scores.items()}
