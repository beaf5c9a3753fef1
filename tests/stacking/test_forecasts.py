"""Rows that are later than the training rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression

from evoens import GEMSClassifier, GEMSRegressor, MLPClassifier, MLPRegressor, load
from evoens.data.period import training_period
from evoens.data.reading import Declared, read_sample
from evoens.model.forecast import DampedForecast
from evoens.model.results import Backtest
from evoens.options import RegressionOptions
from evoens.stacking.backtests import choose_origins
from evoens.stacking.learner import Learner
from evoens.stacking.task import FitArguments, Task
from tests.model.io.exporting import assert_exports_match
from tests.support import REGRESSORS, outputs, quick, target


def days(n_rows, seed=0):
    """The table, its time from 0 to 1, and a generator."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=n_rows)})
    return X.assign(x=rng.normal(size=n_rows)), np.linspace(0, 1, n_rows), rng


def walk(n_rows=300, seed=0):
    X, _, rng = days(n_rows, seed)
    return X, (rng.normal(size=n_rows).cumsum() + rng.normal(5 * X["x"]))


def covered(model, X, y):
    low, high = model.predict_interval(X)
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_intervals_cover_a_wandering_level_and_widen_with_the_horizon(kind):
    """One walk's coverage has a spread of 0.26, about a mean of 0.8."""
    shares, growths, ratios = [], [], []
    for seed in range(20):
        X, y = walk(330, seed)
        model = quick(kind).fit(X[:300], y[:300])
        shares.append(covered(model, X[300:], y[300:]))
        low, high = model.predict_interval(X[300:].assign(x=0.0))
        growths.append((high - low)[-1] / (high - low)[0])
        ratios.append(model.backtest_.loss / model.backtest_.shuffled_loss)
    assert np.mean(shares) > 0.62 and np.median(growths) > 1.4 and np.median(ratios) > 1.5


@pytest.mark.parametrize("kind", [MLPRegressor, GEMSRegressor])
def test_a_lasting_trend_and_a_season_go_on_with_sharp_intervals(kind):
    X, time, rng = days(1500)
    signal = 25 * time + 8 * np.sin(2 * np.pi * X["day"].dt.day_of_year / 365) + 3 * X["x"]
    model = kind(random_state=0).fit(X[:1200], rng.normal(signal[:1200]))
    low, high = model.predict_interval(X[1200:])
    assert abs(model.predict(X[1200:]) - signal[1200:]).mean() < 0.6 and np.mean(high - low) < 5
    far_low, far_high = model.predict_interval(X[:1].assign(day=pd.Timestamp("2040-01-01")))
    assert far_high - far_low > 50


def test_intervals_widen_for_a_trend_that_a_wave_hides_from_the_model():
    """One table's coverage has a spread of 0.14, about a mean of 0.78. Without the slope of the
    backtests' errors, the mean is 0.54."""
    shares = []
    for seed in range(20):
        X, time, rng = days(1500, seed)
        y = rng.normal(15 * time + X["x"] + 2 * np.sin(26 * time))
        X.loc[rng.choice(1000, 10, replace=False), "day"] = pd.Timestamp("2099-12-31")
        shares.append(covered(quick(GEMSRegressor).fit(X[:1000], y[:1000]), X[1000:], y[1000:]))
    assert np.mean(shares) > 0.66


def test_a_trend_that_has_turned_before_does_not_go_on():
    X, time, rng = days(340)
    y = rng.normal(np.interp(time, [0, 0.5, 0.75, 1], [0, 40, 10, 40]))
    later = X[-1:].assign(day=pd.Timestamp("2022-06-01"))
    damped, free = (
        GEMSRegressor(time=time, random_state=0).fit(X, y).predict(later) for time in (None, False)
    )
    assert abs(damped - 40) < 8 < abs(free - 40)


