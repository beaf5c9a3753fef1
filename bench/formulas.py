"""`SymbolicRegressor` against Operon, for equal time on one thread."""

import ast
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
from pyoperon.sklearn import SymbolicRegressor as Operon

from bench import laws
from bench.report import show, timed
from bench.tables import SUITE, UNTUNED, load
from evoens import SymbolicRegressor, gp
from evoens.symbolic import algebra

SECONDS = 5
_ROWS = 500
_NOISES = {0.0: 1e-3, 0.01: 1e-2}  # Each with the error that counts as a recovery.
_FOLDS = 3
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow"}
# The best of four settings on half of the tuned laws.
_OPERON: dict[str, Any] = {
    "allowed_symbols": "add,sub,mul,div,square,sqrt,exp,log,sin,cos,constant,variable",
    "objectives": ["r2", "length"],
    "optimizer_iterations": 10,
    "population_size": 500,
    "max_length": 30,
    "generations": 10**6,
    "max_evaluations": 10**12,
}

Predict = Callable[[Any], np.ndarray]


def operon(X: Any, y: np.ndarray, noise: float, **settings: Any) -> Predict:
    """It works in float32, so it gets its columns in units near 1. It is told the noise's size."""
    units, unit = 10 ** np.log10(np.sqrt((X**2).mean())).round(), np.sqrt(np.mean(y**2))
    settings = _OPERON | {"uncertainty": [max(noise, 1e-5)], "max_time": SECONDS} | settings
    model = Operon(random_state=0, **settings).fit(np.array(X / units, order="F"), y / unit)
    return lambda X: unit * model.predict(np.array(X / units, order="F")).astype(float)


def ours(X: Any, y: np.ndarray, noise: float, **settings: Any) -> Predict:
    """It gets the user's units."""
    return (
        SymbolicRegressor(random_state=0, max_time=SECONDS).set_params(**settings).fit(X, y).predict
    )


def self_adjusting(X: Any, y: np.ndarray, noise: float) -> Predict:
    """The same, with the mutations that advance the front favoured."""
    evolution = gp.Evolution

    def adjusting(*parts: Any, **settings: Any) -> gp.Evolution:
        return evolution(*parts, **settings, self_adjusting=gp.SuccessRates(1, 1, len(parts[3])))

    with mock.patch.object(gp, "Evolution", adjusting):
        return ours(X, y, noise)


def recovery(
    name: str, noise: float, fit: Callable[..., Predict], **settings: Any
) -> tuple[bool, float]:
    """Whether the law was recovered, and the seconds. Noise and error are shares of y's root mean
    square, and the error is against the true law, beyond the training range."""
    (X, y), (beyond, truth) = laws.sample(name, _ROWS, False), laws.sample(name, 2000, True)
    y = y + noise * np.sqrt(np.mean(y**2)) * np.random.default_rng(0).normal(size=len(y))
    seconds, predict = timed(fit, X, y, noise, **settings)
    with np.errstate(all="ignore"):
        error = np.linalg.norm(predict(beyond) - truth) / np.linalg.norm(truth)
    return bool(error < _NOISES[noise]), seconds


def recovered(names: list[str], fit: Callable[..., Predict], **settings: Any) -> list[float]:
    """For each noise, the laws that were recovered, and the mean seconds."""
    results = [[recovery(name, noise, fit, **settings) for name in names] for noise in _NOISES]
    return (np.sum(results, axis=1) / [1, len(names)]).ravel().tolist()


def operon_fronts(name: str) -> list[list[tuple[int, float]]]:
    """For each fold, the size and held-out loss of each formula, best on the training rows first.

    Its formulas are simplified and counted as ours are.
    """
    table, fronts = load(name), []
    X = table.one_hot / 10 ** np.log10(abs(table.one_hot).mean(axis=0)).round()
    leaves = {f"X{k + 1}": algebra.variable(k) for k in range(X.shape[1])}
    for train, test in table.folds()[:_FOLDS]:
        model = Operon(random_state=0, max_time=SECONDS, **_OPERON)
        model.fit(np.array(X[train], order="F"), table.y[train].copy())
        fronts.append(list[tuple[int, float]]())
        for one in sorted(model.pareto_front_, key=lambda one: one["mean_squared_error"]):
            tree = _tree(ast.parse(one["model"].replace("^", "**"), mode="eval").body)
            predicted = model.evaluate_model(one["tree"], np.array(X[test], order="F"))
            with np.errstate(all="ignore"):
                size = algebra.Algebra(range(len(leaves))).of_tree(tree, leaves).size
            fronts[-1].append((size, np.fmin(table.loss(test, predicted.ravel()), np.inf)))
    return fronts


def _tree(node: Any) -> gp.Tree:
    if isinstance(node, ast.BinOp):
        return gp.Tree(_OPERATORS[type(node.op)], (_tree(node.left), _tree(node.right)))
    if isinstance(node, ast.Call):
        return gp.Tree(node.func.id, (_tree(node.args[0]),))  # type: ignore[attr-defined]
    if isinstance(node, ast.UnaryOp):
        return gp.Tree("sub", (gp.Tree("number", value=0.0), _tree(node.operand)))
    return gp.Tree(node.id) if isinstance(node, ast.Name) else gp.Tree("number", value=node.value)


def at_equal_size(names: list[str]) -> Iterator[tuple[Any, ...]]:
    """Our formula's size and held-out loss, and that over the loss of Operon's best that is no
    larger, in the median over the folds."""
    for name in names:
        table, results = load(name), []
        for (train, test), front in zip(table.folds(), operon_fronts(name)):
            model = SymbolicRegressor(max_time=SECONDS, random_state=0)
            model.fit(table.X.iloc[train], table.y[train])
            loss = table.loss(test, model.predict(table.X.iloc[test]))
            allowed = max(model.size_, min(size for size, _ in front))
            theirs = next(own for size, own in front if size <= allowed)
            results.append((model.size_, loss, loss / theirs))
        yield name, *np.median(results, axis=0)


def run(quick: bool) -> None:
    ours(*laws.sample("gravity", 50, False), 0.0)  # Compiles.
    names = list(laws.UNTUNED)[:: 9 if quick else 1]
    contenders: dict[str, tuple[Callable[..., Predict], dict[str, Any]]] = {
        "Operon": (operon, {}),
        "evoens": (ours, {}),
        "in half the time": (ours, {"max_time": SECONDS / 2, "effort": 0.5}),
        "self-adjusting": (self_adjusting, {}),
    }
    show(
        f"Laws recovered in up to {SECONDS} s, of {len(names)} that were not tuned on",
        ["search", "without noise", "seconds", "with 1 %", "seconds"],
        ([label, *recovered(names, fit, **own)] for label, (fit, own) in contenders.items()),
    )
    tables = [name for name in SUITE | UNTUNED if not load(name).classify][: 1 if quick else None]
    results = list(at_equal_size(tables))
    show("Real tables", ["table", "size", "RMSE", "÷ Operon's at that size"], results)
    print(f"\nMedian: {np.median([ratio for *_, ratio in results]):.3f}.")
