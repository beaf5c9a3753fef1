"""The search's evaluator and kernel, and a model's features, against slow and obvious versions."""

import operator
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from evoens import GEMSRegressor, gp
from evoens.data.reading import read_sample
from evoens.gems import feature_fitness as kernels
from evoens.gems.feature_fitness import FeatureEvaluator
from evoens.gems.feature_language import (
    TRUTHS,
    FeatureLanguage,
    Found,
    as_fraction,
    build_features,
    is_level,
)
from evoens.gems.features import _choose_columns
from evoens.symbolic.infix import Infix
from tests.support import cv_data, quick

ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "where": operator.mul}


def frame(n_rows, seed):
    rng = np.random.default_rng(seed)
    first = pd.to_datetime(rng.integers(300, size=n_rows), unit="D", origin="2020-01-01")
    X = pd.DataFrame(
        {
            "size": rng.lognormal(size=n_rows),
            "net gain": rng.normal(size=n_rows),
            "rooms": rng.integers(4, size=n_rows),
            "zip": rng.geometric(0.02, n_rows),
            "colour": rng.choice(["red", "it's blue", "green"], n_rows),
            "ordered": first,
            "sent": first + pd.to_timedelta(rng.integers(9, size=n_rows), unit="D"),
        }
    )
    return X.mask(rng.random(X.shape) < [0.1, 0, 0.1, 0, 0.1, 0.1, 0])


@pytest.fixture(scope="module")
def language():
    sample = read_sample(frame(400, 0), np.arange(400))
    return FeatureLanguage(sample, list(range(len(sample.table))))


def naive(language, tree, limits=True):
    """One value for each row: a number, None if it is missing, or for a level any key. Without
    `limits`, a division by zero is missing, as it is during the search."""
    name, table = tree.name, language.sample.table
    if not tree.children:
        cells = [None if np.isnan(cell) else cell for cell in table[language.leaves[name]]]
        counts = Counter(cells)
        return [cell if counts[cell] >= 3 else None for cell in cells] if is_level(name) else cells
    if name in ("below", "above", "is"):
        leaf, quantile = tree.children[::-1] if name == "above" else tree.children
        feature, cells = language.leaves[leaf.name], naive(language, leaf)
        if name == "is":
            level = language.levels[feature].values[language.code(feature, quantile.value) - 1]
            return [cell == level for cell in cells]
        compare, limit = (
            (operator.lt, operator.gt)[name == "above"],
            language.threshold(feature, quantile.value),
        )
        return [cell is not None and compare(cell, limit) for cell in cells]
    a, *rest = (naive(language, child, limits) for child in tree.children)
    if name == "missing":
        return [cell is None for cell in a]
    pairs = list(zip(a, *rest))
    if name in ("and", "or"):
        return list(map(all if name == "and" else any, pairs))
    if is_level(name):
        return pairs
    combine = {"/": lambda x, y: x / y if y else None, "days": lambda x, y: (x - y) / 86400}
    if name == "/" and limits:  # The limit lies one range beyond the finite ratios.
        ratios = [x / y for x, y in pairs if x is not None and y] or [0.0]
        ends = 2 * min(ratios) - max(ratios), 2 * max(ratios) - min(ratios)
        zero = np.copysign(1e-30, sum(np.sign(y or 0) for _, y in pairs))
        combine["/"] = lambda x, y: np.clip(x / (y or zero), *ends)
    return [None if None in pair else (ARITHMETIC | combine)[name](*pair) for pair in pairs]


def test_the_evaluator_and_the_built_features_against_a_loop(language):
    trees = gp.ramped_half_and_half(language.grammar, 250, np.random.default_rng(0), depth=3)
    table, used = language.sample.table, set()
    for tree, searched in zip(trees, FeatureEvaluator(language, np.arange(400))(trees)):
        expected, final = (
            naive(language, tree),
            build_features(language, [Found(tree, 0.0)])(table)[-1],
        )
        used |= {node.name.rstrip(" 0123456789") for node in tree.postfix()}
        if is_level(tree.name):
            counts, stored = Counter(expected), ~np.isnan(final)
            assert len({*zip(expected, searched)}) == len(counts) <= 1.02 * len({*searched}) + 1
            assert min(Counter(final[stored]).values()) >= 3
            if tree.name != "crossed again":  # There, the rare pairs count as one level.
                assert list(stored) == [key is not None and counts[key] >= 3 for key in expected]
                assert len({*zip(np.array(searched)[stored], final[stored])}) == len(
                    {*final[stored]}
                )
            continue
        assert_allclose(final, np.array(expected, float), rtol=1e-9, atol=1e-9)
        expected = np.array(naive(language, tree, limits=False), float)
        known = ~np.isnan(expected)
        assert_allclose(searched[known], expected[known], rtol=1e-9, atol=1e-9)
        assert tree.name not in TRUTHS or {*final} <= {0, 1}
    assert used == {name.rstrip(" 0123456789") for name in language.grammar.names}