def test_a_season_that_a_column_explains_is_not_credited_to_time():
    X, time, rng = days(340)
    X = X.loc[X.index.repeat(6)].assign(x=lambda X: rng.normal(size=len(X)))
    warmth = np.sin(9 * time).repeat(6)
    X["warmth"], y = rng.normal(warmth, 0.2), rng.normal(10 * warmth + X["x"])
    errors = [
        GEMSRegressor(time=time, random_state=0).fit(X[:1600], y[:1600]).predict(X[1700:])
        - y[1700:]
        for time in (None, False)
    ]
    assert np.mean(errors[0] ** 2) < 0.7 * np.mean(errors[1] ** 2)


@pytest.mark.parametrize("kind", [MLPClassifier, GEMSClassifier])
def test_probabilities_are_less_sure_where_the_rule_drifts(kind):
    X, time, rng = days(1500)
    y = rng.random(1500) < 1 / (1 + np.exp(-4 * X["x"] * np.cos(9 * time)))
    sureness = [
        abs(kind(time=time, random_state=0).fit(X[:1100], y[:1100]).predict_proba(X[1200:]) - 0.5)
        for time in (None, False)
    ]
    assert sureness[0].mean() < 0.95 * sureness[1].mean()


def test_a_price_that_rose_with_time_is_read_as_it_is_given():
    rng, t = np.random.default_rng(0), np.arange(400)
    X = pd.DataFrame({"t": t, "price": rng.normal(100 + t / 4, 3)})
    y = rng.normal(2 * X["price"] - t / 2 + 15 * np.sin(t / 30))
    model = GEMSRegressor(time="t", random_state=0).fit(X, y)
    predicted = model.predict(pd.DataFrame({"t": [450, 600, 800], "price": 195.0}))
    assert y.min() < predicted.min() and predicted.max() < y.max()


def test_counts_that_began_late_keep_their_level():
    t = np.arange(300)
    X, y = np.c_[t, np.random.default_rng(0).normal(size=300)], 20 * (t > 240)
    model = MLPRegressor(loss="poisson", time=0, random_state=0)
    model.fit(X, np.random.default_rng(1).poisson(y))
    assert model.predict([[320, 0]]) == pytest.approx(20, abs=2.5)


def test_rows_inside_the_training_period_are_as_without_backtests(kind):
    X, signal = walk()
    models = [quick(kind, time=time).fit(X, target(kind, signal)) for time in (None, False)]
    assert models[0].backtest_ and models[1].backtest_ is None
    assert "later rows" in models[0].summary() and "later rows" not in models[1].summary()
    assert_allclose(*(outputs(model, X) for model in models), rtol=1e-9, atol=1e-12)
    if kind in REGRESSORS:
        assert_allclose(*(model.predict_interval(X) for model in models), rtol=1e-9)


def test_a_date_of_birth_does_no_harm():
    X, _, rng = days(900)
    X, y = X.sample(frac=1, random_state=0).reset_index(drop=True), rng.normal(size=900)
    X.loc[600:, "day"] += pd.Timedelta(days=200)
    X.loc[600:, "x"] *= 2
    y = y + 3 * X["x"]
    model = GEMSRegressor(random_state=0).fit(X[:600], y[:600])
    inside = X[600:][abs(X["x"][600:]) < 2]
    low, high = model.predict_interval(inside)
    assert np.mean(high - low) < 4.2 and np.std(model.predict(X[600:]) - y[600:]) < 1.25


def test_files_exports_and_explanations_agree_on_later_rows(kind, tmp_path):
    X, signal = walk(260)
    X["index"] = np.linspace(0, 1, 260) ** 2
    model, rows = quick(kind).fit(X[:200], target(kind, signal)[:200]), X[190::3].copy()
    rows.iloc[0, 0] = pd.NaT
    assert_exports_match(model, rows, tmp_path)
    model.save(tmp_path / "model")
    opened = load(tmp_path / "model")
    assert_array_equal(outputs(opened, rows), outputs(model, rows))
    assert opened.summary() == model.summary()
    why = model.explain(rows[-3:])
    assert_allclose(why.base_values + why.values.sum(axis=1), outputs(model, rows[-3:]), atol=1e-6)


