import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from evoens import GEMSRegressor, MLPClassifier, MLPRegressor, SelfAGPRegressor, blend, plot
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
    assert len(plot.operator_probabilities(model).collections) == 8
    plt.close()


def test_curves_hold_the_history(kind, ax):
    model = quick(kind).fit(*numbers(kind))
    drawn = np.nansum([line.get_ydata() for line in plot.history(model, ax).lines], axis=0)
    assert_array_equal(drawn, model.history_["loss"])


def test_predicted_against_actual_and_a_picture_that_does_not_apply(ax):
    X, y = numbers(MLPRegressor)
    model = quick(MLPRegressor).fit(X, y)
    assert_array_equal(
        plot.predicted_vs_actual(model, X, y, ax).lines[0].get_xydata().T, [y, model.predict(X)]
    )
    with pytest.raises(ValueError, match="for SelfAGP"):
        plot.pareto_front(model, ax)
