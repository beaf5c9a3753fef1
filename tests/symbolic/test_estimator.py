import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sympy
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from evoens import SymbolicRegressor, load, plot, symbolic
from evoens.estimators.symbolic import Formula
from evoens.model.formula import Node
from evoens.symbolic import algebra
from evoens.symbolic.algorithm import ScoredFormula, choose_formula
from tests.model.io.exporting import assert_exports_match
from tests.support import mixed


def quick(**parameters):
    return SymbolicRegressor(**{"effort": 0.02, "random_state": 0} | parameters)


def planets(n_rows=200):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"m": 10 ** rng.uniform(22, 24, n_rows), "r": 10 ** rng.uniform(6, 7, n_rows)})
    return X, 6.674e-11 * X["m"] / X["r"] ** 2


@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit")
def test_scikit_learns_checks():
    check_estimator(quick(effort=0.005), on_skip=None)
    check_dataframe_column_names_consistency("SymbolicRegressor", quick(effort=0.005))


@pytest.mark.parametrize(
    ("unit", "number"), [(1, "6.674e-11"), (1e-200, "6.674e-211"), (1e20, "6.674e+09")]
)
def test_a_law_is_found_in_the_users_units(unit, number):
    X, y = planets()
    model = SymbolicRegressor(random_state=0).fit(X, unit * y)
    assert model.formula_ == f"{number} * m / r**2" and model.size_ == 7
    assert_allclose(model.predict(X * [1e-9, 1e5]), unit * y * 1e-19, rtol=1e-12)
    assert_allclose(model.jacobian(X)[:, 0, 1], -2 * unit * y / X["r"], rtol=1e-12)


def test_noise_leaves_a_short_formula_with_few_digits():
    X, y = planets(400)
    noise = np.random.default_rng(1).normal(size=400)
    model = quick(effort=0.1).fit(X, y + 0.01 * y.std() * noise)
    assert model.size_ <= 12 and model.score(X, y) > 0.9999
    assert len(model.formula_.split("e-")[0]) <= 6
    assert quick(effort=0.1).fit(X, noise).size_ <= 5


def test_the_front_trades_size_for_loss_and_each_formula_is_a_model(tmp_path):
    X, y = mixed(SymbolicRegressor, 400)
    model = quick(effort=0.1).fit(X, y)
    front = model.pareto_front_
    assert (np.diff([f.size_ for f in front]) > 0).all() and (
        np.diff([f.loss for f in front]) < 0
    ).all()
    assert (
        front[0].size_ == 1 and "(colour == 'red')" in model.formula_ and model.score(X, y) > 0.98
    )
    assert model.formula_ in model.summary() and model.feature_importances_[[0, 3]].sum() > 0.7
    why = model.explain(X[:4])
    assert_allclose(why.base_values + why.values.sum(axis=1), model.predict(X[:4]))
    for own in model, front[0], front[1]:
        own.save(tmp_path / "model.npz")
        for copy in load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(own)):
            assert_array_equal(copy.predict(X), own.predict(X))
            assert copy.formula_ == own.formula_ and copy.to_sympy() == own.to_sympy()
        assert_exports_match(own, X[:20], tmp_path)
    assert (
        plot.pareto_front(model).get_title()[:60] == model.formula_[:60]
        and plot.history(model).lines
    )


@pytest.mark.parametrize("name", symbolic.FUNCTIONS)
def test_text_sympy_and_exports_agree_for_every_function(name, tmp_path):
    X = pd.DataFrame(np.random.default_rng(0).uniform(-1, 2, (100, 2)), columns=["a", "b"])
    model = quick(functions=[name, "add"], effort=0.01).fit(
        X, np.tanh(X["a"] * X["b"]) + abs(X["a"])
    )
    for formula in model.pareto_front_[-2:]:
        expression = formula.to_sympy()
        values = [float(expression.subs(row)) for row in X[:5].to_dict("records")]
        assert_allclose(formula.predict(X[:5]), values, rtol=1e-8)
    assert not any(
        f"{other}(" in formula.formula_ for other in {"exp", "log", "sin", "cos"} - {name}
    )
    assert_exports_match(formula, X[:9], tmp_path)


@pytest.mark.parametrize("end", [0.3, 70, 7000])
def test_a_law_that_ends_on_the_last_row_survives_the_change_of_units(end):
    x = np.linspace(0, end, 80)[:, None]
    assert (
        quick(effort=0.3).fit(x, np.sqrt(end - x[:, 0])).score(x, np.sqrt(end - x[:, 0])) > 0.9999
    )


def test_growth_over_years_is_found_and_every_formula_is_as_good_as_its_loss():
    X = pd.DataFrame({"year": np.linspace(1990, 2025, 200)})
    y = 2 ** ((X["year"] - 1990) / 4) + np.random.default_rng(0).normal(size=200)
    model = quick(effort=0.2).fit(X, y)
    assert model.score(X, y) > 0.999
    assert float(model.to_sympy().subs("year", 2020)) == pytest.approx(model.predict([[2020]])[0])
    for formula in model.pareto_front_:
        assert np.sqrt(np.mean((formula.predict(X) - y) ** 2)) < 4 * formula.loss


