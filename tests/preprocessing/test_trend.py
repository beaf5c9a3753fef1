import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from evoens import MLPRegressor
from evoens.data.reading import read_sample
from evoens.preprocessing.trend import fit_trend

PEAKS = {
    "none": lambda days: 0,
    "wave": lambda days: 15 * np.sin((days - days[0]).days / 58.13),
    "December": lambda days: 40 * (days.month == 12),
    "Christmas": lambda days: 60 * ((days.month == 12) & (days.day > 14)),
    "fourth quarter": lambda days: 30 * (days.month > 9),
}


def yearly_rise(years, step, rise, peak):
    """By the trend, beyond the last December."""
    days = pd.date_range(f"{2024 - years}-01-01", "2023-12-31", freq=step)
    noise = np.random.default_rng(0).normal(0, 3, len(days))
    y = rise * (days - days[0]).days / 365 + PEAKS[peak](days) + noise
    sample = read_sample(pd.DataFrame({"day": days}), y)
    if (trend := fit_trend(sample)) is None or trend.columns[0] != 0:
        return 0.0
    slope = (trend.vectors[4, 0] - trend.vectors[3, 0]) / (trend.knots[4] - trend.knots[3])
    return slope * sample.target.scale[0] * 365 * 86_400


@pytest.mark.parametrize("peak", PEAKS)
@pytest.mark.parametrize(("years", "step"), [(2, "D"), (2, "W"), (3, "D"), (5, "MS")])
def test_a_peak_at_the_end_of_each_year_neither_tilts_nor_hides_the_trend(years, step, peak):
    assert yearly_rise(years, step, 0, peak) == 0
    assert yearly_rise(years, step, 10, peak) == pytest.approx(10, abs=1.5)


@pytest.mark.parametrize("peak", PEAKS)
def test_a_single_year_has_a_trend_only_if_it_is_straight_but_for_a_wave(peak):
    assert yearly_rise(1, "D", 0, peak) == 0
    rise = 10 * (peak in ("none", "wave"))
    assert yearly_rise(1, "D", 10, peak) == pytest.approx(rise, abs=2.5)


def test_noise_that_grows_with_y_does_not_hide_a_straight_line():
    gaps = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.lognormal(0, 1.5, (3400, 6))
        y = X[:, :4] @ [1, 2, 3, 4] * rng.lognormal(0, 0.3, len(X))
        ours, ridge = (
            model.fit(X[:400], y[:400]).score(X[400:], y[400:])
            for model in (MLPRegressor(random_state=0), Ridge())
        )
        gaps.append(ours - ridge)
    assert min(gaps) > -0.02
