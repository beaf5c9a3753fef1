"""Nothing is learned across a split, and nothing of one group is stored."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

from evoens import GEMSRegressor, MLPRegressor
from tests.stacking.text.corpus import FILLERS, rmse
from tests.support import quick

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def grouped(columns, n_groups, size, rng):
    """Each group has a level of y that no column explains, but that the `columns` can identify."""
    group = np.arange(n_groups).repeat(size)
    X = pd.DataFrame({"x": rng.normal(size=len(group))})
    for k in range(20 if columns == "numbers" else 3):
        own = rng.integers(1000 if columns == "numbers" else 7, size=n_groups)[group]
        if columns == "words":
            others = rng.choice(FILLERS, len(group))
            own = [f"{FILLERS[g % 200]} {FILLERS[j]} {w}" for g, j, w in zip(group, own, others)]
        X[f"c{k}"] = [f"level{j}" for j in own] if columns == "levels" else own
    # Evenly spread levels give every few groups the same variance.
    levels = np.concatenate([rng.permutation(15) for _ in range(n_groups // 15)]) / 2
    return X, rng.normal(X["x"] + levels[group], 0.3), group


@pytest.mark.parametrize("columns", ["numbers", "codes", "levels", "words"])
def test_the_reported_loss_and_the_intervals_hold_on_new_groups(columns):
    ratios, covered = [], []
    for seed in range(3):
        X, y, group = grouped(columns, 330, 12, np.random.default_rng(seed))
        old = group < 30
        model = GEMSRegressor(random_state=seed).fit(X[old], y[old], groups=group[old])
        ratios.append(rmse(model.predict(X[~old]), y[~old]) / model.losses_["ensemble"])
        low, high = model.predict_interval(X[~old])
        covered.append(np.mean((low <= y[~old]) & (y[~old] <= high)))
    assert np.mean(ratios) < 1.3 and np.mean(covered) > 0.75


@pytest.mark.parametrize("cv", ["auto", TimeSeriesSplit(3)], ids=["backtests", "folds in time"])
def test_the_reported_loss_holds_on_later_rows(cv):
    ratios = []
    for seed in range(3):
        X, y, batch = grouped("numbers", 45, 15, np.random.default_rng(seed))
        X = X.assign(day=pd.Timestamp(0) + pd.to_timedelta(batch, "D"), batch=batch.astype(str))
        X["batch"] += "th"
        model = GEMSRegressor(cv=cv, random_state=seed).fit(X[:450], y[:450])
        reported = model.backtest_.loss if cv == "auto" else model.losses_["ensemble"]
        ratios.append(rmse(model.predict(X[450:]), y[450:]) / reported)
    assert np.mean(ratios) < 1.5


@pytest.mark.parametrize(
    ("kind", "warm_start"), [(GEMSRegressor, False), (MLPRegressor, False), (MLPRegressor, True)]
)
def test_no_name_word_or_number_of_one_group_is_stored(kind, warm_start, tmp_path):
    rng = np.random.default_rng(0)
    person, sign = np.arange(100).repeat(7), rng.integers(3, size=700)
    names, numbers = (
        np.array([f"{name}xyz" for name in FILLERS[:100]]),
        rng.permutation(10**6)[:100],
    )
    notes = [f"{names[p]} has {['cough', 'pain', 'fever'][s]} again" for p, s in zip(person, sign)]
    # A third of the cells hold a level that many share.
    doctor = np.where(person % 3, names[person], "locum")
    X = pd.DataFrame({"name": names[person], "doctor": doctor, "note": notes})
    X = X.assign(personnummer=10**8 + 7 * numbers[person], x=rng.normal(size=700))
    y = 2 * sign + X["x"] + rng.normal(size=100)[person]
    model = quick(kind).fit(X, y, groups=person)
    if warm_start:
        model.set_params(warm_start=True).fit(X, y, groups=person)
    model.save(tmp_path / "model.npz")
    saved = (tmp_path / "model.npz").read_bytes()
    assert model.score(X, y) > 0.6 and b"locum" in saved and b" cough " in saved
    assert not any(name.encode() in saved for name in names)
    # The extremes and a few quantiles of a number are stored.
    assert np.isin(X["personnummer"][::7], np.load(tmp_path / "model.npz")["float64"]).sum() < 12
