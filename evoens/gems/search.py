"""The genetic programming run of GEMS, which finds the tree that best combines some members.

A *member* is one model's predictions. The `Language` says which trees exist, the `Metric` scores a
combination of members, and a `Mix` is a tree in the form that a fitted model stores.

A metric's `singles` are the members' own losses, `perfect` is a flawless prediction's loss, and
`excess` is the gap from that to the best single. `row_worth` is the loss that counts as one unit of
fitness: one row's part of the excess, or for accuracy one miss. `batch` is how many trees the
metric scores in about a tenth of a second, so the clock is read between batches.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from evoens import gp
from evoens.gems.language import Language
from evoens.gems.metrics import Metric
from evoens.model.mix import Mix
from evoens.options import SearchOptions
from evoens.runtime.run import Run

_MIN_PROGRESS = 1e-4  # A gain below this fraction of the best member's loss is only noise.


def evolve(
    language: Language,
    metric: Metric,
    options: SearchOptions,
    rng: np.random.Generator,
    run: Run,
    fraction_of_time: float = 1.0,
    shown: Callable[[float], float] = float,
) -> tuple[Mix, dict[str, np.ndarray]]:
    """Evolve trees for at most that fraction of the time left; return the best mix and a history.

    `shown` converts a loss to the units in which the history and the progress report it.
    """
    expired = run.until(fraction_of_time)
    fitness = Fitness(language, metric, options, expired)
    patience = options.patience or options.generations
    losses: list[float] = []
    bests: list[float] = []  # After each generation, the highest fitness so far.
    min_progress = _MIN_PROGRESS * metric.excess / metric.row_worth
    run.begin("evolution", options.generations)

    def record(generation: gp.Generation) -> bool:
        """Note a generation. True stops the search: on request, out of time, or stalled."""
        losses.append(shown(fitness.lowest_loss))
        bests.append(max([generation.best[0], *bests[-1:]]))
        stalled = len(bests) > patience and bests[-1] - bests[-1 - patience] <= min_progress
        return run.step(losses[-1]) or expired() or stalled

    evolution = start(language, options, rng).run(fitness, options.generations, callback=record)
    run.cut_short |= expired()
    # However short the search, never return a tree that is worse than the best member alone. The
    # archive keeps the best trees. It wants (trees, criteria), and these have 1 node and 1 member.
    evolution.archive.add(language.singles(), fitness.of_losses(metric.singles, 1, 1)[:, None])
    history = {
        "loss": np.array(losses),
        "best_fitness": np.array([generation.best[0] for generation in evolution.history]),
        "mean_size": np.array([generation.mean_size for generation in evolution.history]),
    }
    return language.mix(evolution.archive.best), history


def start(language: Language, options: SearchOptions, rng: np.random.Generator) -> gp.Evolution:
    """Set up the evolution. An operator that the user gave in `options` replaces the default."""
    point = gp.PointMutation(options.mutation_rate)
    subtree = gp.SubtreeMutation(options.subtree_mutation_rate)
    operators: dict = {"mutate": gp.Chain(point, subtree) if subtree.rate else point}
    for role in gp.Recipe._fields:  # The roles are select, crossover and mutate.
        if getattr(options, role) is not None:
            operators[role] = getattr(options, role)
    size, depth = options.population_size, options.initial_depth
    trees = gp.ramped_half_and_half(language.grammar, size, rng, depth)
    return gp.Evolution(trees, **operators, crossover_rate=options.crossover_rate, random_state=rng)


class Fitness:
    """Scores trees: minus the loss in units of `Metric.row_worth`, minus a penalty for each node
    and for each member. Trees that are left when time has `expired` get minus infinity.

    For accuracy, this is the paper's equation 4 (hits - size_penalty * nodes) minus a constant.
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
        self._per_member = options.member_penalty * metric.excess / metric.row_worth
        self._evaluate_cached = lru_cache(maxsize=10_000)(self._evaluate_non_linear)
        self.lowest_loss = float(metric.singles.min())
        """The loss of the fittest tree in the last call."""

    @np.errstate(all="ignore")  # A tree whose loss is NaN gets the lowest fitness.
    def __call__(self, trees: gp.Forest) -> np.ndarray:
        # `weights` is (trees, members), and all zero for a tree with a non-linear node. A tree
        # keeps an infinite loss unless its members' networks are small enough in all (`fits`).
        weights = self._language.weights(trees)
        members = np.count_nonzero(weights, axis=1)
        losses, batch = np.full(len(trees), np.inf), self._metric.batch
        linear = np.flatnonzero((members > 0) & self._language.fits(weights > 0))
        for first in range(0, len(linear), batch):
            if first and self._expired():
                break
            chosen = linear[first : first + batch]
            losses[chosen] = self._metric.of_weights(weights[chosen])
        if self._language.nodes:  # These are the non-linear nodes.
            for tree in np.flatnonzero(members == 0).tolist():
                if not self._expired():
                    losses[tree], members[tree] = self._evaluate_cached(trees[tree])
        fitness = self.of_losses(losses, trees.sizes, members)
        self.lowest_loss = float(losses[fitness.argmax()])
        return fitness

    def of_losses(
        self, losses: np.ndarray, nodes: np.ndarray | int, members: np.ndarray | int
    ) -> np.ndarray:
        """The fitness of trees with these losses and sizes. `fmax` turns NaN into -inf."""
        in_rows = (losses - self._metric.perfect) / self._metric.row_worth
        return np.fmax(-in_rows - self._per_node * nodes - self._per_member * members, -np.inf)

    def _evaluate_non_linear(self, tree: gp.Tree) -> tuple[float, int]:
        """The loss and the number of members of a tree that has a non-linear node."""
        mix = self._language.mix(tree)
        # Each non-linear node is a step, with weights (children, members + earlier steps). The tree
        # is invalid if its constants of 0 leave the root, or a child of a step, without any weight.
        if not mix.weights.any() or not all(step.weights.any(axis=1).all() for step in mix.steps):
            return np.inf, 0
        outputs = mix(list(self._metric.members))
        loss = self._metric.of_outputs(outputs) if np.isfinite(outputs).all() else np.inf
        used = np.isin(np.arange(self._language.n_members), mix.pruned()[0])
        return loss if self._language.fits(used) else np.inf, int(used.sum())
