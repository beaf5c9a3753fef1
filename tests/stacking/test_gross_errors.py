import numpy as np
import pandas as pd
import pytest

from evoens.data.reading import read_sample
from evoens.options import RegressionOptions
from evoens.stacking.task import FitArguments, Task

TRUE_TAILS = {
    "normal": lambda rng, X: rng.normal(size=len(X)),
    "log-normal": lambda rng, X: rng.lognormal(X[:, 0], 2),
    "Pareto": lambda rng, X: rng.pareto(1.2, len(X)),
    "Cauchy": lambda rng, X: rng.standard_cauchy(len(X)),
    "rare claims": lambda rng, X: (rng.random(len(X)) < 0.03) * rng.gamma(0.5, 1e4, len(X)),
    "rare payouts": lambda rng, X: (rng.random(len(X)) < 0.01) * 1e4,
    "counts": lambda rng, X: rng.poisson(0.05, len(X)) * 1.0,
    "a rare rule": lambda rng, X: rng.normal(size=len(X)) + 1e3 * (X[:, 0] > np.sort(X[:, 0])[-6]),
    "a steep curve": lambda rng, X: np.exp(2 * X[:, 0]),
}


def discounted(X, y, **options):
    return Task.of(FitArguments(X, y), read_sample(X, y), RegressionOptions(**options)).discounted


@pytest.mark.parametrize("name", TRUE_TAILS)
@pytest.mark.parametrize("n_rows", [100, 1000])
def test_true_tails_are_left_alone(name, n_rows):
    touched = 0
    for rng in map(np.random.default_rng, range(20)):
        X = rng.normal(size=(n_rows, 3))
        touched += bool(discounted(X, TRUE_TAILS[name](rng, X)))
    assert touched <= 1


@pytest.mark.parametrize("count", [1, 2, 3])
def test_slipped_decimals_are_found(count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    y = np.exp(12 + 0.3 * X[:, 0] + 0.1 * rng.normal(size=600))
    y[:count] *= 100
    with pytest.warns(UserWarning, match="gross error.*row 0"):
        found = discounted(X, y)
    assert list(found) == list(range(count)) and max(found.values()) < 0.1


def test_the_discount_sets_in_gradually():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 2)), rng.normal(size=300)
    factors = [
        discounted(X, np.append(size, y[1:])).get(0, 1) for size in 5 * 1.05 ** np.arange(80)
    ]
    assert (
        factors[0] == 1
        and factors[-1] == 0
        and -0.2 < np.diff(factors).min() <= np.diff(factors).max() < 1e-6
    )


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_recurs_is_foretold_or_is_asked_for_is_kept():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 2)), rng.normal(size=400)
    rows = np.arange(400)
    assert not discounted(X, y + 1e4 * (rows < 4))
    assert not discounted(X, y + 1e4 * (rows < 1), loss="quantile")
    assert not discounted(np.column_stack([X, rows < 3]), y + 1e4 * (rows < 3))
    assert not discounted(X + 50 * (rows < 1)[:, None], y + 1e4 * (rows < 1))
    assert not discounted(X[:20], y[:20] + 1e2 * (rows[:20] < 3))
    assert not discounted(rows[:40, None], 2.0 ** rows[:40])
    assert not discounted(np.column_stack([X, rows < 30]), np.where(rows < 30, 500, y))


def test_a_far_value_that_recurs_and_is_not_foretold_is_fitted_and_named():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 3)), rng.normal(20, 3, 600)
    y[:12] = -9999
    with pytest.warns(UserWarning, match="y is -9999 in 12 rows"):
        assert not discounted(X, y)
    with pytest.warns(UserWarning, match="y is 999 in 12 rows"):
        discounted(X, np.where(y < 0, 999, rng.integers(1, 6, 600)))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("count", [3, 40])
def test_rows_that_a_level_a_missing_cell_or_both_ends_of_a_column_mark_are_real(count):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.normal(size=(300, 8))), rng.normal(size=300)
    marked = np.arange(300) < count
    kinds = np.where(marked, ["az"[k % 2 * (count > 3)] for k in range(300)], "m")
    assert not discounted(X.assign(kind=kinds), np.where(marked, 1e4, y))
    assert not discounted(
        X.assign(size=np.where(marked, np.nan, y[::-1])), np.where(marked, 1e4, y)
    )
    assert not discounted(X, np.where(abs(X[0]) > 1.7, 1e4, y))


def test_each_output_may_have_its_own_gross_errors():
    X = np.random.default_rng(0).normal(size=(300, 2))
    Y = 50 + np.random.default_rng(1).normal(size=(300, 2))
    Y[[0, 1, 2, 3], [0, 0, 1, 1]] *= 1000
    assert list(discounted(X, Y)) == [0, 1, 2, 3]
