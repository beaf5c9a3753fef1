import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit

from evoens import GEMSRegressor, SelfAGPRegressor
from evoens.data.folds import make_folds
from evoens.data.reading import read_sample
from tests.support import cv_data, numbers, quick


@given(
    st.lists(st.integers(0, 9), min_size=20, max_size=60).filter(lambda g: len(set(g)) > 5),
    st.sampled_from([3, 0.3, GroupKFold(3)]),
)
def test_no_inner_split_divides_a_group(groups, cv):
    groups, table = np.array(groups), numbers(GEMSRegressor, len(groups))
    data = cv_data(GEMSRegressor(cv=cv, validation_fraction=0.2), *table, groups)
    for split in data.splits:
        parts = [set(groups[subset.rows]) for subset in split]
        assert all(parts) and sum(map(len, parts)) == len(set(groups))


def test_folds_hold_out_each_row_once_and_spread_each_class():
    y = np.repeat([0, 1, 2], [50, 10, 5])
    folds = make_folds(
        5, read_sample(np.zeros((65, 1)), y, None, True), None, np.random.default_rng(0), 5
    )
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(65))
    assert all(np.bincount(y[fold.test]).tolist() == [10, 2, 1] for fold in folds)


def test_a_time_ordered_splitter_is_followed_and_uncovered_rows_do_not_judge():
    data = cv_data(GEMSRegressor(cv=TimeSeriesSplit(3)), *numbers(GEMSRegressor))
    assert all(split.train.rows.max() < split.held_out.rows.min() for split in data.splits)
    assert data.oof_rows.rows.tolist() == list(range(20, 80))


@pytest.mark.parametrize("kind", [GEMSRegressor, SelfAGPRegressor])
def test_copies_of_a_row_and_groups_never_flatter_the_loss(kind):
    rng, groups = np.random.default_rng(0), np.arange(240) % 30
    X, y = rng.normal(size=(30, 6))[groups], rng.normal(size=30)[groups]
    assert quick(kind).fit(X, y).losses_["ensemble"] > 0.8 * y.std()
    X = X + 1e-3 * rng.normal(size=X.shape)
    assert quick(kind).fit(X, y).losses_["ensemble"] < 0.5 * y.std()
    assert quick(kind).fit(X, y, groups=groups.astype(str)).losses_["ensemble"] > 0.8 * y.std()
    with pytest.raises(ValueError, match="same group on both sides"):
        quick(kind, cv=list(KFold(3).split(X))).fit(X, y, groups=groups)


def test_a_stratified_splitter_spreads_a_whole_number_target():
    y = np.repeat([3, 5, 40], [40, 20, 20])
    data = cv_data(GEMSRegressor(cv=StratifiedKFold(4)), numbers(GEMSRegressor)[0], y)
    assert [y[split.held_out.rows].sum() for split in data.splits] == [y.sum() / 4] * 4