def test_the_same_forecast_for_any_order_of_the_rows_and_any_threads():
    X, y = walk()
    order = np.random.default_rng(0).permutation(250)
    first = quick(GEMSRegressor).fit(X[:250], y[:250])
    second = quick(GEMSRegressor, n_jobs=2).fit(X.iloc[order], y[order])
    assert_array_equal(first.predict_interval(X[250:]), second.predict_interval(X[250:]))


def test_no_part_of_a_backtest_sees_a_later_row():
    seen = []

    @dataclass
    class Spy(Learner):
        def fit(self, data, fold, rng, deadline):
            seen.append(data.sample.table[0].max())
            return lambda table: np.zeros((1, table.shape[1]))

    X, y = np.arange(200.0)[:, None], np.arange(200) % 2
    penalties = {"member_penalty": 0.0, "size_penalty": 0.0}
    model = quick(GEMSRegressor, n_networks=1, estimators={"spy": Spy()}, time=0, **penalties)
    assert "spy" in model.fit(X, y).weights_ and seen[2:] == [99, 149]


@pytest.mark.parametrize("groups", [np.arange(300) % 30, np.arange(300) // 10])
def test_no_group_is_on_both_sides_of_an_origin(groups):
    X, y = walk()
    task = Task.of(FitArguments(X, y), read_sample(X, y, groups=groups), RegressionOptions())
    found, times = choose_origins(task, np.random.default_rng(0)), task.sample.table[0]
    assert len(found) == 2
    for past, (later, _) in found:
        assert times[past].max() < times[later].min() and not {*groups[past]} & {*groups[later]}


def test_an_external_estimator_is_backtested_on_the_users_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"year": rng.integers(2000, 2020, 300), "x": rng.normal(size=300)})
    y = 2.0 * X["year"] + X["x"]
    model = quick(GEMSRegressor, time="year", estimators={"line": LinearRegression()}).fit(X, y)
    assert model.backtest_.loss < 0.1
    assert_allclose(model.predict(X.assign(year=2025)), 4050 + X["x"], atol=0.5)


def test_which_column_orders_the_rows():
    X, y = walk(60)
    ages = pd.to_timedelta(np.random.default_rng(0).integers(7000, 20_000, 60), "D")
    X = X.assign(born=X["day"] - ages, row_id=range(60), shop=list("ab") * 30)
    X = X[["born", "day", "x", "row_id", "shop"]]
    for time, column in (None, 1), ("born", 0), (2, 2), ("row_id", 3), (False, None):
        schema = read_sample(X, y, declared=Declared(time=time)).schema
        assert schema.order == column and (column is None) == (schema.time_feature is None)
    for time, message in ("shop", "holds categories"), ("days", "time must"), (True, "time must"):
        with pytest.raises(ValueError, match=message):
            MLPRegressor(time=time).fit(X, y)


def test_neither_a_rare_date_nor_an_unrelated_one_orders_the_rows():
    X, time, rng = days(400)
    X["refunded"] = (X["day"] + pd.Timedelta(days=9)).where((time > 0.5) & (rng.random(400) < 0.2))
    X["expires"] = rng.permutation(X["day"] + pd.Timedelta(days=900))
    assert read_sample(X, rng.normal(5 * time)).schema.order == 0


@pytest.mark.parametrize("terms", [[365], [365, 730, 1825], range(15)])
@pytest.mark.parametrize("drift", [0, 5])
def test_a_date_that_follows_from_another_does_not_order_the_rows(terms, drift):
    X, time, rng = days(600)
    term = rng.choice(terms, 600)
    X["expires"] = X["day"] + pd.to_timedelta(term, "D")
    X.loc[::9, "expires"], X.loc[::99, "day"] = pd.Timestamp("2099-12-31"), pd.Timestamp(0)
    assert read_sample(X, rng.normal(drift * time + term / 300)).schema.order == 0


