import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from evoens import gp, symbolic
from evoens.gp import strategies
from evoens.symbolic.formulas import forest_opcodes
from evoens.symbolic.kernels import BLOCK
from evoens.symbolic.tuning import TuningRows, tune_constants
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
ROUNDED = {
    "pow": np.power,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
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
    assert_allclose(
        symbolic.evaluate(trees, table)[0],
        slowly(trees[0], table),
        rtol=1e-13 if name == "pow" else 2e-15,
    )


@pytest.mark.parametrize("name", symbolic.FUNCTIONS)
def test_a_step_is_the_damped_gauss_newton_step_of_finite_differences(name):
    children = ["(add(mul(0.3)(x))(0.9))", "(add(z)(2.5))", "(mul(z)(1.5))"]
    if name in ("if", "abs"):
        children[0] = "(below(x)(0.2))" if name == "if" else "(add(x)(0.2))"
    trees = forest(f"(mul(0.7)({name}{''.join(children[: symbolic.FUNCTIONS[name]])}))")
    symbols, values, _ = trees.arrays
    free = symbols == ALL.codes["const"]

    def outputs(constants):
        moved = values.copy()
        moved[free] = constants
        return slowly(trees.with_values(moved)[0], X)

    y, weights = outputs(values[free] * np.linspace(1.01, 0.99, free.sum())), abs(X[:, 1])
    jacobian = naive.derivative(outputs, values[free], 1e-7)
    gram = jacobian * weights @ jacobian.T
    step = np.linalg.pinv(gram + 1e-3 * np.diag(gram.diagonal())) @ (
        jacobian * weights @ (y - outputs(values[free]))
    )
    language, limits = forest_opcodes(trees, [None, None]), ALL.limits[:, symbols]
    result = tune_constants(
        language, trees.arrays, limits, TuningRows.of(X.T, y, weights), 1, False
    )
    assert_allclose(result.values[free] - values[free], step, rtol=1e-3, atol=1e-7)
    errors = (y - outputs(result.values[free])) ** 2
    assert result.losses[0] == pytest.approx(np.average(errors, weights=weights), rel=1e-6)


def test_tuning_finds_the_constants_even_where_a_row_has_no_derivative():
    table = np.vstack([abs(X), [0, 0]])
    trees = forest("(add(sqrt(mul(1.0)(x)))(mul(1.0)(exp(mul(-0.1)(z)))))", "(x)", "(log(-1.0))")
    y = np.sqrt(3 * table[:, 0]) + 2.5 * np.exp(-1.3 * table[:, 1])
    found = symbolic.Regression(table, y, steps=20).tune(trees)
    assert_allclose([n.value for n in found[0].postfix() if n.value], [3, 2.5, -1.3], rtol=1e-8)
    assert list(found)[1:] == list(trees)[1:]


def test_a_constant_stops_at_the_end_of_its_range_and_the_others_go_on():
    regression = symbolic.Regression(X, 50 * X[:, 0] + 2, steps=20)
    found = regression.tune(forest("(add(mul(1.0)(x))(1.0))"))[0]
    assert found.subtree((0, 0)).value == 10
    assert found.subtree((1,)).value == pytest.approx(2 + 40 * X[:, 0].mean(), abs=0.01)


def test_an_unbounded_constant_is_tuned_at_any_scale():
    grammar = symbolic.grammar(["x", "z"], constant=gp.Constant(-1, 1, bounded=False))
    trees = forest("(div(mul(0.5)(x))(z))", grammar=grammar)
    for factor in 6.674e-11, 9e9:
        [found] = symbolic.Regression(1e8 * X, factor * X[:, 0] / X[:, 1]).tune(trees)
        assert found.subtree((0, 0)).value == pytest.approx(factor, rel=1e-9)


@given(strategies.forests(ALL, min_trees=0))
def test_tuning_changes_only_constants_and_never_for_the_worse(trees):
    regression = symbolic.Regression(X, np.sin(X[:, 0]) * X[:, 1])
    found = gp.check_operator(regression.tune, trees)
    assert_array_equal(found.arrays[0], trees.arrays[0])
    assert (regression(found) >= regression(trees) * (1 + 1e-12)).all()


def product_search(seed):
    y, grammar = 2.5 * X[:, 0] * X[:, 1] - 0.7, symbolic.grammar(["x", "z"], max_size=15)
    regression = symbolic.Regression(X, y)
    evolution = gp.Evolution(
        gp.ramped_half_and_half(grammar, 100, np.random.default_rng(seed), 3),
        mutate=gp.Chain(gp.SubtreeMutation(0.3), regression.tune),
        random_state=seed,
    )
    return evolution, regression


def test_most_searches_find_the_formula():
    """About one search in 25 does not."""
    runs = [evolution.run(errors, 12) for evolution, errors in map(product_search, range(12))]
    assert sum(run.archive.fitness[0, 0] > -1e-12 for run in runs) >= 8


def test_a_search_repeats_no_work_and_resumes_from_a_pickle():
    (evolution, regression), seen = product_search(0), set()
    evolution.run(lambda trees: seen.update(trees) or regression(trees), 6)
    assert regression.scored.evaluated == len(seen) < regression.scored.asked == 600
    copy, its_regression = pickle.loads(pickle.dumps((evolution, regression)))
    assert list(copy.run(its_regression, 6).population) == list(
        evolution.run(regression, 6).population
    )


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
