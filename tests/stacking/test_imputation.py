"""Blank cells, which are filled from a row's other cells."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evoens import GEMSRegressor, MLPRegressor, SymbolicRegressor, load
from evoens.data.reading import read_sample
from evoens.model.imputer import solve_rows
from evoens.stacking.transforms.imputation import fit_imputer
from tests.model.io.exporting import assert_exports_match
from tests.support import ESTIMATORS, REGRESSORS, outputs, quick, target

pytestmark = pytest.mark.filterwarnings("ignore:Every cell is missing")


def twins(n_rows, seed=0):
    """Columns 0 and 1 measure one thing, which sets y together with column 2."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    X[:, 1] = 50 + 10 * X[:, 0] + rng.normal(0, 2, n_rows)
    return X, rng.normal(3 * X[:, 0] + X[:, 2], 0.2)


def without(X, *columns):
    return np.where(np.isin(np.arange(X.shape[1]), columns), np.nan, X)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def coverage(model, X, y):
    low, high = model.predict_interval(X)
    return np.mean((low <= y) & (y <= high))


def test_the_solver_against_a_direct_solution_for_each_row():
    rng = np.random.default_rng(0)
    root, blank = rng.normal(size=(7, 30)), np.zeros((7, 50))
    for row in range(50):
        blank[rng.choice(7, row % 5, replace=False), row] = 1
    matrix, right = root @ root.T / 30, blank * rng.normal(size=blank.shape)
    expected = np.zeros(blank.shape)
    for row, own in enumerate(blank.T > 0):
        expected[own, row] = np.linalg.solve(matrix[own][:, own], right[own, row])
    assert_allclose(solve_rows(matrix, blank, right), expected, atol=1e-3)


def test_a_fill_follows_curves_and_levels_and_leaves_other_cells_alone():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"u": rng.uniform(-1, 1, 900), "shop": rng.choice(list("abc"), 900)})
    X["x"] = rng.normal(abs(X["u"]) + (X["shop"] == "b"), 0.05)
    X["noise"] = rng.normal(size=900)
    sample = read_sample(X, X["x"])
    table = without(sample.table.T, 2, 3).T
    filled = fit_imputer(sample)(table)
    assert rmse(filled[2], sample.table[2]) < 0.1 and np.isnan(table[2]).all()
    assert_array_equal(filled[[0, 1, 3]], table[[0, 1, 3]])


def test_independent_columns_get_no_imputer():
    X = np.random.default_rng(0).normal(size=(300, 8))
    assert fit_imputer(read_sample(X, X[:, 0])) is None


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_blank_key_column_costs_about_what_a_fit_without_it_does(kind):
    X, signal = twins(2400)
    y = target(kind, signal)
    truth = y[400:] if kind in REGRESSORS else np.eye(2)[y[400:]]
    blanked = outputs(quick(kind).fit(X[:400], y[:400]), without(X[400:], 0))
    lacking = outputs(quick(kind).fit(X[:400, 1:], y[:400]), X[400:, 1:])
    assert rmse(blanked, truth) < 1.3 * rmse(lacking, truth)


@pytest.mark.parametrize("kind", [MLPRegressor, GEMSRegressor])
@pytest.mark.parametrize("n_blank", [0, 4, 40])
def test_intervals_cover_one_blank_twin_narrowly_and_two_widely(kind, n_blank):
    (X, y), (new, truth) = twins(600), twins(1000, 1)
    X[:n_blank, 0] = np.nan
    model = quick(kind).fit(X, y)
    assert 0.8 < coverage(model, without(new, 0), truth) < 0.98
    assert 0.8 < coverage(model, without(new, 0, 1), truth) < 0.98


@pytest.mark.parametrize("kind", [MLPRegressor, GEMSRegressor])
def test_a_telling_absence_keeps_its_meaning(kind):
    X, y = twins(1600)
    absent = np.random.default_rng(1).random(1600) < 0.1
    X[absent, 1], y = np.nan, y + 5 * absent
    model = quick(kind).fit(X[:600], y[:600])
    new = 600 + np.flatnonzero(absent[600:])
    assert rmse(model.predict(X[new]), y[new]) < 1


@pytest.mark.parametrize("share, slope", [(0.3, -4), (0.8, 0)])
def test_many_blanks_in_training_do_not_blur_the_complete_rows(share, slope):
    (X, y), (new, truth) = twins(800), twins(1000, 1)
    absent = np.arange(800) < share * 800
    X[absent, 0], y = np.nan, y + slope * absent * X[:, 2]
    model = GEMSRegressor(random_state=0).fit(X, y)
    low, high = model.predict_interval(new)
    assert rmse(model.predict(new), truth) < 0.3 and np.median(high - low) < 1.3
    assert rmse(model.predict(without(new, 0)), truth + slope * new[:, 2]) < 0.9


@pytest.mark.parametrize("column, cell", [(0, 100), (1, -9999)])
def test_one_far_out_cell_does_not_decide_the_fills(column, cell):
    (X, y), (new, _) = twins(1000), twins(1000, 1)
    X[5, column] = cell
    fills = fit_imputer(read_sample(X, y))(without(new, 0).T)[0]
    assert np.median(abs(fills - new[:, 0])) < 0.2


