import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from evoens.data.levels import equal_rows
from evoens.data.reading import read_sample
from evoens.data.sample import replicate_groups, weigh_rows


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 4), st.integers(1, 30)),
        elements=st.sampled_from([0.0, -0.0, 1, 2, np.nan]),
    )
)
def test_equal_rows_are_those_that_numpy_finds(table):
    firsts, equals = equal_rows(table, np.arange(table.shape[1]))
    plain = np.nan_to_num(table, nan=9) + 0.0
    distinct, expected = np.unique(plain, axis=1, return_inverse=True)
    assert_array_equal(equals, expected.ravel())
    assert_array_equal(plain[:, firsts], distinct)


def test_one_heavy_row_leaves_the_others_their_count():
    X = np.random.default_rng(0).normal(size=(600, 2))
    weights = weigh_rows(read_sample(X, X[:, 0], np.append(1e9, np.ones(599))))[0].row_weights
    assert weights[1] > 0.4 and weights[0] < 0.4 * weights.sum()


def test_the_cap_changes_neither_a_classs_weight_nor_a_cells_probability():
    X, y = np.random.default_rng(0).normal(size=(1000, 1)), np.arange(1000) < 5
    weights = weigh_rows(read_sample(X, y, np.where(y, 199, 1), True))[0].row_weights
    assert weights[y].sum() == pytest.approx(weights[~y].sum())
    counts = np.append([9e4, 1e4], np.full(198, 5))
    weights = weigh_rows(
        read_sample(np.arange(200)[:, None] // 2, np.arange(200) % 2, counts, True)
    )[0].row_weights
    assert_allclose(weights[0] / weights[1], 9)


def test_survey_weights_keep_their_mean():
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 1.5, 600)
    X, y = rng.normal(size=(600, 2)), np.log(weights)
    kept = weigh_rows(read_sample(X, y, weights))[0].row_weights
    assert_allclose(kept / kept.sum(), weights / weights.sum())


def test_replicates_form_groups_and_a_designed_grid_does_not():
    rng = np.random.default_rng(0)
    X, y = np.repeat(rng.normal(size=(60, 2)), 3, axis=0), rng.normal(size=180)
    groups = replicate_groups(read_sample(X, y)).reshape(60, 3)
    assert not np.ptp(groups, axis=1).any() and len(np.unique(groups)) == 60
    assert replicate_groups(read_sample(rng.integers(8, size=(180, 2)) * 1.0, y)) is None


def test_copies_are_merged_and_rows_that_are_equal_by_chance_are_not():
    rng = np.random.default_rng(0)

    def n_rows(X, y):
        return len(weigh_rows(read_sample(X, y), merge=True)[0])

    X, y = rng.normal(size=(200, 1)), rng.normal(size=200)
    assert n_rows(X.repeat(2, axis=0), y.repeat(2)) == 200
    assert n_rows(np.tile(rng.integers(18, 80, (200, 5)), (3, 1)), np.tile(y, 3)) == 200
    coarse, labels = rng.integers(18, 80, (200, 5)), rng.integers(2, size=200)
    assert n_rows(np.tile(coarse, (2, 1)), np.tile(labels, 2)) == 200
    assert n_rows(np.vstack([coarse, coarse[:20]]), np.append(labels, labels[:20])) == 220
    claims = (rng.random(4000) < 0.1) * rng.gamma(2, 100, 4000)
    assert n_rows(rng.integers(3, size=(4000, 2)), claims) == 4000
    assert n_rows(rng.integers(1500, size=(4000, 1)), claims) == 4000
    products = rng.integers(40, size=4000)
    assert n_rows(products[:, None], y[products]) == 4000


def test_a_cap_names_its_rows():
    X = np.random.default_rng(0).normal(size=(100, 2))
    with pytest.warns(UserWarning, match="count for less: row 7"):
        weigh_rows(read_sample(X, X[:, 0], np.where(np.arange(100) == 7, 1e6, 1)), merge=True)


@pytest.mark.parametrize(("n_rows", "n_columns", "copies"), [(30, 1, 3), (100, 1, 3), (10, 2, 30)])
def test_copies_in_a_narrow_table_are_merged(n_rows, n_columns, copies):
    rows = np.random.default_rng(0).normal(size=(n_rows, n_columns + 1)).repeat(copies, axis=0)
    assert len(weigh_rows(read_sample(rows[:, 1:], rows[:, 0]), merge=True)[0]) == n_rows
