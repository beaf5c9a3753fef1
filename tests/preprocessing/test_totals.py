import numpy as np
import pandas as pd
import pytest

from evoens.data.reading import read_sample
from evoens.preprocessing.totals import totals
from tests.preprocessing.test_gross_errors import discounted


def sheet(decimals=2):
    """Stores, with a subtotal for each region and each half, and a total. Sums have no `x`."""
    rng, rows, halves = np.random.default_rng(0), [], []
    for half in [9, 30, 4, 1, 12], [25, 2, 7, 40]:
        halves.append(0.0)
        for size in half:
            x, region = rng.normal(size=size), f"region of {size}"
            sales = rng.lognormal(7 + 0.5 * x, 0.5)
            rows += [*zip([region] * size, x, sales), (region, np.nan, sales.sum())]
            halves[-1] += sales.sum()
        rows.append((None, np.nan, halves[-1]))
    rows.append((None, np.nan, sum(halves)))
    return pd.DataFrame(rows, columns=["region", "x", "sales"]).round({"sales": decimals})


@pytest.mark.parametrize("decimals", [0, 2])
@pytest.mark.parametrize(
    "rows", [np.s_[:], np.s_[::-1], np.s_[:-3]], ids=["below", "above", "cut short"]
)
def test_subtotals_at_every_level_are_discounted(rows, decimals):
    table = sheet(decimals)[rows]
    found = discounted(table[["x"]], table["sales"])
    assert found == dict.fromkeys(np.flatnonzero(table["x"].isna()), 0.0)


def test_subtotals_within_a_category_are_found_in_any_order():
    table = sheet().query("region != 'region of 1'").dropna(subset="region")
    table = table.sample(frac=1, random_state=0)
    found = discounted(table[["region", "x"]], table["sales"])
    assert found == dict.fromkeys(np.flatnonzero(table["x"].isna()), 0.0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.geometric(0.4, n),
        lambda rng, n: rng.integers(-3, 4, n),
        lambda rng, n: np.ceil(rng.pareto(1.2, n)),
        lambda rng, n: np.resize([1, 1, 1, 3], n),
        lambda rng, n: 2.0 ** np.arange(n),
    ],
    ids=["counts", "both signs", "heavy tail", "periodic", "doubling"],
)
def test_sums_by_coincidence_are_no_subtotals(draw):
    rng = np.random.default_rng(0)
    for n_rows in [12, 40, 300] * 20:
        y = draw(rng, n_rows) * 1.0
        sample = read_sample(rng.integers(n_rows // 6, size=(n_rows, 1)), y, categorical=[0])
        assert len(totals(sample, y[None])) <= 1


def test_blank_subtotal_rows_are_discounted_after_a_random_split():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(248, 2))
    y = 300 + 40 * X[:, 0] + rng.normal(0, 10, 248)
    X[30::31], y[30::31] = np.nan, y.reshape(8, 31)[:, :30].sum(axis=1)
    train = rng.permutation(248)[:190]
    assert discounted(X[train], y[train]) == dict.fromkeys(np.flatnonzero(train % 31 == 30), 0.0)


@pytest.mark.parametrize("amounts", [[6, 12, 18, 36], [5, 10, 15, 20, 50], [1, 1, 1, 3]])
@pytest.mark.parametrize("categorical", [None, [0]])
def test_a_price_list_whose_amounts_happen_to_add_up_has_no_subtotals(amounts, categorical):
    rates = np.random.default_rng(0).uniform(10, 60, 60)
    X = np.column_stack([np.arange(60).repeat(len(amounts)), np.tile(amounts, 60)])
    y = np.outer(rates, amounts).ravel().round(2)
    assert not len(totals(read_sample(X, y, categorical=categorical), y[None]))