def test_a_mostly_blank_column_is_filled_without_bias():
    X, y = twins(1000)
    fills = fit_imputer(read_sample(np.vstack([X[:300], without(X[300:], 0)]), y))(without(X, 0).T)
    assert rmse(fills[0], X[:, 0]) < 0.25


def test_a_skewed_column_is_filled_well_at_both_ends():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 1.5, (1500, 1)) * rng.lognormal(0, [0, 0.1], (1500, 2))
    fills = fit_imputer(read_sample(X[:500], X[:500, 0]))(without(X[500:], 0).T)[0]
    assert rmse(np.log(fills), np.log(X[500:, 0])) < 0.2


def test_rows_with_next_to_no_weight_teach_no_fills():
    X, y = twins(800)
    X[400:, 1] = 100 - X[400:, 1]
    imputer = fit_imputer(read_sample(X, y, np.repeat([1, 1e-6], 400)))
    assert rmse(imputer(without(X[:400], 0).T)[0], X[:400, 0]) < 0.25


def test_a_warm_start_on_a_few_rows_keeps_the_fills():
    (X, y), (new, _) = twins(400), twins(100, 1)
    model = MLPRegressor(4, warm_start=True, random_state=0).fit(X, y)
    before = model.model_.fill(without(new, 0).T)
    assert_array_equal(model.fit(*twins(7, 2)).model_.fill(without(new, 0).T), before)
    assert model.fit(*twins(300, 3)).model_.imputer.n_rows == 300


def test_two_blank_twins_widen_only_the_output_that_needs_them(tmp_path):
    X, y = twins(1600)
    Y = np.column_stack([y, np.random.default_rng(1).normal(X[:, 2], 0.1)])
    model, new = quick(GEMSRegressor).fit(X[:600], Y[:600]), without(X[600:], 0, 1)
    low, high = model.predict_interval(new)
    covered = ((low <= Y[600:]) & (Y[600:] <= high)).mean(axis=0)
    assert (covered > 0.8).all() and np.median(high - low, axis=0)[1] < 0.6
    assert_exports_match(model, new[:3], tmp_path)


def test_a_formula_gets_no_fill_outside_its_domain():
    rng = np.random.default_rng(0)
    a = rng.uniform(0.05, 10, 400)
    X = np.column_stack([a, rng.normal(a, 0.2)])
    model = SymbolicRegressor(effort=0.05, random_state=0).fit(X, np.sqrt(a))
    assert np.isfinite(model.predict([[np.nan, -1], [5, 5]], return_std=True)).all()


@pytest.mark.parametrize("kind", [MLPRegressor, GEMSRegressor])
def test_a_fill_cannot_reverse_a_monotone_column(kind):
    X, _ = twins(500)
    model = quick(kind, monotonic_cst=[0, 1, 0]).fit(X, 0.02 * X[:, 1] - 3 * X[:, 0])
    rows = np.column_stack([np.full(50, np.nan), np.linspace(20, 80, 50), np.zeros(50)])
    assert (np.diff(model.predict(rows)) >= 0).all()


def test_a_formula_fills_blanks_and_has_intervals():
    (X, y), (new, truth) = twins(600), twins(1000, 1)
    model = SymbolicRegressor(effort=0.02, random_state=0).fit(X, y)
    assert rmse(model.predict(without(new, 0)), truth) < 0.8
    assert 0.8 < coverage(model, new, truth) < 0.98
    assert 0.8 < coverage(model, without(new, 0), truth) < 0.98


@pytest.mark.parametrize("kind", ESTIMATORS[:4])
def test_files_exports_slopes_and_explanations_fill_alike(kind, tmp_path):
    X, signal = twins(300)
    model = quick(kind).fit(X, target(kind, signal))
    rows = np.vstack([without(X[:2], *blank) for blank in [(), (0,), (1, 2), (0, 1), (0, 1, 2)]])
    assert model.model_.imputer is not None
    assert_exports_match(model, rows, tmp_path)
    model.save(tmp_path / "model.npz")
    assert_array_equal(outputs(load(tmp_path / "model.npz"), rows), outputs(model, rows))
    why = model.explain(rows)
    assert_allclose(why.base_values + why.values.sum(axis=1), outputs(model, rows), atol=1e-4)
    step = np.array([0, 1e-5, 0])  # The slope of a twin includes its effect through the fill.
    rise = (outputs(model, rows[2:4] + step) - outputs(model, rows[2:4] - step)) / 2e-5
    assert_allclose(model.jacobian(rows[2:4])[:, :, 1].squeeze(), rise, atol=1e-2)


def test_the_imputer_is_bounded_on_a_wide_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1)) + rng.normal(0, 0.3, (2000, 500))
    imputer = fit_imputer(read_sample(X, X[:, 0]))
    assert imputer.precision.shape == (128, 128) and imputer.slopes.shape == (64, 128)
