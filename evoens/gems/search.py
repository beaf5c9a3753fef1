"""The GEMS search: fitness is the loss of a tree's mix, plus what its size costs."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from evoens import gp
from evoens.gems.language import Language
from evoens.gems.metrics import Metric
from evoens.model.mix import Mix
from evoens.options import SearchOptions
from evoens.runtime.run import Run

_MIN_PROGRESS = 1e-4  # As a fraction of the best member's loss. A smaller gain is only noise.


def start(language: Language, options: SearchOptions, rng: np.random.Generator) -> gp.Evolution:
    """The engine, with its first population."""
    point = gp.PointMutation(options.mutation_rate)
    subtree = gp.SubtreeMutation(options.subtree_mutation_rate)
    operators: dict = {"mutate": gp.Chain(point, subtree) if subtree.rate else point}
    for role in gp.Recipe._fields:
        if getattr(options, role) is not None:
            operators[role] = getattr(options, role)
    return gp.Evolution(
        gp.ramped_half_and_half(
            language.grammar, options.population_size, rng, options.initial_depth
        ),
        **operators,
        crossover_rate=options.crossover_rate,
        random_state=rng,
    )


class Fitness:
    """Minus the loss in units of `Metric.row_worth`, minus the penalties for nodes and members.

    For accuracy that is the paper's equation 4 less a constant: hits - size_penalty * nodes.
    """

    def __init__(
        self,
        language: Language,
        metric: Metric,
        options: SearchOptions,
        expired: Callable[[], bool] = lambda: False,
    ) -> None:
        self._language, self._metric, self._expired = language, metric, expired
        self._per_node = options.size_penalty
        excess = metric.singles.min() - metric.perfect
        self._per_member = options.member_penalty * excess / metric.row_worth
        self._non_linear = lru_cache(maxsize=10_000)(self._evaluate_tree)
        self.lowest_loss = float(metric.singles.min())
        """The loss of the fittest tree in the last call."""

    @np.errstate(all="ignore")  # A tree whose loss is NaN just loses.
    def __call__(self, trees: gp.Forest) -> np.ndarray:
        weights = self._language.weights(trees)
        members = np.count_nonzero(weights, axis=1)
        losses, batch = np.full(len(trees), np.inf), self._metric.batch
        linear = np.flatnonzero((members > 0) & self._language.fits(weights > 0))
        for first in range(0, len(linear), batch):
            if first and self._expired():
                break
            chosen = linear[first : first + batch]
            losses[chosen] = self._metric.of_weights(weights[chosen])
        if self._language.nodes:  # A tree with a non-linear node has no weights.
            for tree in np.flatnonzero(members == 0).tolist():
                if not self._expired():
                    losses[tree], members[tree] = self._non_linear(trees[tree])
        fitness = self.of_losses(losses, trees.sizes, members)
        self.lowest_loss = float(losses[fitness.argmax()])
        return fitness

    def of_losses(
        self, losses: np.ndarray, nodes: np.ndarray | int, members: np.ndarray | int
    ) -> np.ndarray:
        """The fitness of trees with these losses and sizes."""
        rows = (losses - self._metric.perfect) / self._metric.row_worth
        return np.fmax(-rows - self._per_node * nodes - self._per_member * members, -np.inf)

    def _evaluate_tree(self, tree: gp.Tree) -> tuple[float, int]:
        mix = self._language.mix(tree)
        if not mix.weights.any() or not all(step.weights.any(axis=1).all() for step in mix.steps):
            return np.inf, 0
        outputs = mix(list(self._metric.members))
        loss = self._metric.of_outputs(outputs) if np.isfinite(outputs).all() else np.inf
        used = np.isin(np.arange(self._language.n_members), mix.pruned()[0])
        return loss if self._language.fits(used) else np.inf, int(used.sum())


def evolve(
    language: Language,
    metric: Metric,
    options: SearchOptions,
    rng: np.random.Generator,
    run: Run,
    fraction_of_time: float = 1.0,
    shown: Callable[[float], float] = float,
) -> tuple[Mix, dict[str, np.ndarray]]:
    """The fittest mix that is found within that fraction of the time left, and a history.

    `shown` converts the losses that go into the history and the progress.
    """
    expired = run.until(fraction_of_time)
    fitness = Fitness(language, metric, options, expired)
    patience = options.patience or options.generations
    losses: list[float] = []
    bests: list[float] = []
    enough = _MIN_PROGRESS * (metric.singles.min() - metric.perfect) / metric.row_worth
    run.begin("evolution", options.generations)

    def record(generation: gp.Generation) -> bool:
        losses.append(shown(fitness.lowest_loss))
        bests.append(max([generation.best[0], *bests[-1:]]))
        stalled = len(bests) > patience and bests[-1] - bests[-1 - patience] <= enough
        return run.step(losses[-1]) or expired() or stalled

    evolution = start(language, options, rng).run(fitness, options.generations, callback=record)
    run.cut_short |= expired()
    # However short the search, it does not return less than the best member alone.
    evolution.archive.add(language.singles(), fitness.of_losses(metric.singles, 1, 1)[:, None])
    history = {
        "loss": np.array(losses),
        "best_fitness": np.array([generation.best[0] for generation in evolution.history]),
        "mean_size": np.array([generation.mean_size for generation in evolution.history]),
    }
    return language.mix(evolution.archive.best), history
