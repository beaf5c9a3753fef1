"""`Evolution`, the generation loop that GEMS, SelfAGP and the searches for features and formulas
all use."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator, RandomState
from numpy.typing import ArrayLike

from evoens.gp.adaptation import SelfAdjusting, SuccessRates
from evoens.gp.forest import Forest
from evoens.gp.selection import Archive, Select, Tournament, choose
from evoens.gp.variation import SubtreeMutation, apply, operator_name, subtree_crossover
from evoens.parameters import callables, flag, generator, number, refuse, whole

Crossover = Callable[[Forest, Forest, Generator], Forest]
Mutate = Callable[[Forest, Generator], Forest]
Operator = TypeVar("Operator")
Several = Sequence[Operator] | Mapping[str, Operator]


class Recipe(NamedTuple):
    """One way to make a child: `select` its parents, `crossover` them, and `mutate` the result."""

    select: Select
    crossover: Crossover
    mutate: Mutate


class Generation(NamedTuple):
    """The record of one generation, whose `number` counts from 0.

    `best` and `mean` hold a fitness for each criterion, `mean_size` is in nodes, and
    `probabilities` holds the chance that each recipe had.
    """

    number: int
    best: np.ndarray
    mean: np.ndarray
    mean_size: float
    probabilities: np.ndarray


class Evolution:
    """Evolves `population` towards higher fitness on one or more criteria.

    `select`, `crossover` and `mutate` are each an operator, a list of them, or a dict by name.
    Every combination is a recipe, and each child draws one: uniformly, or as `self_adjusting`
    learns: True is `SelfAdjusting`, and a `SuccessRates` may be given instead.
    The `elitism` best trees by each criterion pass to the next generation unchanged. With
    `breed_from_archive`, parents come from the non-dominated trees of all generations instead.
    A share `crossover_rate` of the children has two parents and the rest are copies of one; all
    then go through `mutate`. `random_state` is None, a seed or a NumPy generator.

    A selection picks an equal share of the parents by each criterion (`vega`), unless it is marked
    `all_criteria`. If a selection has the method `survivors(fitness, n)`, as `NSGA2` does, that
    method picks each population from the last and its children, and `elitism` is not used.

    Call `run`, or `ask` and `tell` in turn. Then `population` and `fitness` (trees, criteria) are
    the last generation's, `archive` has the best trees of all, and `history` has a `Generation` for
    each. `stagnation` counts the generations since the archive changed. `recipes` and
    `recipe_names` are in the order of a generation's `probabilities`. `fallbacks` counts, by the
    operator's name, the oversized children that `per_tree` replaced by their parents.

    An evolution pickles if its operators do, and the copy goes on exactly as the original would.
    """

    archive: Archive
    fitness: np.ndarray

    def __init__(
        self,
        population: Forest,
        select: Select | Several[Select] = Tournament(),  # noqa: B008
        crossover: Crossover | Several[Crossover] = subtree_crossover,
        mutate: Mutate | Several[Mutate] = SubtreeMutation(rate=0.2),  # noqa: B008
        *,
        crossover_rate: float = 0.8,
        elitism: int = 1,
        self_adjusting: bool | SuccessRates = False,
        breed_from_archive: bool = False,
        random_state: int | Generator | RandomState | None = None,
    ) -> None:
        if not isinstance(population, Forest) or not len(population):
            refuse("population", population, "a Forest of one or more trees")
        # `names` and `operators` each hold three lists: selections, crossovers and mutations.
        names, operators = zip(*map(_named, Recipe._fields, (select, crossover, mutate)))
        self.recipes = [Recipe(*recipe) for recipe in product(*operators)]
        self.recipe_names = [", ".join(recipe) for recipe in product(*names)]
        self.population = population
        self.history: list[Generation] = []
        self.stagnation = 0
        self.fallbacks: Counter[str] = Counter()
        self._survivors = next((s.survivors for s in operators[0] if hasattr(s, "survivors")), None)
        self._crossover_rate = number("crossover_rate", crossover_rate, 0, 1)
        self._elitism = whole("elitism", elitism, 0)
        self._breed_from_archive = flag("breed_from_archive", breed_from_archive)
        rule = self_adjusting if isinstance(self_adjusting, SuccessRates) else None
        self._self_adjusting = bool(rule) or flag("self_adjusting", self_adjusting)
        # The rule gives each recipe's probability. It starts uniform, and moves only if updated.
        self._shares = rule or SelfAdjusting(len(self.recipes))
        if len(self._shares.probabilities) != len(self.recipes):
            refuse("self_adjusting", rule, f"a rule for {len(self.recipes)} recipes")
        self._rng = generator(random_state)
        self._asked: Forest | None = population
        self._counts = np.zeros(len(self.recipes), np.int64)  # Children per recipe, last bred.

    def ask(self) -> Forest:
        """The trees whose fitness `tell` expects next."""
        if self._asked is None:
            self._asked = self._breed()
        return self._asked

    def tell(self, fitness: ArrayLike) -> Generation:
        """Take the `fitness` (trees,) or (trees, criteria) of the asked trees. NaN is the worst."""
        trees = self.ask()
        fitness = np.fmax(np.asarray(fitness, np.float64), -np.inf)
        fitness = fitness[:, None] if fitness.ndim == 1 else fitness
        expected = self.fitness.shape if self.history else (len(trees), *fitness.shape[1:2])
        if fitness.shape != expected or not fitness.size:
            raise ValueError(f"Expected fitness of shape {expected}, got {fitness.shape}.")
        probabilities = self._shares.probabilities
        if not self.history:
            self.archive = Archive(trees, fitness)
        else:
            if self._self_adjusting:
                # The recipe of each child. The elite come last, and were made by none.
                made_by = np.repeat(np.arange(len(self.recipes)), self._counts)
                self._shares.update(made_by, fitness[: len(made_by)], self.archive.fitness)
            self.stagnation = 0 if self.archive.add(trees, fitness) else self.stagnation + 1
        if self.history and self._survivors:
            fitness = np.concatenate([fitness, self.fitness])  # Children first, to win ties.
            kept = self._survivors(fitness, len(trees))
            trees, fitness = Forest.join([trees, self.population]).take(kept), fitness[kept]
        with np.errstate(invalid="ignore", over="ignore"):
            mean = fitness.sum(axis=0) / len(trees)
        size = trees.arrays[2][-1] / len(trees)  # The last offset is the number of all nodes.
        record = Generation(len(self.history), fitness.max(axis=0), mean, size, probabilities)
        self.population, self.fitness, self._asked = trees, fitness, None
        self.history.append(record)
        return record

    def run(
        self,
        evaluate: Callable[[Forest], ArrayLike],
        generations: int,
        patience: int | None = None,
        callback: Callable[[Generation], object] | None = None,
    ) -> "Evolution":
        """Ask, evaluate and tell `generations` times, the first population included.

        `evaluate` gives a forest's fitness, as `tell` takes it. The run ends early after `patience`
        generations without progress, or when `callback`, given each `Generation`, returns true.
        """
        limit = np.inf if patience is None else whole("patience", patience, 1)
        for _ in range(whole("generations", generations, 1)):
            record = self.tell(evaluate(self.ask()))
            if (callback is not None and callback(record)) or self.stagnation >= limit:
                break
        return self

    def _breed(self) -> Forest:
        """The next generation: the children, in the order of their recipes, and then the elite."""
        rng, parents, fitness, size = self._rng, self.population, self.fitness, len(self.population)
        elite = np.arange(0)
        if self._breed_from_archive:
            parents, fitness = self.archive.trees, self.archive.fitness
        elif not self._survivors:
            best_by_criterion = np.argsort(-fitness, axis=0, kind="stable")[: self._elitism]
            elite = np.unique(best_by_criterion)[: size - 1]  # Leave room for one child.
        self._counts = rng.multinomial(size - len(elite), self._shares.probabilities)
        broods = []
        for (select, crossover, mutate), count in zip(self.recipes, self._counts.tolist()):
            if not count:
                continue
            crossed = int(rng.binomial(count, self._crossover_rate))
            # `chosen` has a first parent for each of `count` children, and then `crossed` fathers.
            # The first `crossed` parents mate with those fathers, and the others are copied.
            chosen = choose(select, fitness, count + crossed, rng)
            brood = parents.take(chosen[crossed:count])
            if crossed:
                couples = parents.take(chosen[:crossed]), parents.take(chosen[count:])
                brood = Forest.join([self._vary(crossover, *couples), brood])
            broods.append(self._vary(mutate, brood))
        return Forest.join([*broods, parents.take(elite)])

    def _vary(self, operator: Callable[..., Forest], *parents: Forest) -> Forest:
        """Apply a crossover or a mutation, and count the children that fell back to a parent."""
        children = apply(operator, *parents, self._rng)
        if children.fallbacks:
            self.fallbacks[operator_name(operator)] += children.fallbacks
        return children


def _named(role: str, given: Callable | Several[Callable]) -> tuple[list[str], list[Callable]]:
    """The names and the operators of one role, given as an operator, a list or a dict."""
    operators = callables(role, given)
    names = map(str, given) if isinstance(given, Mapping) else map(operator_name, operators)
    return list(names), operators
