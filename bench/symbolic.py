"""Symbolic regression: the evaluator against gplearn's and Operon's, selections, and tuning."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from timeit import repeat

import numpy as np
import pyoperon
from gplearn._program import _Program
from gplearn.functions import _function_map

from bench.report import show
from evoens import gp, symbolic

ARITHMETIC = ("add", "sub", "mul", "div")
VARIABLES = [f"X{i + 1}" for i in range(5)]  # As Operon names them.
TASKS: dict[str, tuple[int, Callable[..., np.ndarray]]] = {
    "branching": (1, lambda x: np.where(x < 0, x * x, x + 1)),
    "quartic": (1, lambda x: x**4 + x**3 + x**2 + x),
    "rational": (2, lambda x, z: 2.5 * x * z / (1.3 + x * x) + 0.7),
}
_SIGNS = dict(zip(ARITHMETIC, "+-*/"))


def run(quick: bool) -> None:
    show(
        "Millions of node evaluations per CPU second, on the same 500 trees. Operon uses float32.",
        [
            "functions",
            "rows",
            "nodes per tree",
            "evoens",
            "gplearn",
            "ratio",
            "pyoperon",
            "errors alone",
        ],
        (
            _speeds(functions, rows, 2 if quick else 5)
            for functions in (ARITHMETIC, (*ARITHMETIC, "sin", "cos"))
            for rows in (100, 1000, 10_000)
        ),
    )
    seeds = range(2 if quick else 10)
    show(
        f"200 trees for 40 generations, on 100 rows; medians of {len(seeds)} seeds",
        ["task", "search", "MSE / variance", "its nodes", "% leaves", "% repeats", "CPU seconds"],
        (row for task in TASKS for row in _searches(task, seeds)),
    )


def _speeds(functions: tuple[str, ...], rows: int, repeats: int) -> list[object]:
    rng, grammar = np.random.default_rng(0), symbolic.grammar(VARIABLES, functions, max_size=63)
    trees = gp.ramped_half_and_half(grammar, 500, rng)
    X = np.asfortranarray(rng.uniform(1, 2, (rows, len(VARIABLES))))  # The peers' best layout.
    single = X.astype(np.float32)  # Operon only borrows it, so it must outlive the calls.
    calls = partial(symbolic.evaluate, trees, X), _gplearn(trees, X), _operon(trees, single)
    for call in calls[1:]:  # Protected division and float32 change only a few values.
        assert np.isclose(call(), calls[0](), rtol=1e-2).mean() > 0.9
    ours, theirs, operon, alone = (
        trees.sizes.sum() * rows / 1e6 / min(repeat(call, "", time.process_time, repeats, 1))
        for call in (*calls, partial(symbolic.Regression(X, X[:, 0])._score, trees))
    )
    speeds = ours, theirs, ours / theirs, operon, alone
    return [" ".join(functions), rows, trees.sizes.mean(), *speeds]


def _gplearn(trees: gp.Forest, X: np.ndarray) -> Callable[[], list[np.ndarray]]:
    def prefix(node: gp.Tree, children: list[list[object]]) -> list[object]:
        if children:
            return [_function_map[node.name], *(part for child in children for part in child)]
        return [VARIABLES.index(node.name) if node.value is None else node.value]

    unused = (), (), (2, 6), None, len(VARIABLES), None, None, 0, 0, None
    programs = [_Program(*unused, program=tree.fold(prefix)) for tree in trees]
    return lambda: [program.execute(X) for program in programs]


def _operon(trees: gp.Forest, X: np.ndarray) -> Callable[[], list[np.ndarray]]:
    def infix(node: gp.Tree, children: list[str]) -> str:
        if node.name in _SIGNS:
            return "(" + f" {_SIGNS[node.name]} ".join(children) + ")"
        if children:
            return f"{node.name}({children[0]})"
        return node.name if node.value is None else f"({node.value})"

    data = pyoperon.Dataset(X)
    hashes = {variable.Name: variable.Hash for variable in data.Variables}
    parsed = [pyoperon.InfixParser.Parse(tree.fold(infix), hashes) for tree in trees]
    table, rows = pyoperon.DispatchTable(), pyoperon.Range(0, len(X))
    return lambda: [pyoperon.Evaluate(table, tree, data, rows) for tree in parsed]


def _searches(task: str, seeds: range) -> Iterator[list[object]]:
    for name, select, sized, tuned in (
        ("error alone", gp.Tournament(), False, False),
        ("error and size, VEGA", gp.Tournament(), True, False),
        ("error and size, NSGA-II", gp.NSGA2(), True, False),
        ("the same, tuned", gp.NSGA2(), True, True),
    ):
        runs = [_search(task, select, sized, tuned, seed) for seed in seeds]
        yield [task, name, *np.median(runs, axis=0)]


def _search(task: str, select: Callable, sized: bool, tuned: bool, seed: int) -> list[float]:
    rng, (n_columns, formula) = np.random.default_rng(seed), TASKS[task]
    X = rng.uniform(-2, 2, (100, n_columns))
    y = formula(*X.T)
    functions = (*ARITHMETIC, "if", "below") if task == "branching" else ARITHMETIC
    grammar = symbolic.grammar(VARIABLES[:n_columns], functions, gp.Constant(-5, 5))
    regression, mutate = symbolic.Regression(X, y), gp.SubtreeMutation(0.2)

    def fitness(trees: gp.Forest) -> np.ndarray:
        return np.column_stack([regression(trees), -trees.sizes][: 1 + sized])

    started = time.process_time()
    evolution = gp.Evolution(
        gp.ramped_half_and_half(grammar, 200, rng, 4),
        select,
        mutate=gp.Chain(mutate, regression.tune) if tuned else mutate,
        random_state=rng,
    ).run(fitness, 40)
    return [
        -evolution.archive.fitness[0, 0] / y.var(),
        evolution.archive.best.size,
        100 * np.mean(evolution.population.sizes == 1),
        100 * (1 - regression.scored.evaluated / regression.scored.asked),
        time.process_time() - started,
    ]
