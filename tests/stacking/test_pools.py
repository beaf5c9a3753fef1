import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from evoens import GEMSClassifier, GEMSRegressor
from evoens.data.folds import WeightedRows, subsample
from evoens.data.reading import Declared, read_sample
from evoens.losses import Link
from evoens.model.member import BaggedMember
from evoens.nn.network import Network
from evoens.stacking.transforms.encodings import encode, fit_lookups
from evoens.stacking.transforms.narrowing import Screening
from tests.support import cv_data, numbers


def test_narrowing_keeps_the_telling_columns_and_folds_into_the_first_layer():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 500))
    sample, rows = read_sample(X, X[:, 7] + X[:, 400] ** 2, None), np.arange(300)
    encoding = encode(sample, "standard", [])
    projection = Screening.of(
        sample, encoding, WeightedRows(rows, sample.row_weights), 8
    ).projection(5, 3)
    assert set(projection.chosen) == {7, 400}
    network = Network.random((("tanh",) * 4,), 5, np.zeros(1), rng)
    narrow, wide = encoding.inputs(sample, rows, projection), encoding.inputs(sample, rows)
    assert_allclose(projection.absorb_into(network)(wide), network(narrow), atol=1e-12)


def test_a_row_sample_keeps_a_rare_class_and_its_share():
    y = np.arange(20_000) % 1000 == 0
    sample = read_sample(np.zeros((20_000, 1)), y, None, True)
    rows, weights = subsample(
        sample, WeightedRows(sample.used, sample.row_weights), 500, np.random.default_rng(0)
    )
    assert len(rows) < 600 and y[rows].sum() == 20
    assert np.average(y[rows], weights=weights) == pytest.approx(0.001)


def test_the_papers_rows_are_split_five_to_one_to_two():
    [(train, stop, judged)] = cv_data(GEMSClassifier.paper(), *numbers(GEMSClassifier, 800)).splits
    selection = judged.rows[judged.row_weights == 3]
    assert (len(train.rows), len(stop.rows), len(selection)) == (500, 100, 200)
    assert set(judged.rows[judged.row_weights == 1]) == set(train.rows)
    assert len({*train.rows, *stop.rows, *selection}) == 800


def test_the_papers_pool_is_half_one_layer_and_half_two():
    X, y = numbers(GEMSClassifier, 200, 8)
    model = GEMSClassifier.paper(10, generations=5, keep_pool=True, random_state=0).fit(X, y)
    shapes = [member.hidden_layer_sizes for member in model.pool_]
    assert sorted(map(len, shapes)) == [1] * 5 + [2] * 5
    assert all(4 <= shape[0] < 8 for shape in shapes if len(shape) == 1)
    assert repr(GEMSClassifier(**model.get_params())) == repr(model)


def test_the_default_pool_resolves_detail_finer_than_eight_bins():
    rng = np.random.default_rng(0)
    X, heights = rng.integers(30, size=(900, 2)), rng.normal(size=(2, 30))
    y = heights[0, X[:, 0]] + heights[1, X[:, 1]]
    model = GEMSRegressor(n_networks=6, cv=3, random_state=0).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.95


def test_a_pruned_committee_gives_the_same_outputs_from_fewer_inputs():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(50, 2)), rng.integers(3, size=50)])
    sample = read_sample(X, X[:, 0], declared=Declared(categorical=[2]))
    encoder = encode(sample, "robust", fit_lookups(sample)).encoder
    networks = [Network.random((("tanh",) * 2,), 5, np.zeros(1), rng) for _ in range(2)]
    networks[0].layers[0][:, [0, 1, 3, 5]] = 0
    networks[1].layers[0][:, [0, 3, 4, 5]] = 0
    committee = BaggedMember((encoder,), tuple(networks), Link())
    assert committee.pruned().encoder.columns.tolist() == [1, 2, 2]
    assert_allclose(committee.pruned()(sample.table), committee(sample.table), atol=1e-12)


def test_predicting_does_not_enlarge_a_pickle():
    X, y = numbers(GEMSRegressor, 60)
    model = GEMSRegressor(n_networks=2, cv=2, random_state=0).fit(X, y)
    before = len(pickle.dumps(model.model_.members))
    model.predict(X)
    assert len(pickle.dumps(model.model_.members)) == before
