from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

from evoens.data.folds import WeightedRows
from evoens.losses import CrossEntropy, Link, SquaredError, Tweedie
from evoens.nn.wide_training import Trainer
from evoens.stacking.transforms.knots import TrainingTable
from evoens.stacking.transforms.response import Response
from evoens.stacking.wide_networks import WideConfig, train_wide

QUICK = WideConfig(width=32, depth=2, epochs=6)
LEVELS = [None, None, tuple("abcde"), None]
SQUARED = SquaredError()


def fit(
    table, targets, levels=None, loss=SQUARED, held=0.2, weights=None, config=QUICK, expired=bool
):
    """Holds out the last rows."""
    rows = np.arange(table.shape[1])
    weights = np.ones(len(rows)) if weights is None else weights
    train, held_out = (
        WeightedRows(r, weights[r]) for r in np.split(rows, [round((1 - held) * len(rows))])
    )
    levels, rng = levels or [None] * len(table), np.random.default_rng(0)
    training = TrainingTable(table, np.arange(len(table)), levels, targets, train)
    axes = training.axes(training.cuts(rng), config.knots, expired)
    response = Response(loss, targets, np.ones((len(targets), 1)), None, loss.link)
    return train_wide(config, training, axes, held_out, response, rng, expired)


def mixed(n_rows=600, seed=0):
    """A number, one with gaps, a category whose last level never occurs, and a constant."""
    rng = np.random.default_rng(seed)
    table = np.vstack([rng.normal(size=(2, n_rows)), rng.integers(4, size=n_rows), np.ones(n_rows)])
    table[1, rng.random(n_rows) < 0.2] = np.nan
    y = table[0] * (table[2] - 1.5) + np.nan_to_num(np.sin(table[1]), nan=2)
    return table, y[None] / 1.5


def fresh_error(member, scale=1.0):
    table, targets = mixed(seed=1)
    table[:2] *= scale
    return np.mean((member(table) - targets) ** 2)


def same_weights(a, b):
    tables = np.array_equal(a.encoder.vectors, b.encoder.vectors)
    return tables and np.array_equal(a.networks[0].weights, b.networks[0].weights)


@pytest.mark.parametrize("scale", [1.0, 1e-300, 1e300])
@pytest.mark.parametrize("held", [0.0, 0.2])
def test_it_learns_numbers_gaps_and_levels_at_any_scale(scale, held):
    table, targets = mixed()
    table[:2] *= scale
    table = np.asfortranarray(table)
    table.flags.writeable = False
    assert fresh_error(fit(table, targets, LEVELS, held=held), scale) < 0.03


def test_the_result_is_the_trainers_own_function(monkeypatch):
    scores, original = [], Trainer.fit

    def spy(trainer, *arguments):
        checkpoint = original(trainer, *arguments)
        scores.append(trainer.scores(checkpoint, np.arange(600)))
        return checkpoint

    monkeypatch.setattr(Trainer, "fit", spy)
    table, targets = mixed()
    table[:, -3:] = [[np.nan, 99, -99], [99, 0, 0], [4, np.nan, 0], [5, np.nan, 1]]
    member = fit(table, targets, LEVELS)
    np.testing.assert_allclose(member(table), scores[0], atol=0.01)
    assert member.encoder.vectors.dtype == member.networks[0].weights.dtype == np.float16


def test_what_training_never_saw_is_the_average_or_inert():
    table, targets = mixed()
    embedding = fit(table, targets, LEVELS, held=0).encoder
    average = embedding(table).mean(axis=1).reshape(4, -1)
    unseen = embedding(np.array([[np.nan, 0, 4, 7], [np.nan, 0, np.nan, np.nan]]).T)
    for vectors in unseen.T.reshape(2, 4, -1):
        np.testing.assert_allclose(vectors[[0, 2]], average[[0, 2]], atol=0.005)
        assert not vectors[3].any()


@pytest.mark.parametrize("cell", [3.0, np.nan])
@pytest.mark.parametrize("names", [None, tuple("abcd")])
def test_without_a_usable_column_it_predicts_the_mean(cell, names):
    targets = np.random.default_rng(0).normal(size=(1, 200)) + 1
    member = fit(np.full((1, 200), cell), targets, [names], held=0)
    outputs = member(np.array([[3.0, np.nan, 0.0]]))
    assert np.ptp(outputs) < 1e-12 and abs(outputs.mean() - targets.mean()) < 0.05


