"""The paper's search, 500 trees for 500 generations on accuracy, here and in DEAP.

DEAP runs twice. The *usual* version follows its manual: `gp.compile` on NumPy arrays, and
`staticLimit`. The *tuned* one collapses trees to weights as evoens does, and avoids deep copies.
"""

import operator
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from deap import algorithms, base, creator, tools
from deap import gp as deap_gp

from bench.report import compile_kernels, show, timed
from bench.tables import load
from evoens import GEMSClassifier
from evoens.data.frames import Frame
from evoens.gems.language import Language
from evoens.gems.metrics import make_metric
from evoens.gems.search import evolve
from evoens.runtime.run import Run

creator.create("Hits", base.Fitness, weights=(1.0,))
creator.create("Ensemble", deap_gp.PrimitiveTree, fitness=creator.Hits)


class Child:
    """What AVG takes."""


class Whole(Child):
    """What FACT takes: a network or an AVG."""


def with_deap(
    outputs: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    generations: int,
    seed: int,
    tuned: bool = False,
) -> float:
    """The best fitness. Only trees that have changed are scored."""
    random.seed(seed)
    language = deap_gp.PrimitiveSetTyped("gems", [], Child)
    language.addPrimitive(lambda a, b: (a + b) / 2, [Child, Child], Whole, name="avg")
    language.addPrimitive(operator.mul, [float, Whole], Child, name="fact")
    language.addEphemeralConstant("factor", random.random, float)
    outputs, members = outputs.astype(np.float32), {f"ann{i}": i for i in range(len(outputs))}
    for name, member in members.items():
        language.addTerminal(outputs[member], Whole, name=name)

    def grow(kind: type, depth: int, full: bool) -> list[Any]:
        # DEAP's own generators cannot make a type that has only leaves, such as the factor.
        if kind is float:
            return [language.terminals[float][0]()]
        if not depth or (not full and random.random() < 0.5):
            return [random.choice(language.terminals[kind])]
        node = random.choice(language.primitives[kind])
        return [node, *(part for child in node.args for part in grow(child, depth - 1, full))]

    def collapsed(tree: Any) -> np.ndarray:
        mix, pending = [0.0] * len(outputs), [1.0]
        for node in tree:
            share = pending.pop()
            if node.arity:
                pending += [share / 2] * 2 if node.name == "avg" else [share] * 2
            elif node.ret is float:
                pending[-1] *= node.value
            else:
                mix[members[node.name]] += share
        flat = np.array(mix, np.float32) @ outputs.reshape(len(outputs), -1)
        return flat.reshape(outputs.shape[1:])

    def evaluate(tree: Any) -> tuple[float]:
        scores = collapsed(tree) if tuned else deap_gp.compile(tree, language)
        return ((scores.argmax(axis=0) == labels) @ weights - len(tree) / 100,)

    def mutate(tree: Any) -> tuple[Any]:
        for position, node in enumerate(tree):
            if random.random() < 0.001 and not node.arity:
                tree[position] = grow(float if node.ret is float else Whole, 0, False)[0]
                del tree.fitness.values
        return (tree,)

    def clone(tree: Any) -> Any:
        copy = creator.Ensemble(tree)
        copy.fitness.wvalues = tree.fitness.wvalues
        return copy

    toolbox = base.Toolbox()
    if tuned:
        toolbox.register("clone", clone)
        toolbox.register("mate", _within_limit(deap_gp.cxOnePoint, clone))
    else:
        toolbox.register("mate", deap_gp.cxOnePoint)
        toolbox.decorate("mate", deap_gp.staticLimit(operator.attrgetter("height"), 17))
    population = [creator.Ensemble(grow(Child, 1 + k // 2 % 8, k % 2 == 0)) for k in range(500)]
    for generation in range(generations):
        if generation:
            children = algorithms.varAnd(tools.selTournament(population, 499, 3), toolbox, 0.8, 0.0)
            population = [*(mutate(child)[0] for child in children), *tools.selBest(population, 1)]
        for tree in population:
            if not tree.fitness.valid:
                tree.fitness.values = evaluate(tree)
    return tools.selBest(population, 1)[0].fitness.values[0]


def _within_limit(mate: Callable[..., Any], clone: Callable[[Any], Any]) -> Callable[..., Any]:
    """Our size limit, without the deep copies that DEAP's `staticLimit` makes."""

    def limited(*parents: Any) -> list[Any]:
        children = mate(*map(clone, parents))
        return [child if len(child) <= 511 else parent for child, parent in zip(children, parents)]

    return limited


def with_evoens(
    outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, generations: int, seed: int
) -> float:
    """The best fitness."""
    search = GEMSClassifier.paper(generations=generations)
    metric = make_metric("accuracy", outputs, np.eye(outputs.shape[1])[:, labels], weights)
    with Run() as run:
        language = Language([f"ann{i}" for i in range(len(outputs))])
        history = evolve(language, metric, search, np.random.default_rng(seed), run)[1]
    return history["best_fitness"][-1] + weights.sum()


def run(quick: bool) -> None:
    compile_kernels()
    rows = []
    for name in "tic-tac-toe", "vehicle":
        table = load(name)
        train, rest = table.folds()[0][0], np.arange(len(table.folds()[0][0]))
        X, labels, selects = table.X.iloc[train], table.y[train], rest % 4 == 0
        model = GEMSClassifier.paper(
            cv=[(rest[~selects], rest[selects])], generations=1, keep_pool=True, random_state=0
        )
        columns = model.fit(X, labels).model_.schema.read(Frame(X))
        task = (
            np.array([m.model_.members[0](columns) for m in model.pool_]),
            labels,
            1.0 + 2 * selects,
        )
        searches: dict[str, Callable[..., float]] = {
            "evoens": with_evoens,
            "usual DEAP": with_deap,
            "tuned DEAP": partial(with_deap, tuned=True),
        }
        runs = [
            [timed(search, *task, 30 if quick else 500, seed) for search in searches.values()]
            for seed in range(2 if quick else 3)
        ]
        for label, (seconds, fitness) in zip(searches, np.transpose(runs, (1, 2, 0))):
            ours = np.mean([run[0][0] for run in runs])
            rows.append(
                [
                    name,
                    label,
                    seconds.mean(),
                    seconds.mean() / ours,
                    f"{fitness.mean():.2f} ({fitness.std(ddof=1):.2f})",
                ]
            )
    show(
        "Means over seeds, 20 networks",
        ["table", "search", "seconds", "times as long", "best fitness (spread)"],
        rows,
    )