def test_the_gains_against_a_loop():
    rng, unordered = np.random.default_rng(0), np.array([False, True, False])
    values = np.array([rng.normal(size=90), rng.integers(2**17, size=9).repeat(10), np.arange(90)])
    values[0, :9] = [np.nan, np.inf, -np.inf] * 3
    edges, g = (
        np.array([[-1, 0, 0, 2], [0] * 4, [20, 40, np.nan, np.nan]]),
        rng.normal(size=(2, 90)),
    )
    g, h = g + values[2] / 90, rng.uniform(0.5, 2, (2, 90))
    slots, gains = np.full(kernels.SLOTS, -1, np.int32), np.empty(3)
    row_bins, n_bins = np.empty((3, 90), np.int32), np.empty(3, np.int64)
    kernels.fill_bins(values, edges, unordered, slots, row_bins, n_bins)
    kernels.fill_gains(row_bins, n_bins, np.stack([g, g * g, h], 2), 3.0, np.empty((90, 3)), gains)
    for own, limits, level, gain in zip(values, edges, unordered, gains):
        bins = own if level else np.where(np.isfinite(own), (limits < own[:, None]).sum(1), -1)
        u = v = 0.0
        for rows in (bins == key for key in set(bins)):
            for gs, hs in zip(g[:, rows], h[:, rows]):
                u += (np.outer(gs, gs).sum() - gs @ gs) / (hs.sum() + 3)
                v += hs.sum() * (gs.sum() / (hs.sum() + 3)) ** 2
        assert gain == pytest.approx(u * min(abs(u) / v, 1))
    assert (slots == -1).all()


def test_features_read_as_people_write_them(language):
    def text(tree):
        return build_features(language, [Found(tree, 0.0)]).texts[0]

    def node(name, *children):
        return gp.Tree(name, tuple(gp.Tree(c) if isinstance(c, str) else c for c in children))

    size, gain, half = "number 0", "number 1", gp.Tree("quantile", (), 0.5)
    assert text(node("/", size, node("*", gain, size))) == "size / (`net gain` * size)"
    assert text(node("-", node("-", size, gain), node("+", size, size))) == (
        "size - `net gain` - (size + size)"
    )
    chain = node("/", size, node("/", gain, node("/", size, gain)))
    assert text(as_fraction(chain)) == "size * size / (`net gain` * `net gain`)"
    assert text(node("days", "date 7", "date 5")) == "days(sent - ordered)"
    assert text(node("crossed", "level 6", "level 2")) == "weekday(ordered) & rooms"
    either = node("or", node("is", "level 4", half), node("missing", size))
    assert text(node("and", either, node("above", gp.Tree("quantile", (), 0.0), "number 2"))) == (
        '(colour == "it\'s blue" or size is missing) and rooms > 0.5'
    )


@pytest.mark.parametrize("name", ["a + b", "and", "x`y", "two\nlines", ""])
def test_a_name_that_could_be_misread_stands_in_backticks(name):
    text = Infix.name(name).text
    assert (
        text[0] == text[-1] == "`"
        and text.isprintable()
        and "`" not in text[1:-1].replace("``", "")
    )


def test_copies_of_a_row_do_not_make_its_value_common():
    X = pd.DataFrame({"code": [7] * 5 + [1, 2] * 30, "x": [0.5] * 5 + list(np.arange(60) / 7)})
    sample = read_sample(X, X["x"])
    assert FeatureLanguage(sample, [0, 1]).levels[0].values.tolist() == [1, 2]


def test_a_rule_holds_just_below_a_cell_as_it_does_on_it(language):
    """That is where a slope at a column's highest value is taken."""
    table = language.sample.table
    for quantile in 0.0, 0.5, 1.0:
        leaves = gp.Tree("number 2"), gp.Tree("quantile", (), quantile)
        for tree in gp.Tree("below", leaves), gp.Tree("above", leaves[::-1]):
            rule = build_features(language, [Found(tree, 0.0)])
            assert (rule(np.nextafter(table, -np.inf))[-1] == rule(table)[-1]).all()


def test_a_column_of_yes_or_blank_can_be_part_of_a_rule():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"promo": rng.choice(["yes", None], 100), "x": rng.normal(size=100)})
    data = cv_data(quick(GEMSRegressor), X, X["x"])
    language = FeatureLanguage(data.sample, _choose_columns(data, None))
    rule = gp.Tree("is", (gp.Tree("level 0"), gp.Tree("quantile", (), 0.5)))
    feature = build_features(language, [Found(rule, 0.0)])
    assert "is" in language.grammar.names and feature.texts == ("promo == 'yes'",)
    assert (feature(data.sample.table)[-1] == (data.sample.table[0] == 0)).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_ratio_has_no_jump_at_zero(sign):
    X = np.random.default_rng(0).uniform(1, 2, (50, 2)) * [1, sign]
    language = FeatureLanguage(read_sample(X, X[:, 0]), [0, 1])
    ratio = gp.Tree("/", (gp.Tree("number 0"), gp.Tree("number 1")))
    table = np.array([[1.5, 1.5, 1.5, 0], [1.5 * sign, 1e-6 * sign, 0, 0]])
    usual, near, at_zero, both = build_features(language, [Found(ratio, 0.0)])(table)[-1]
    assert usual == sign and near == at_zero and 2 < sign * at_zero < 4 and both == 0
