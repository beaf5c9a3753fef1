"""Simplifying, writing and bounding a formula must keep its value."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

from evoens import gp, symbolic
from evoens.gp import strategies
from evoens.model.formula import NUMPY_FUNCTIONS
from evoens.symbolic.algebra import Algebra, is_finite, variable
from evoens.symbolic.infix import Infix, write_formula
from evoens.symbolic.search import FormulaFitness, grammar
from evoens.symbolic.tuning import TuningRows

SMOOTH = ["add", "sub", "mul", "div", "square", "sqrt", "exp", "log", "sin", "cos", "abs", "max"]
TREES = symbolic.grammar(["x", "z"], SMOOTH, gp.Constant(-2, 2, 1), max_size=12)
ALL = symbolic.grammar(["x", "z"], symbolic.FUNCTIONS)
BOX = np.array([[0.5, 2.0], [-2.0, 2.0]])
X = np.random.default_rng(0).uniform(*BOX.T, (300, 2))


def simplified(tree):
    return Algebra([0]).of_tree(tree, {"x": variable(0), "z": variable(1)})


@given(strategies.forests(TREES))
@np.errstate(all="ignore")
def test_the_normal_form_and_its_text_have_the_trees_values(trees):
    for tree, expected in zip(trees, symbolic.evaluate(trees, X)):
        parts = symbolic.evaluate(gp.Forest(TREES, tree.postfix()), X)
        tame, formula = (abs(parts) < 1e4).all(axis=0), simplified(tree)
        text = write_formula(formula, ["x", "z"])
        for own in formula, Algebra([0]).simplify(formula):
            values = own.computed(X.T, NUMPY_FUNCTIONS) + 0 * expected
            assert_allclose(values[tame], expected[tame], 1e-6, 1e-6, err_msg=text)
        if tame.any():
            values = eval(text, vars(np) | NUMPY_FUNCTIONS | dict(zip("xz", X.T))) + 0 * expected
            assert_allclose(values[tame], expected[tame], 1e-6, 1e-6, err_msg=text)
        if is_finite(formula, BOX):
            assert np.isfinite(formula.computed(X.T, NUMPY_FUNCTIONS)).all(), text


@pytest.mark.parametrize(
    ("tree", "text"),
    [
        ("(div(div(mul(2.0)(x))(z))(mul(z)(4.0)))", "0.5 * x / z**2"),
        ("(sub(add(x)(z))(x))", "z"),
        ("(sqrt(square(z)))", "sqrt(z**2)"),
        ("(mul(exp(x))(exp(sub(z)(x))))", "exp(z)"),
        ("(exp(mul(2.0)(log(x))))", "x**2"),
        ("(mul(mul(-1.0)(x))(sub(1.0)(z)))", "x * (z - 1)"),
        ("(div(1.0)(pow(add(x)(z))(1.5)))", "1 / (x + z)**1.5"),
        ("(square(sub(mul(2.0)(x))(10.0)))", "4 * (x - 5)**2"),
        ("(if(below(x)(z))(x)(0.0))", "if(below(x, z), x, 0)"),
    ],
)
def test_formulas_are_written_as_people_write_them(tree, text):
    assert symbolic.to_infix(gp.parse(ALL, tree)) == text


@pytest.mark.parametrize(
    ("tree", "finite"),
    [
        ("(div(1.0)(z))", False),
        ("(div(1.0)(square(sub(x)(z))))", False),
        ("(log(add(x)(z)))", False),
        ("(div(1.0)(cos(x)))", False),
        ("(div(1.0)(sin(x)))", True),
        ("(sqrt(add(square(sub(x)(z)))(square(z))))", True),
        ("(div(1.0)(add(sub(square(z))(z))(0.3)))", True),
    ],
)
def test_poles_within_the_box_are_found_and_near_misses_are_not(tree, finite):
    assert is_finite(simplified(gp.parse(ALL, tree)), BOX) is finite


def test_a_name_cannot_pass_for_an_operator():
    assert Infix.name("a ** b").raised(2).text == "`a ** b`**2"


def test_the_search_tunes_coefficients_slope_and_intercept_and_rejects_poles():
    language = grammar(2, ["div", "exp"], 9)
    trees = gp.Forest(
        language, [gp.parse(language, t) for t in ("(exp(x0:1))", "(div(x0:1)(x1:1))")]
    )
    fitness = FormulaFitness(
        language, TuningRows.of(X.T, 5 - 3 * np.exp(-0.8 * X[:, 0]), np.ones(300))
    )
    trees = fitness.tune(fitness.tune(trees))
    numbers = [node.value for node in fitness.with_lines(trees)[0].postfix() if node.value]
    assert_allclose(numbers, [-0.8, -3, 5], 1e-6)
    assert fitness(trees)[1, 0] == -np.inf