def test_a_later_survey_is_part_of_the_training_period():
    times = np.append(np.arange(100.0), [900, 901, 902]).repeat(5)
    assert training_period(np.append(times, [9999] * 200)) == (0, 902)
    assert training_period(np.array([2018, 2019, 2020, 2021, 9999.0]).repeat(9)) == (2018, 2021)
    assert training_period(np.array([1990, 2000, 2010, 2020.0]).repeat(9)) == (1990, 2020)


@pytest.mark.parametrize("n_rows", [1, 10, 100])
@pytest.mark.parametrize("stray", ["2023-01-06", "2200-12-31", "1970-01-01"])
def test_a_stray_date_is_no_end_of_the_training_period(stray, n_rows):
    X, y = walk()
    X.loc[range(5, 5 + 2 * n_rows, 2), "day"] = pd.Timestamp(stray)
    forecast = quick(MLPRegressor).fit(X, y).model_.forecast
    assert forecast.end == X["day"].iloc[-1].timestamp()


def test_a_warm_start_remembers_the_earlier_ranges_and_obeys_time():
    X, time, rng = days(400)
    y = rng.normal(30 * time + X["x"])
    model = MLPRegressor(warm_start=True, random_state=0).fit(X, y).fit(X[100:200], y[100:200])
    low, high = model.predict_interval(X[300:].assign(x=0.0))
    assert not model.model_.forecast.changes(read_sample(X, y).table) and (high - low).max() < 8
    assert model.set_params(time=False).fit(X, y).backtest_ is None


def test_a_backtests_picture_holds_no_single_row():
    X = np.append(np.arange(2019, 2023).repeat(100), 2023)[:, None]
    model = quick(MLPRegressor, time=0).fit(X, np.random.default_rng(0).normal(size=401))
    assert model.backtest_.times.max() < 2023


@pytest.mark.parametrize("times", [[1.0] * 40, [1, 2] * 20, [1] * 39 + [2], [np.nan] * 38 + [1, 2]])
def test_hardly_any_times(kind, times):
    X, y = np.array(times, float)[:, None], target(kind, np.arange(40) % 3)
    assert np.isfinite(outputs(quick(kind, time=0).fit(X, y), [[3.0], [np.nan]])).all()


def orders(n_rows, as_dates=True):
    """Two times a few days apart, the wait between them, and a generator."""
    rng = np.random.default_rng(0)
    day, wait = np.arange(n_rows), rng.integers(0, 15, n_rows)
    X = pd.DataFrame({"ordered": day + rng.random(n_rows)}).assign(sent=lambda X: X.ordered + wait)
    return X.apply(pd.to_datetime, unit="D") if as_dates else X, wait, rng


@pytest.mark.parametrize("as_dates", [True, False])
def test_the_wait_between_two_times_still_counts_once_the_level_holds(as_dates):
    X, wait, rng = orders(1350, as_dates)
    signal = wait / 2 + np.minimum(np.arange(1350), 450) / 60
    model = GEMSRegressor(time="sent", random_state=0).fit(X[:900], rng.normal(signal[:900], 0.3))
    assert np.mean((model.predict(X[900:]) - signal[900:]) ** 2) < 1


def test_a_second_date_keeps_its_distance_in_files_and_exports(tmp_path):
    X, wait, rng = orders(260)
    X["born"] = pd.to_datetime(rng.integers(-9000, 0, 260), unit="D")
    X.loc[rng.random(260) < 0.7, "ordered"] = pd.NaT
    X.loc[:1, "ordered"] = pd.Timestamp("2200-12-31")
    model = quick(MLPRegressor, time="sent").fit(X[:200], rng.normal(wait)[:200])
    rows = X[190::2].copy()
    rows.loc[rows["ordered"].last_valid_index(), "sent"] = pd.NaT
    schema = model.model_.schema
    table, firsts = schema.read(schema.frame(rows, "")), schema.sources.searchsorted(range(3))
    ordered, sent, born = (model.model_.forecast.damp(table) - table)[firsts]
    both = ~np.isnan(ordered + sent)
    assert sent[both].min() < 0 and not born.any()
    assert_allclose(ordered[both], sent[both], atol=1e-3)
    assert_exports_match(model, rows, tmp_path)
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(rows), model.predict(rows))


