import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from evoens import MLPRegressor
from evoens.data.reading import read_sample
from evoens.model.encoders import Embedding
from evoens.stacking.transforms.trend import beyond_rows, fit_trend, handovers

PEAKS = {
    "none": lambda days: 0,
    "wave": lambda days: 15 * np.sin((days - days[0]).days / 58.13),
    "December": lambda days: 40 * (days.month == 12),
    "Christmas": lambda days: 60 * ((days.month == 12) & (days.day > 14)),
    "fourth quarter": lambda days: 30 * (days.month > 9),
}


def yearly_rise(years, step, rise, peak, seed):
    """By the trend, beyond the last December."""
    days = pd.date_range(f"{2024 - years}-01-01", "2023-12-31", freq=step)
    noise = np.random.default_rng(seed).normal(0, 3, len(days))
    y = rise * (days - days[0]).days / 365 + PEAKS[peak](days) + noise
    sample = read_sample(pd.DataFrame({"day": days}), y)
    if (trend := fit_trend(sample)) is None or trend.columns[0] != 0:
        return 0.0
    slope = (trend.vectors[4, 0] - trend.vectors[3, 0]) / (trend.knots[4] - trend.knots[3])
    return slope * sample.target.scale[0] * 365 * 86_400


def usual_rise(*case):
    """The median of five tables. In one of a hundred, the last rows' noise looks like a bend."""
    return np.median([yearly_rise(*case, seed) for seed in range(5)])


@pytest.mark.parametrize("peak", PEAKS)
@pytest.mark.parametrize(("years", "step"), [(2, "D"), (2, "W"), (3, "D"), (5, "MS")])
def test_a_peak_at_the_end_of_each_year_is_no_trend_and_a_wave_hides_none(years, step, peak):
    assert usual_rise(years, step, 0, peak) == 0
    if peak in ("none", "wave"):
        assert usual_rise(years, step, 10, peak) == pytest.approx(10, abs=1.5)


@pytest.mark.parametrize("peak", PEAKS)
def test_a_single_year_has_a_trend_only_if_it_is_straight(peak):
    assert usual_rise(1, "D", 0, peak) == 0
    rise = 10 * (peak == "none")
    assert usual_rise(1, "D", 10, peak) == pytest.approx(rise, abs=2.5)


def trend_along(curve, noise=1.0, seed=0, **options):
    """The trend of a curve over x from 0 to 1, as a function in the units of y."""
    x = np.linspace(0, 1, 500)
    sample = read_sample(x[:, None], np.random.default_rng(seed).normal(curve(x), noise))
    trend = fit_trend(sample, **options)
    if trend is None:
        return np.zeros_like
    return lambda at: trend.summed(np.array([at], float))[0] * sample.target.scale[0]


def test_a_line_goes_on_for_three_ranges_and_then_stays_level():
    values = trend_along(lambda x: 20 * x, 0.1)([-50, -3, 0, 1, 4, 50])
    assert_allclose(np.diff(values), [0, 60, 20, 60, 0], atol=0.5)


def test_a_line_that_starts_late_goes_on_only_at_that_edge():
    values = trend_along(lambda x: 30 * np.maximum(x - 0.3, 0), 0.1)([-5, 0, 1, 2, 5])
    assert_allclose(np.diff(values), [0, 0, 0.95 * 30, 0], atol=1)


@pytest.mark.parametrize(
    "curve",
    [np.zeros_like, lambda x: 30 * np.minimum(x, 0.8), lambda x: 3 * np.sin(9 * x), np.round],
    ids=["noise", "plateau", "wave", "step"],
)
def test_what_is_not_straight_at_its_edge_does_not_go_on(curve):
    rises = [np.ptp(trend_along(curve, 0.2, seed)([1.0, 5.0])) for seed in range(10)]
    assert np.count_nonzero(rises) <= 1


@pytest.mark.parametrize("stray", ["1970-01-01", "1900-01-01"])
def test_a_stray_date_does_not_hide_the_trend_at_the_other_edge(stray):
    def rise(seed):
        days = pd.Series(pd.date_range("2020-01-01", periods=1000))
        y = 0.1 * np.arange(1000) + np.random.default_rng(seed).normal(size=1000)
        future = pd.DataFrame({"day": days.iloc[-1] + pd.to_timedelta([0, 365], "D")})
        days[500] = pd.Timestamp(stray)
        return np.diff(MLPRegressor(random_state=0).fit(days.to_frame("day"), y).predict(future))[0]

    assert np.median([rise(seed) for seed in range(3)]) == pytest.approx(36.5, rel=0.25)


def test_a_line_of_a_version_2_file_is_kept_among_the_rows():
    knots = np.array([0, -9, -3, -0.05, 1.05, 4, 9])
    vectors = np.array([[0.3], [0], [-6], [-0.1], [2.1], [8], [0]])
    old = Embedding(np.array([0]), np.array([0, 7]), knots, vectors)
    assert_allclose(handovers(old)[0], [-0.05, 1.05])
    assert_allclose(beyond_rows(old).summed(np.array([[0, 1, np.nan, 4]])), [[0, 0, 0, 5.9]])
    x = np.linspace(0, 2, 100)
    trend = fit_trend(read_sample(x[:, None], x), within=False, earlier=old)
    assert_allclose(trend.summed(np.array([[0, 2, np.nan]])), [[0, 4, 0.3]], atol=1e-12)
