from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evoens import (
    GEMSRegressor,
    MLPClassifier,
    MLPRegressor,
    SelfAGPRegressor,
    SymbolicRegressor,
    blend,
    gp,
    plot,
)
from evoens.data.reading import read_sample
from evoens.estimators.predictor import Member
from tests.gp.test_engine import count_a, start
from tests.model.io.exporting import random_model
from tests.support import mixed, numbers, quick

BAD_MATH = r"$\frac{$"


@pytest.fixture
def ax():
    figure, axes = plt.subplots()
    yield axes
    figure.canvas.draw()
    plt.close(figure)


def texts(axes):
    return [text.get_text() for text in axes.texts]


def test_the_tree_shows_every_member(ax):
    model = quick(GEMSRegressor).fit(*mixed(GEMSRegressor))
    assert plot.tree(model, ax) is ax and set(model.weights_) <= set(" ".join(texts(ax)).split())


@pytest.mark.parametrize("times", [pd.date_range("2020-01-01", periods=200), range(1800, 2000)])
def test_the_backtest_shows_each_origin_beside_the_shuffled_loss(times, ax):
    X, y = pd.DataFrame({BAD_MATH: times}), np.random.default_rng(0).normal(size=200).cumsum()
    model = quick(MLPRegressor, time=BAD_MATH).fit(X, y)
    first, _, second, _, shuffled = plot.backtest(model, ax).lines
    assert_array_equal([*first.get_ydata(), *second.get_ydata()], model.backtest_.losses)
    assert shuffled.get_ydata()[0] == model.backtest_.shuffled_loss and ax.get_xlabel() == BAD_MATH
    with pytest.raises(ValueError, match="need a time column"):
        plot.backtest(quick(MLPRegressor, time=False).fit(X, y), ax)


def test_names_stay_text(ax):
    X, y = mixed(MLPClassifier)
    X, labels = X.rename(columns={"size": BAD_MATH}), np.where(y, BAD_MATH, "no")
    model = quick(MLPClassifier).fit(X, labels)
    assert texts(plot.network(model, ax)).count(BAD_MATH) == 2 and "colour = red" in texts(ax)
    assert texts(plot.tree(blend({BAD_MATH: y + 0.0, "b": 1.0 - y}, y), ax)).count(BAD_MATH) == 3
    assert plot.predicted_vs_actual(model, X, labels, ax).images[0].get_array().sum() == len(y)


def test_the_front_and_the_probabilities(ax):
    model = quick(SelfAGPRegressor, generations=3).fit(*numbers(SelfAGPRegressor))
    assert_array_equal(
        plot.pareto_front(model, ax).lines[0].get_ydata(), [m.loss for m in model.pareto_front_]
    )
    chances = plot.operator_probabilities(model)
    chances.figure.canvas.draw()
    assert len(chances.collections) == 8 and chances.get_position().width > 0.8
    plt.close()


def test_curves_hold_the_history(kind, ax):
    model = quick(kind).fit(*numbers(kind))
    *curves, ring = plot.history(model, ax).lines
    drawn = np.nansum([line.get_ydata() for line in curves], axis=0)
    assert_array_equal(drawn, model.history_["loss"])
    [(step, loss)] = ring.get_xydata()
    assert loss == drawn[int(step) - 1] and loss <= 1.05 * drawn.min()


def test_predicted_against_actual_and_a_picture_that_does_not_apply(ax):
    X, y = numbers(MLPRegressor)
    model = quick(MLPRegressor).fit(X, y)
    assert_array_equal(
        plot.predicted_vs_actual(model, X, y, ax).lines[0].get_xydata().T, [y, model.predict(X)]
    )
    with pytest.raises(ValueError, match="for SelfAGP"):
        plot.pareto_front(model, ax)


@pytest.mark.parametrize("model", [quick(GEMSRegressor), SymbolicRegressor(effort=0.01)])
def test_other_searches_have_no_operator_probabilities(model, ax):
    model.fit(*numbers(MLPRegressor))
    with pytest.raises(ValueError, match="for SelfAGP"):
        plot.operator_probabilities(model, ax)


def labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_the_ring_is_on_the_step_that_was_kept(ax):
    X, y = numbers(MLPRegressor)
    y = y + np.random.default_rng(1).normal(size=len(y))
    model = MLPRegressor(8, regularization=0.0, validation_fraction=0.3, random_state=0).fit(X, y)
    curve, ring = model.history_["validation_loss"], plot.history(model, ax).lines[-1]
    assert (
        ring.get_xydata().tolist()
        == [[curve.argmin() + 1, curve.min()]]
        != [[len(curve), curve[-1]]]
    )


def test_losses_that_span_decades_get_a_log_axis(ax):
    X = np.random.default_rng(0).normal(size=(80, 2))
    model = quick(SelfAGPRegressor, generations=2).fit(X, np.tanh(2 * X[:, 0]) + np.tanh(X[:, 1]))
    assert plot.pareto_front(model, ax).get_yscale() == "log"


def test_each_output_has_a_panel(ax):
    X, y = numbers(MLPRegressor)
    Y = pd.DataFrame({BAD_MATH: y, "large": 1000 * X[:, 1]})
    model = MLPRegressor(()).fit(X, Y)
    for panel, name in zip(plot.predicted_vs_actual(model, X, Y, ax), Y, strict=True):
        assert panel.get_title().startswith(name)
        assert_array_equal(panel.lines[0].get_xdata(), Y[name])
    with pytest.raises(ValueError, match="2 panels"):
        plot.predicted_vs_actual(model, X, Y, [ax])