def test_a_power_has_a_slope_at_zero():
    x = np.linspace(0, 3, 50)[:, None]
    model = quick(effort=0.3).fit(x, x[:, 0] ** 1.7)
    assert model.formula_ == "x0**1.7" and model.jacobian([[0]]) == 0


def test_names_stay_text():
    X, y = planets()
    X.columns = ["__import__('os') $`", "E"]
    model = quick(effort=1).fit(X, y)
    assert model.formula_ == "6.674e-11 * `__import__('os') $``` / E**2"
    assert model.to_sympy().free_symbols == set(map(sympy.Symbol, X))


def test_every_formula_is_finite_where_the_rows_leave_a_gap():
    x = np.append(np.linspace(-2, -0.5, 60), np.linspace(0.5, 2, 60))
    for formula in quick(effort=0.05).fit(x[:, None], 1 / x**2).pareto_front_:
        assert np.isfinite(formula.predict(np.linspace(-2, 2, 401)[:, None])).all()


def test_weights_threads_and_limits():
    X, y = planets(1200)
    weights, steps = np.arange(1200) % 2, []
    assert quick(effort=1).fit(X, y * weights, weights).formula_ == "6.674e-11 * m / r**2"
    y = np.sin(y / y.std()) + weights
    assert quick(n_jobs=2).fit(X, y).summary() == quick().fit(X, y).summary()
    assert max(formula.size_ for formula in quick(max_size=4).fit(X, y).pareto_front_) <= 4
    assert "cut short" in quick(effort=1000, max_time=1e-3).fit(X, y).summary()
    quick(callback=lambda progress: steps.append(progress) or progress.step == 3).fit(X, y)
    assert len(steps) == 3


def test_a_constant_needs_no_column():
    assert quick().fit([[1, 2], [1, 3], [1, 5], [1, 4]], [2.5] * 4).formula_ == "2.5"
    assert quick().fit([[1]] * 4, [0] * 4).formula_ == "0"
    assert quick().fit([[1], [1]], [3, 5]).formula_ == "4"
    assert quick(max_size=1).fit([[1], [2], [3], [4]], [10, 20, 30, 40]).size_ == 1


@pytest.mark.parametrize(
    ("parameters", "n_outputs", "cause"),
    [
        ({"functions": ["plus"]}, 1, "one of"),
        ({"functions": "add"}, 1, "a list"),
        ({}, 2, "2 outputs"),
    ],
)
def test_mistakes_are_named(parameters, n_outputs, cause):
    X, _ = planets()
    with pytest.raises(ValueError, match=cause):
        quick(**parameters).fit(X, X.iloc[:, :n_outputs].squeeze())


def test_a_comparison_keeps_its_side_in_the_slopes_at_a_columns_highest_value(tmp_path):
    X = pd.DataFrame({"a": [0.0, 1, 2, 2], "c": [0.0, 3, 1, 2], "b": [1.0, 2, 3, 4]})
    model = quick().fit(X, X["b"])
    [member] = model.model_.members
    a, c, b = (algebra.variable(k) for k in range(3))
    test = Node("sum", (Node("term", (Node("power", (Node("below", (a, c)),), 1.0),), 1.0),))
    formula = Formula.of(model.result_, replace(member, root=algebra.multiply(test, b), unit=1.0))
    assert_array_equal(formula.jacobian(X)[:, 0, 2], X["a"] < X["c"])
    assert_exports_match(formula, X, tmp_path)


@pytest.mark.parametrize(("cell", "n_columns"), [("yes", 1), (1.0, 1), (0.0, 1), ("yes", 70)])
def test_a_column_of_one_value_or_blank_is_read(cell, n_columns):
    rng = np.random.default_rng(0)
    X, on = pd.DataFrame(rng.normal(size=(200, n_columns))).add_prefix("x"), rng.random(200) < 0.4
    X["promo"] = [cell if own else None for own in on]
    assert quick(effort=0.1).fit(X, 5.0 * on).score(X, 5.0 * on) > 0.999


def test_the_choice_is_by_squared_errors_and_no_single_row_decides_it():
    def choice(*errors):
        return choose_formula(
            [ScoredFormula(algebra.number(1.0), own**2) for own in errors], np.ones(200)
        )

    # With two kinds of rows, the absolute errors of the law are no lower than a constant's.
    x, kinds = np.linspace(-2, 2, 100).repeat(2), np.resize([3.0, -3.0], 200)
    assert choice(x + kinds, kinds) == 1
    lucky = np.append(100.0, np.ones(199))
    assert choice(lucky, np.full(200, 1.01)) == 0
    assert choice(np.full(200, 2.0), np.append(24.0, np.ones(199))) == 1


def test_each_formula_of_the_front_has_its_own_importances():
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = quick(effort=0.1).fit(X, 3 * X[:, 0] + X[:, 1])
    _, first, *_, last = model.pareto_front_
    assert first.feature_importances_[0] == pytest.approx(1)
    assert_allclose(last.feature_importances_, model.feature_importances_)


def test_sympy_prints_a_level_in_brackets():
    X = pd.DataFrame({"city": ["Chicago", "Lima", "Oslo"] * 30})
    printed = str(quick(effort=0.1).fit(X, 15.0 * (X["city"] == "Chicago")).to_sympy())
    assert [eval(printed, {"city": city}) for city in ("Chicago", "Lima")] == [15, 0]
