"""Ways to make what evolution gains carry over to new rows.

Every method gets the same kinds of network and the same search; only the rows differ.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from bench.report import geometric_mean, show
from bench.tables import SUITE, Table, load, task_of
from evoens.data.folds import Fold, make_folds
from evoens.data.frames import Frame
from evoens.gems.language import Language
from evoens.gems.metrics import make_metric
from evoens.gems.portfolio import PORTFOLIO
from evoens.gems.search import Fitness, start
from evoens.model.mix import Mix
from evoens.options import SearchOptions
from evoens.runtime.run import Run
from evoens.stacking.crossfit import Candidate, cross_fit, finish_members
from evoens.stacking.cvdata import CVData
from evoens.stacking.small_networks import ConfigTemplate

TEMPLATES = [t for t in PORTFOLIO if isinstance(t, ConfigTemplate) and not t.log]
LANGUAGE, SEARCH = Language([f"ann{i}" for i in range(len(TEMPLATES))]), SearchOptions()

Reweigh = Callable[[np.ndarray, Generator], np.ndarray]
"""Gives the next generation's row weights from each row's error under the fittest tree."""


def changing_rows(errors: np.ndarray, rng: Generator) -> np.ndarray:
    """A new random half of the rows."""
    return 1.0 * (rng.permutation(len(errors)) % 2)


def boosting(errors: np.ndarray, rng: Generator) -> np.ndarray:
    """Up to four times the weight on the rows that the fittest tree gets most wrong."""
    return 1 + np.minimum(errors / (errors.mean() + 1e-300), 3)


def evolve(
    outputs: np.ndarray, targets: np.ndarray, reweigh: Reweigh | None, rng: Generator
) -> Mix:
    """The fittest tree of the last of 100 generations."""
    evolution, weights = start(LANGUAGE, SEARCH, rng), np.ones(targets.shape[1])
    for _ in range(100):
        metric = make_metric("squared_error", outputs, targets, weights)
        evolution.tell(Fitness(LANGUAGE, metric, SEARCH)(evolution.ask()))
        mix = LANGUAGE.mix(evolution.population[int(evolution.fitness.argmax())])
        if reweigh:
            weights = reweigh(((mix(list(outputs)) - targets) ** 2).sum(axis=0), rng)
    return mix


def one_fold(table: Table, train: np.ndarray, test: np.ndarray, rng: Generator) -> dict[str, float]:
    """Each method's held-out loss."""
    task, everything = task_of(table, train), np.arange(len(train))
    sample, losses = task.sample, {}
    new = sample.schema.read(Frame(table.X.iloc[test]))

    def pool(
        folds: list[Fold], kinds: slice = slice(None), refit: bool = False
    ) -> tuple[list, list, np.ndarray]:
        data = CVData.of(task, folds, rng)
        sized = filter(None, (template.for_table(data, np.inf) for template in TEMPLATES[kinds]))
        with Run() as run:
            trained = cross_fit(
                run, data, [Candidate(c, seed) for seed, c in enumerate(sized)], None
            )
            bagged = finish_members(run, data, [("", c, range(len(folds))) for c in trained], refit)
        return [c.outputs for c in trained], [m(new) for m in bagged], data.targets

    subsets = [
        pool([Fold(np.flatnonzero(rng.random(len(train)) < 0.7), everything)], slice(k, k + 1))
        for k in range(len(TEMPLATES))
    ]
    pools = {
        "cross-fitting and refit": pool(make_folds(5, sample, None, rng, 5), refit=True),
        "one selection set": pool(make_folds(0.25, sample, None, rng, 5)),
        "70 % subsets, no selection set": (
            [s[0][0] for s in subsets],
            [s[1][0] for s in subsets],
            sample.targets,
        ),
    }
    remedies = {"": None, ", changing rows": changing_rows, ", boosting weights": boosting}
    for name, (outputs, predictions, targets) in pools.items():
        for remedy, reweigh in remedies.items():
            mix = evolve(np.array(outputs), targets, reweigh, rng)
            losses[name + remedy] = table.loss(test, sample.target.decode(mix(predictions)))
    return losses


def run(quick: bool) -> None:
    by_method = defaultdict(list)
    for table in map(load, ["tae", "autompg"] if quick else SUITE):
        folds = [
            one_fold(table, *fold, np.random.default_rng(seed))
            for seed, fold in enumerate(table.folds()[: 1 if quick else 3])
        ]
        for method in folds[0]:
            by_method[method].append(np.mean([fold[method] for fold in folds]))
    ratios = {
        method: np.array(losses) / by_method["cross-fitting and refit"]
        for method, losses in by_method.items()
    }
    rows = [
        [m, geometric_mean(r), np.median(r), r.min(), f"{(r < 1).sum()} of {len(r)}"]
        for m, r in ratios.items()
    ]
    show(
        "Held-out loss over that of the default, on three folds",
        ["method", "geometric mean", "median", "best table", "wins"],
        rows,
    )
