"""Does evolution earn its cost? Pareto fronts after equal time, judged on rows that no fit saw.

At each size, a front offers its largest network that is no larger. Hypervolume is the area above
those networks in the unit square of the logarithm of the weights, up to 512, and of test RMSE over
that of the mean. Random search and the sweep get the processor time of a whole default fit, and
then the same refit for free.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from time import process_time
from typing import Any, NamedTuple

import numpy as np

from bench.report import compile_kernels, geometric_mean, show, with_interval
from bench.tables import Table, load, task_of
from evoens import SelfAGPRegressor, gp
from evoens.data.background import make_background
from evoens.data.folds import make_folds
from evoens.estimators.predictor import Member
from evoens.model.mix import Mix
from evoens.model.model import Model
from evoens.model.results import ColumnReport, Result
from evoens.nn.network import uniform_layers
from evoens.nn.training import Settings
from evoens.options import SelfAGPOptions
from evoens.runtime.run import Run
from evoens.selfagp.architecture import MAX_WIDTH, Architecture, Blueprints
from evoens.selfagp.evaluator import ArchitectureEvaluator
from evoens.selfagp.operators import edits, random_architecture
from evoens.stacking.crossfit import Candidate, cross_fit, finish_members
from evoens.stacking.cvdata import CVData
from evoens.stacking.transforms.trend import fit_trend

SIZES = np.geomspace(2, 512, 81).round()
SHOWN = (8, 16, 32, 64, 128, 256, 512)
Search = Callable[[ArchitectureEvaluator, np.random.Generator], Iterator[None]]


def random_search(evaluator: ArchitectureEvaluator, rng: np.random.Generator) -> Iterator[None]:
    """Draws as for a first population, which race against the front so far."""
    while True:
        drawn = [random_architecture(len(evaluator.columns), rng) for _ in range(4)]
        evaluator.train(drawn, evaluator.elite())
        yield


def sweep(evaluator: ArchitectureEvaluator, rng: np.random.Generator) -> Iterator[None]:
    """Every width with one layer and with two, on all columns; then again from other weights."""
    columns, settings = range(len(evaluator.columns)), Settings(max_iter=40, tol=1e-3)
    for seed in count():
        for width in range(1, MAX_WIDTH + 1):
            for depth in 1, 2:
                key = Architecture.of(columns, uniform_layers([width] * depth, "auto"))
                candidate = Candidate(replace(evaluator.config(key), settings=settings), seed)
                cross_fit(evaluator.run, evaluator.data, [candidate], None)
                evaluator.keep({key: candidate})
                yield


def rival_front(
    search: Search, table: Table, rows: np.ndarray, seed: int, seconds: float
) -> list[Member]:
    """The front that a search reaches in that time, on folds and inputs like the default's."""
    end, rng, task = process_time() + seconds, np.random.default_rng(seed), task_of(table, rows)
    sample = task.sample
    data = CVData.of(task, make_folds(3, sample, None, rng, 3), rng, fit_trend(sample))
    with Run() as run:
        evaluator = ArchitectureEvaluator(run, data, SelfAGPOptions(inherit=False), run.deadline)
        next(None for _ in search(evaluator, rng) if process_time() > end)
        front = finish_members(
            run, data, [("net", c, [len(data.splits) - 1]) for c in evaluator.front()], refit=True
        )
    model = Model(sample.schema, sample.target, (front[0],), Mix(np.ones(1)), data.loss_name, None)
    result = Result(model=model, columns=ColumnReport(make_background(sample)))
    return [Member.of(result, member) for member in front]


@gp.per_tree
def harmful(tree: gp.Tree, rng: np.random.Generator) -> gp.Tree:
    """Throws the parent away."""
    return gp.Tree("x0")


def variants(table: Table) -> dict[str, dict[str, Any]]:
    """Parameters for the same number of generations."""
    blueprints = Blueprints(table.X.shape[1])
    planted = {"mutate": [edits(blueprints, 1), harmful]}
    return {
        "default": {},
        "no inheritance": {"inherit": False},
        "no racing": {"race": False},
        "uniform probabilities": {"self_adjusting": False},
        "harmful mutation": planted,
        "harmful mutation, uniform probabilities": planted | {"self_adjusting": False},
        "harmful mutation, the paper's credit rule": planted | {"self_adjusting": "paper"},
    }


def staircase(front: list[Member], table: Table, test: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each size, the test loss of the front's largest network that is no larger."""
    losses = np.full(len(sizes), np.inf)
    for network in front:
        predict = getattr(network, "predict_proba" if table.classify else "predict")
        losses[network.n_weights <= sizes] = table.loss(test, predict(table.X.iloc[test]))
    return losses


class Outcome(NamedTuple):
    """`losses` are over the mean's. `second` is the second mutation's share of the children."""

    losses: np.ndarray
    seconds: float
    second: float = np.nan


def one_seed(table: Table, seed: int) -> dict[str, Outcome]:
    """Each search on one fold."""
    (train, test), results = table.folds(seed // 5)[seed % 5], {}

    def relative(front: list[Member]) -> np.ndarray:
        return (staircase(front, table, test, SIZES) / table.y[test].std()).clip(max=1)

    for label, parameters in variants(table).items():
        model, started = SelfAGPRegressor(random_state=seed, **parameters), process_time()
        model.fit(table.X.iloc[train], table.y[train])
        seconds, share = process_time() - started, model.history_["probabilities"][:, 1::2]
        results[label] = Outcome(relative(model.pareto_front_), seconds, share.sum(axis=1).mean())
    seconds = results["default"].seconds
    for label, search in ("random search", random_search), ("sweep of widths", sweep):
        results[label] = Outcome(
            relative(rival_front(search, table, train, seed, seconds)), seconds
        )
    return results


def run(quick: bool) -> None:
    compile_kernels()
    tables = ["yacht"] if quick else ["airfoil", "concrete", "yacht", "autompg"]
    report({name: [one_seed(load(name), s) for s in range(2 if quick else 5)] for name in tables})


def report(runs: dict[str, list[dict[str, Outcome]]]) -> None:
    """Hypervolumes by table, and losses by size."""
    every = [seed for seeds in runs.values() for seed in seeds]

    def gain(seeds: list[dict[str, Outcome]], label: str) -> str:
        own, default = (
            np.array([1 - s[k].losses.mean() for s in seeds]) for k in (label, "default")
        )
        return with_interval(100 * (own - default * (label != "default")))

    rows = (
        [
            label,
            *(gain(seeds, label) for seeds in (*runs.values(), every)),
            *np.mean([seed[label][1:] for seed in every], axis=0),
        ]
        for label in every[0]
    )
    show(
        "Hypervolume in %: the default's, then each other search's less that",
        ["search", *runs, "all", "seconds", "second mutation's share"],
        rows,
    )
    shown = SIZES.searchsorted(SHOWN)
    ratios = {k: [s[k].losses / s["default"].losses for s in every] for k in list(every[0])[1:]}
    show(
        "Test RMSE over the default's within a number of weights, geometric mean",
        ["search", *map(str, SHOWN)],
        ([label, *map(geometric_mean, np.array(own).T[shown])] for label, own in ratios.items()),
    )
    planted = [
        s["harmful mutation, uniform probabilities"].losses.mean()
        - s["harmful mutation"].losses.mean()
        for s in every
    ]
    gained = with_interval(100 * np.array(planted))
    print(f"\nBeside the harmful mutation, self-adjustment gains {gained}.")