def test_pictures_of_an_evolution():
    evolution = start().run(lambda trees: np.c_[count_a(trees), -trees.sizes], 4)
    figure, (left, middle, right) = plt.subplots(1, 3)
    assert len(plot.tree(evolution, left).texts) == len(evolution.archive.best.postfix())
    best = [generation.best[0] for generation in evolution.history]
    assert_array_equal(plot.history(evolution, middle).lines[0].get_ydata(), best)
    front = plot.pareto_front(evolution, right).lines[0].get_xydata()
    assert_array_equal(front, evolution.archive.fitness[:, ::-1])
    product = gp.Tree("*", (gp.Tree("x"), gp.Tree("c", value=0.5)))
    assert texts(plot.tree(product, left))[-3:] == ["x", "0.5", "*"]
    plt.close(figure)


def test_a_wide_member_shows_columns_and_a_few_neurons(ax):
    X, y = mixed(MLPRegressor)
    both = random_model(read_sample(X, y), np.random.default_rng(0), hidden=(128, 128))
    shown = texts(plot.network(Member.of(both.result_, both.model_.members[0]), ax))
    assert shown == [*X, "y", "16 of 128", "16 of 128"]


def test_importances_and_one_rows_explanation(ax):
    X, y = mixed(MLPClassifier)
    X = X.rename(columns={"colour": BAD_MATH})
    model = MLPClassifier(()).fit(X, np.where(y, BAD_MATH, "no"))
    widths = [bar.get_width() for bar in plot.importances(model, ax, max_columns=3).patches]
    assert BAD_MATH in labels(ax.yaxis) and labels(ax.yaxis)[-1] == "(2 more)"
    assert widths[0] == model.feature_importances_.max() and sum(widths) == pytest.approx(1)
    ax.figure.canvas.draw()
    ax.clear()
    why = model.explain(X[:3])
    last = plot.explanation(why, 2, ax, output=BAD_MATH, max_columns=2).patches[-1]
    assert last.get_x() + last.get_width() == pytest.approx(model.predict_proba(X)[2, 0])
    with pytest.raises(ValueError, match="output must be one of"):
        plot.explanation(why, 2, ax, output="maybe")


def test_partial_dependence_is_the_mean_prediction(ax):
    X, y = mixed(MLPRegressor)
    X["day"] = pd.date_range("2020-01-01", periods=len(X))
    model = MLPRegressor(()).fit(X, y)
    for column in "age", "day", "colour":
        ax.clear()
        cells, means = plot.partial_dependence(model, X, column, ax).lines[0].get_data()
        cells, means = (labels(ax.yaxis), cells) if column == "colour" else (cells, means)
        assert_allclose(means[1], model.predict(X.assign(**{column: cells[1]})).mean())
    with pytest.raises(ValueError, match="column must be"):
        plot.partial_dependence(model, X, "absent", ax)


@pytest.mark.parametrize("kind", [MLPRegressor, MLPClassifier])
def test_a_calibrated_model_lies_on_the_diagonal_and_other_rows_do_not(kind, ax):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 1))
    y, shifted = (2 * X[:, 0] + rng.logistic(size=len(X)) + shift for shift in (0, 2))
    y, shifted = (y > 0, shifted > 0) if kind is MLPClassifier else (y, shifted)
    model = kind(()).fit(X, y)
    for truth, calibrated in (y, True), (shifted, False):
        ax.clear()
        promised, seen = plot.calibration(model, X, truth, ax).lines[0].get_data()
        assert (abs(promised - seen).max() < 0.1) == calibrated


def test_every_level_is_shown_or_the_picture_says_how_many_are_not(ax):
    for count, title in (34, ""), (70, "the 60 commonest of 70 levels"):
        X = pd.DataFrame({"shop": [f"s{k}" for k in range(count)] * 4})
        ax.clear()
        plot.partial_dependence(MLPRegressor(()).fit(X, X.index), X, "shop", ax)
        assert len(labels(ax.yaxis)) == min(count, 60) and ax.get_title() == title


def test_a_rare_second_class_is_explained_and_fills_every_point_of_a_calibration(ax):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 1))
    y = np.where(X[:, 0] + rng.logistic(size=1000) > 4, "yes", "no")
    model = MLPClassifier(()).fit(X, y)
    assert plot.explanation(model.explain(X[:1]), 0, ax).get_xlabel() == "probability of yes"
    ax.clear()
    assert len(plot.calibration(model, X, y, ax).lines[0].get_xdata()) == 10


def test_a_front_has_plain_ticks_and_whole_numbers_in_its_title(ax):
    front = [SimpleNamespace(size_=size, loss=loss) for size, loss in ((1, 15.0), (9, 3.4))]
    formula = " + ".join(["1.2345e-07 * high_temp"] * 20)
    plot.pareto_front(SimpleNamespace(pareto_front_=front, formula_=formula, size_=9), ax)
    ax.figure.canvas.draw()
    assert {"4", "6", "10"} <= {tick.get_text() for tick in ax.get_yticklabels(which="both")}
    assert set(ax.get_title().split()) == {*formula.split(), "…"}


def test_shares_edges_and_contributions_say_what_they_are(ax):
    X, y = mixed(MLPRegressor)
    model = MLPRegressor(()).fit(X, y)
    shown = texts(plot.explanation(model.explain(X[:1]), 0, ax))
    assert len({len(text.split(".")[1]) for text in shown}) == 1
    ax.clear()
    named = [text.get_text() for text in plot.network(model, ax).get_legend().get_texts()]
    assert named == ["positive weight", "negative weight"]
    assert "100% in all" in texts(plot.tree(blend({"a": y, "b": -y}, y), ax))