@pytest.mark.parametrize("held", [0.0, 0.5])
@pytest.mark.parametrize("cells", [[0.0, 1.0], [-1.7e308, 1.7e308], [0.0, 5e-324], [np.nan, 1.0]])
def test_two_rows(held, cells):
    table = np.array([cells])
    outputs = fit(table, np.eye(2), loss=CrossEntropy(), held=held)(table)
    assert np.isfinite(outputs).all() and (held or np.diag(outputs).min() > 0.9)


def test_a_constant_target_is_kept():
    table = mixed()[0]
    assert np.abs(fit(table, np.zeros((1, 600)), LEVELS)(table)).max() < 0.05


def test_held_out_rows_only_choose_the_checkpoint():
    class Indifferent(SquaredError):
        def error(self, outputs, targets):
            return np.zeros(targets.shape)

    table, targets = mixed()
    alone = fit(table[:, :480], targets[:, :480], LEVELS, held=0)
    table[0, 480:], targets[:, 480:] = 1e9, -50
    assert same_weights(alone, fit(table, targets, LEVELS, Indifferent()))


def test_the_checkpoint_stops_it_from_learning_noise():
    rng = np.random.default_rng(0)
    table, targets = rng.normal(size=(2, 10, 300)), rng.normal(size=(1, 300))
    stopped, last = (fit(table[0], targets, held=held)(table[1]).var() for held in (0.3, 0))
    assert stopped < last / 3


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_weights_of_any_scale_count(scale):
    table, targets = np.zeros((1, 300)), np.tile([1.0, -1.0, 100.0], (1, 100))
    member = fit(table, targets, held=0, weights=scale * np.tile([3.0, 1.0, 0.0], 100))
    assert member(table)[0, 0] == pytest.approx(0.5, abs=0.05)


def test_threads_give_the_same_result():
    with ThreadPoolExecutor(3) as pool:
        members = list(pool.map(lambda _: fit(*mixed(), LEVELS), range(3)))
    assert all(same_weights(member, fit(*mixed(), LEVELS)) for member in members)


@pytest.mark.parametrize(("polls", "error"), [(0, 1.5), (2, 1.5), (100, 0.2)])
def test_expiry_gives_the_best_so_far_in_the_same_shape(polls, error):
    counter = count()
    member = fit(*mixed(), LEVELS, expired=lambda: next(counter) >= polls)
    assert next(counter) <= polls + 5 and fresh_error(member) < error
    assert member.networks[0].sizes == (32, 31, 31, 1)


def test_a_log_link_is_stable_on_heavy_tailed_counts():
    def counts(seed):
        rng = np.random.default_rng(seed)
        table = rng.normal(size=(3, 2000))
        means = np.exp(1.5 * table[0])
        return table, means, rng.poisson(means * rng.gamma(1, 1, 2000))

    table, _, y = counts(0)

    poisson = Tweedie(1.0, link=Link("log", np.array([-y.mean() / y.std()])))
    member = fit(table, (y[None] - y.mean()) / y.std(), loss=poisson)
    table, means, _ = counts(1)
    assert np.median(np.abs(np.log((member(table)[0] * y.std() + y.mean()) / means))) < 0.4


def test_a_rare_class_behind_sharp_thresholds():
    table, fresh = np.random.default_rng(0).lognormal(size=(2, 20, 4000))
    y, fresh_y = ((t[0] > 4) & (t[1] < 1.3) & (t[2] > 0.3) for t in (table, fresh))
    member = fit(table, np.array([~y, y], float), loss=CrossEntropy())
    assert np.mean((member(fresh)[1] - fresh_y) ** 2) < 0.05 * fresh_y.var()


def test_a_pure_interaction_among_200_columns():
    table, fresh = np.random.default_rng(0).normal(size=(2, 200, 2000))
    member = fit(table, table[:1] * table[1])
    assert np.mean((member(fresh) - fresh[0] * fresh[1]) ** 2) < 0.2


def test_a_slope_for_each_of_a_thousand_levels():
    rng = np.random.default_rng(0)
    slopes, codes = rng.normal(size=1000), rng.integers(1000, size=(2, 12000))
    table, fresh = np.stack([rng.normal(size=(2, 12000)), codes], axis=1)
    member = fit(table, table[:1] * slopes[codes[0]], [None, tuple(map(str, range(1000)))])
    assert np.mean((member(fresh) - fresh[0] * slopes[codes[1]]) ** 2) < 0.1