def test_a_second_time_does_not_turn_a_prediction_that_must_rise_with_the_first():
    X, wait, rng = orders(300, as_dates=False)
    model = quick(MLPRegressor, time="ordered", monotonic_cst={"ordered": 1})
    model.fit(X, rng.normal(wait + X["sent"].clip(upper=150) / 10))
    rows = pd.DataFrame({"ordered": np.arange(250.0, 600), "sent": 200.0})
    assert np.diff(model.predict(rows)).min() > -1e-9


def test_damping_leaves_every_bit_of_a_row_within_the_training_period():
    table = np.tile(np.arange(100.0), (9, 1))
    forecast = DampedForecast(0, 99.0, np.linspace(0.1, 0.9, 9)[:, None], 1.0, 0.7)
    assert_array_equal(forecast.damp(table), table)


@pytest.mark.parametrize("sizes", [[1, 1, 1], [1, 1, 1, 1], [20, 9, 1]])
def test_a_few_groups_have_backtests_with_any_seed(sizes):
    X, y = walk()
    groups = np.resize(np.arange(len(sizes)).repeat(sizes), 300)
    task = Task.of(FitArguments(X, y), read_sample(X, y, groups=groups), RegressionOptions())
    assert all(len(choose_origins(task, np.random.default_rng(seed))) == 2 for seed in range(30))


def test_the_summary_says_why_there_are_no_backtests():
    X, y = walk()
    model = quick(MLPRegressor, time="day")
    assert "the time never varies" in model.fit(X.assign(day=1.0), y).summary()
    assert "too few rows or groups" in model.fit(X, y, groups=np.arange(300) % 2).summary()
    assert "no backtests" not in model.fit(X, y).summary()
    assert "ran out of max_time" in model.set_params(max_time=1e-9).fit(X, y).summary()


def test_no_backtest_is_prepared_after_a_stop(monkeypatch):
    for name in "rescore_text", "run_trial":
        monkeypatch.setattr(f"evoens.stacking.finishing.{name}", None)
    model = quick(GEMSRegressor, callback=lambda progress: True).fit(*walk())
    assert model.backtest_ is None and model.result_.cut_short


class Choosy(LinearRegression):
    """It needs rows up to some time, to fit or else to predict."""

    def __init__(self, needed, to_fit):
        super().__init__()
        self.needed, self.to_fit = needed, to_fit

    def fit(self, X, y):
        self.content_ = X[:, 0].max() >= self.needed
        assert self.content_ or not self.to_fit
        return super().fit(X, y)

    def predict(self, X):
        assert self.content_
        return super().predict(X)


@pytest.mark.parametrize("to_fit", [True, False])
@pytest.mark.parametrize(("needed", "ends"), [(120, {149}), (160, set())])
def test_a_backtest_on_which_an_external_estimator_fails_is_left_out(needed, ends, to_fit):
    X = np.column_stack([np.arange(200.0), np.random.default_rng(0).normal(size=200)])
    model = quick(GEMSRegressor, time=0, n_networks=1, estimators={"own": Choosy(needed, to_fit)})
    assert "own" in model.fit(X, X.sum(axis=1)).weights_
    assert set(model.backtest_.origins if model.backtest_ else ()) == ends
    assert ("a member failed" in model.summary()) == (not ends)


def test_a_stalled_warm_start_backtests_only_the_fit_that_it_keeps(monkeypatch):
    monkeypatch.setattr("evoens.mlp.algorithm._stalled", lambda *fits: True)
    X, y = walk()
    model, steps = quick(MLPRegressor, warm_start=True).fit(X, y), []
    model.set_params(callback=steps.append).fit(X, y)
    assert sum((step.stage, step.step) == ("backtests", 1) for step in steps) == 1


def test_a_backtest_prints_as_its_two_losses():
    backtest = Backtest(1.23456, 0.5, *np.full((3, 24), 1.6e9))
    assert str(backtest) == "Backtest(loss=1.235, shuffled_loss=0.5)"
