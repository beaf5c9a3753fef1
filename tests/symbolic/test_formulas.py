import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from evoens import gp, symbolic
from evoens.gp import strategies
from evoens.symbolic.formulas import lower
from evoens.symbolic.kernels import BLOCK
from evoens.symbolic.regression import Fit
from tests import naive

NUMPY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "below": lambda a, b: 1.0 * (a < b),
    "if": np.where,
    "abs": np.abs,
    "square": np.square,
    "sqrt": np.sqrt,
}
ROUNDED = {"exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "tanh": np.tanh}
EXACT, ALL = symbolic.grammar(["x", "z"], NUMPY), symbolic.grammar(["x", "z"], symbolic.FUNCTIONS)
X = np.random.default_rng(0).uniform(-2, 2, (2 * BLOCK + 5, 2))


@np.errstate(all="ignore")
def slowly(tree, X):
    if tree.children:
        return (NUMPY | ROUNDED)[tree.name](*(slowly(child, X) for child in tree.children))
    return X[:, "xz".index(tree.name)] if tree.value is None else np.full(len(X), tree.value)


def forest(*texts, grammar=ALL):
    return gp.Forest(grammar, [gp.parse(grammar, text) for text in texts])


@given(strategies.forests(EXACT, min_trees=0), st.sampled_from([1, BLOCK, len(X)]))
def test_values_and_errors_match_numpy(trees, rows):
    table, y = X[:rows], X[:rows, 0] ** 3
    expected = np.reshape([slowly(tree, table) for tree in trees], (-1, rows))
    assert_array_equal(symbolic.evaluate(trees, table), expected)
    with np.errstate(all="ignore"):
        fitness = np.fmax(-np.mean((expected - y) ** 2, axis=1), -np.inf)
    assert_allclose(symbolic.Regression(table, y)(trees), fitness, rtol=1e-12)


@pytest.mark.parametrize("name", symbolic.FUNCTIONS)
def test_each_function_matches_numpy_at_every_magnitude(name):
    sizes = [np.geomspace(1e-320, 1e308, 3000), np.geomspace(0.1, 1e7, 3000), [0, np.inf, np.nan]]
    x = np.concatenate([*sizes, np.arange(1, 200) * np.pi / 2, 1 + np.geomspace(1e-15, 1, 99)])
    table = np.column_stack([np.append(x, -x), np.random.default_rng(0).permutation([*x, *-x])])
    trees = forest(f"({name}{''.join(['(x)', '(z)', '(x)'][: symbolic.FUNCTIONS[name]])})")
    assert_allclose(symbolic.evaluate(trees, table)[0], slowly(trees[0], table), rtol=2e-15)


@pytest.mark.parametrize("name", symbolic.FUNCTIONS)
def test_derivatives_match_finite_differences(name):
    children = ["(add(mul(0.3)(x))(0.9))", "(add(z)(2.5))", "(mul(z)(1.5))"]
    if name in ("if", "abs"):
        children[0] = "(below(x)(0.2))" if name == "if" else "(add(x)(0.2))"
    trees = forest(f"(mul(0.7)({name}{''.join(children[: symbolic.FUNCTIONS[name]])}))")
    fit = Fit(lower(trees, [None, None]), trees, X.T.copy(), X[:, 0].copy())

    def errors(weights):
        return slowly(trees.with_values(fit.values(weights))[0], X) - X[:, 0]

    jacobian, moved = naive.derivative(errors, fit.start, 1e-7), fit.start + 0.01
    loss, gradient = fit.evaluate(moved, fit.start)
    assert loss == pytest.approx(errors(moved) @ errors(moved) / 2)
    assert_allclose(gradient, jacobian @ errors(moved), rtol=1e-5, atol=1e-5)


def test_tuning_finds_the_constants_even_where_a_row_has_no_derivative():
    table = np.vstack([abs(X), [0, 0]])
    trees = forest("(add(sqrt(mul(1.0)(x)))(mul(1.0)(exp(mul(-0.1)(z)))))", "(x)", "(log(-1.0))")
    y = np.sqrt(3 * table[:, 0]) + 2.5 * np.exp(-1.3 * table[:, 1])
    tuned = symbolic.Regression(table, y, steps=20).tune(trees)
    assert_allclose([n.value for n in tuned[0].postfix() if n.value], [3, 2.5, -1.3], rtol=1e-8)
    assert list(tuned)[1:] == list(trees)[1:]


def test_a_constant_stops_at_the_end_of_its_range_and_the_others_go_on():
    regression = symbolic.Regression(X, 50 * X[:, 0] + 2, steps=20)
    tuned = regression.tune(forest("(add(mul(1.0)(x))(1.0))"))[0]
    assert tuned.subtree((0, 0)).value == 10
    assert tuned.subtree((1,)).value == pytest.approx(2 + 40 * X[:, 0].mean(), abs=0.01)


@given(strategies.forests(ALL, min_trees=0))
def test_tuning_changes_only_constants_and_never_for_the_worse(trees):
    regression = symbolic.Regression(X, np.sin(X[:, 0]) * X[:, 1])
    tuned = gp.check_operator(regression.tune, trees)
    assert_array_equal(tuned.arrays[0], trees.arrays[0])
    assert (regression(tuned) >= regression(trees) * (1 + 1e-12)).all()


def test_a_search_finds_a_formula_repeats_no_work_and_resumes_from_a_pickle():
    y, grammar = 2.5 * X[:, 0] * X[:, 1] - 0.7, symbolic.grammar(["x", "z"], max_size=15)
    regression, seen = symbolic.Regression(X, y), set()
    evolution = gp.Evolution(
        gp.ramped_half_and_half(grammar, 100, np.random.default_rng(0), 3),
        mutate=gp.Chain(gp.SubtreeMutation(0.3), regression.tune),
        random_state=0,
    )
    evolution.run(lambda trees: seen.update(trees) or regression(trees), 6)
    assert regression.scored.evaluated == len(seen) < regression.scored.asked == 600
    copy, its_regression = pickle.loads(pickle.dumps((evolution, regression)))
    assert list(copy.run(its_regression, 6).population) == list(
        evolution.run(regression, 6).population
    )
    assert evolution.archive.fitness[0, 0] > -1e-12


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: symbolic.evaluate(forest("(z)"), X[:, 0]), r"each of \['x', 'z'\]; it has 1"),
        (lambda: symbolic.evaluate(forest("(z)")[0], X), "trees must be a Forest"),
        (lambda: symbolic.evaluate(forest("(z)"), X[:0]), "shape of X"),
        (lambda: symbolic.Regression(X, X), "shape of y"),
        (lambda: symbolic.Regression([1, 2], [1, np.nan]), "finite"),
        (lambda: symbolic.grammar(["x", "add"]), "variables must be"),
        (lambda: symbolic.grammar(["x"], ["plus"]), "functions must be one of"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize(("name", "cause"), [("add", "takes 2 children"), ("f", "must be one of")])
def test_a_grammar_that_is_not_numeric_is_refused(name, cause):
    with pytest.raises(ValueError, match=cause):
        symbolic.evaluate(forest("(x)", grammar=gp.Grammar({name: [{"x"}], "x": []})), [1.0])


def test_a_frames_columns_are_matched_by_name():
    X = pd.DataFrame({"time": [2.0, 4.0, 5.0], "way": [10.0, 2.0, 5.0]})
    language = symbolic.grammar(["way", "time"])
    speed = gp.Forest(language, [gp.parse(language, "(div(way)(time))")])
    for table in X, X[["way", "time"]], X.to_numpy()[:, ::-1]:
        assert symbolic.evaluate(speed, table).tolist() == [[5, 0.5, 1]]
        assert symbolic.Regression(table, [5, 0.5, 1])(speed) == 0
    with pytest.raises(ValueError, match="must be named"):
        symbolic.evaluate(speed, X.rename(columns={"way": "distance"}))
