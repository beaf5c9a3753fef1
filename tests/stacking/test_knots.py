import numpy as np
import pytest

from evoens.stacking.transforms import knots
from evoens.stacking.transforms.knots import find_cuts, place_knots, sketch
from tests import naive

NONE = np.empty(0)


def axis_for(x, y):
    return place_knots(x, sketch(y[None], np.random.default_rng(0)), 32, NONE)


def test_a_tree_makes_the_greedy_cuts(monkeypatch):
    monkeypatch.setattr(knots, "TREES", 1)
    monkeypatch.setattr(knots, "_CHANCE", 0)
    rng = np.random.default_rng(0)
    table, signal = rng.normal(size=(3, 150)).round(1), rng.normal(size=(2, 150))
    table[1, :30] = np.nan
    signal[0, :30] += 3
    signal[1] += 3 * np.sign(table[0]) + 2 * table[2]
    cuts = np.array(find_cuts(table, np.zeros(3, bool), signal, rng)).T
    expected = naive.tree_cuts(table, signal.T, np.arange(150), knots.DEPTH, knots.MIN_LEAF)
    np.testing.assert_allclose(cuts[cuts[:, 3].argsort()], sorted(expected, key=lambda c: c[3]))


def test_noise_and_identifiers_earn_almost_no_cuts():
    rng = np.random.default_rng(0)
    table = np.array([rng.normal(size=2000), rng.integers(700, size=2000)])
    cuts = find_cuts(table, np.array([False, True]), sketch(rng.normal(size=(1, 2000)), rng), rng)
    assert cuts.gains.sum() < 20


def test_a_common_value_takes_one_knot():
    rng = np.random.default_rng(0)
    x = rng.random(5000) * (rng.random(5000) > 0.92)
    assert len(axis_for(x, rng.normal(size=5000)).knots) >= 24


@pytest.mark.parametrize("typo", [1e3, -1e12, 1.7e308])
def test_a_mistyped_cell_does_not_stretch_the_axis(typo):
    y = np.random.default_rng(0).random(1000)
    axis = axis_for(np.append(y[:-1], typo), y)
    assert np.abs(axis.knots).max() < 1.6 and np.abs(axis.line).max() < 5


def test_a_tail_that_the_target_follows_stays_straight_for_half_a_range():
    x = np.random.default_rng(0).lognormal(size=1000)
    axis = axis_for(x, x)
    np.testing.assert_allclose(
        axis.knots[[0, -1]], [x.min(), x.max()] + np.ptp(x) * np.r_[-0.5, 0.5], rtol=0.01
    )
    assert np.corrcoef(axis.knots, axis.line)[0, 1] == pytest.approx(1)
