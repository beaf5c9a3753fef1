import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, mean_absolute_error, r2_score, roc_auc_score

from evoens import blend

QUICK = {"population_size": 60, "generations": 20, "random_state": 0}


def regression(n_rows=400):
    y, a, b, noise = np.random.default_rng(0).normal(size=(4, n_rows))
    return {"a": y + a, "b": y + b, "noise": y + 2 * (a + b) + noise}, y


def classification(n_classes, n_rows=300):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    scores = np.exp(
        np.array([2, 2, -1])[:, None, None] * np.eye(n_classes)[y]
        + 1.5 * rng.normal(size=(3, n_rows, n_classes))
    )
    return dict(zip(["a", "b", "noise"], scores / scores.sum(axis=2, keepdims=True))), y


def test_every_container_gives_the_same_blend():
    members, y = regression()
    expected = blend(members, y, **QUICK)
    assert expected.weights == pytest.approx({"a": 0.5, "b": 0.5, "noise": 0}, abs=0.05)
    stack = np.array(list(members.values()))
    for variant in (
        pd.DataFrame(members),
        pl.DataFrame(members),
        stack,
        stack.tolist(),
        stack.astype(str),
    ):
        assert_allclose(
            blend(variant, y.tolist(), **QUICK).predict(variant), expected.predict(members)
        )


def test_prediction_matches_names_and_needs_only_the_members_used():
    members, y = regression()
    mix = blend(members, y, **QUICK)
    expected = sum(weight * members[name] for name, weight in mix.weights.items())
    assert_allclose(mix.predict({"b": members["b"], "a": members["a"]}), expected)
    assert "noise" in mix.summary() and "unused" in mix.summary()
    for wrong, cause in [
        ({"a": members["a"]}, "'b'"),
        (members | {"c": y}, "'c'"),
        (members | {"b": y[:9]}, "'b' has shape"),
        (members | {"b": y * np.nan}, "'b' has no prediction"),
        (np.ones((400, 3)), "members first"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mix.predict(wrong)


@pytest.mark.parametrize(
    "metric", ["squared_error", "log_loss", "accuracy", "absolute_error", "roc_auc", log_loss]
)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_each_metric_on_probabilities(metric, n_classes):
    members, y = classification(n_classes)
    mix = blend(members, np.array(list("wxyz"))[y], metric=metric, **QUICK)
    assert mix.loss <= min(mix.losses.values()) and mix.weights["noise"] < 0.3
    assert_allclose(mix.predict(members).sum(axis=1), np.ones(300))


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_one_classs_probabilities_come_back_in_their_shape(shape):
    members, y = classification(2)
    members = {name: p[:, 1].reshape(shape) for name, p in members.items()}
    mix = blend(members, np.where(y, "yes", "no"), metric="roc_auc", **QUICK)
    assert mix.predict(members).shape == members["a"].shape
    assert 1 - mix.loss == pytest.approx(roc_auc_score(y, mix.predict(members)))


@pytest.mark.parametrize("metric", [r2_score, mean_absolute_error])
def test_a_function_may_be_a_score_or_a_loss(metric):
    assert blend(*regression(), metric=metric, **QUICK).weights == pytest.approx(
        {"a": 0.5, "b": 0.5, "noise": 0}, abs=0.1
    )


def test_class_columns_are_matched_by_name():
    members, y = classification(3)
    frames = {
        name: pd.DataFrame(p, columns=list("xyz"))[list("zxy")] for name, p in members.items()
    }
    mix = blend(frames, np.array(list("xyz"))[y], **QUICK)
    assert_allclose(mix.predict(frames), blend(members, y, **QUICK).predict(members))


def test_rows_without_predictions_or_weight_are_left_out():
    members, y = regression()
    expected = blend({name: values[100:] for name, values in members.items()}, y[100:], **QUICK)
    weights = np.arange(400) >= 50
    members["a"][50:100], members["b"][:50] = np.nan, 1e9
    mix = blend(members, y, sample_weight=weights, **QUICK)
    assert mix.expression == expected.expression and mix.n_rows == 300


def test_row_weights_choose_between_specialists():
    y, error = np.random.default_rng(0).normal(size=(2, 200))
    first = np.arange(200) < 100
    members = {"first": y + error * ~first, "second": y + error * first}
    assert blend(members, y, sample_weight=np.where(first, 9, 1), **QUICK).weights["first"] > 0.8


def test_the_comparison_is_on_rows_that_did_not_choose():
    rng = np.random.default_rng(0)
    mix = blend(rng.normal(size=(60, 40)), rng.normal(size=40), compare=True, **QUICK)
    assert list(mix.comparison) == [
        "evolved tree",
        "best member",
        "mean of all",
        "greedy selection",
    ]
    assert mix.comparison["evolved tree"][0] > 1.2 * mix.loss
    assert "greedy selection" in mix.summary()


def test_a_vote_and_a_users_node_are_found_where_they_help():
    rng, turn = np.random.default_rng(0), np.arange(300) % 3
    y = rng.integers(2, size=300)
    sure_when_wrong = [np.where(turn == k, 1 - y, 0.4 + 0.2 * y) for k in range(3)]
    voted = blend(sure_when_wrong, y, nodes=["vote"], **QUICK)
    assert "vote" in voted.expression and (voted.predict(sure_when_wrong).round() == y).all()

    def median(a, b, c):
        return np.median([a, b, c], axis=0)

    y = rng.normal(size=300)
    spiky = [y + 9 * (turn == k) for k in range(3)]
    assert_array_equal(blend(spiky, y, nodes=[median], **QUICK).predict(spiky), y)


def test_intervals_and_several_outputs():
    members, y = regression(4000)
    members = {name: np.column_stack([values, 100 * values]) for name, values in members.items()}
    Y = np.column_stack([y, 100 * y])
    mix = blend({name: values[:2000] for name, values in members.items()}, Y[:2000], **QUICK)
    low, high = mix.predict_interval(members)
    assert_allclose(((low < Y) & (high > Y))[2000:].mean(axis=0), 0.9, atol=0.03)


def test_names_of_any_kind_stay_names():
    members, y = regression()
    renamed = dict(zip(["avg", "1.5 (a)\n", 7], members.values()))
    assert_allclose(
        blend(renamed, y, **QUICK).predict(renamed), blend(members, y, **QUICK).predict(members)
    )


def test_bad_input_names_its_cause():
    (members, y), (classes, labels) = regression(), classification(3)
    shuffled = {"a": pd.Series(y), "b": pd.Series(y)[::-1]}
    for arguments, options, cause in [
        ((members | {"b": y[:9]}, y), {}, "'b' has shape"),
        ((members | {"b": y * np.nan}, y), {}, "'b' has the fewest"),
        ((members | {"b": y + np.inf}, y), {}, "'b' holds infinity"),
        ((np.ones((400, 3)), y), {}, "members come first"),
        (({}, y), {}, "no members"),
        ((members, y * np.nan), {}, "y holds NaN"),
        ((shuffled, y), {}, "another order"),
        ((classes | {"b": 2 * classes["b"]}, labels), {}, "'b' must hold probabilities"),
        ((classes, np.arange(300) % 5), {}, "5 classes"),
        ((members, y), {"metric": "mse"}, "metric must be"),
        ((members, y), {"generation": 3}, "generations"),
        ((members, y), {"nodes": ["vote"]}, "needs classes"),
        ((members, y), {"nodes": {"total": lambda a, b: (a + b).sum()}}, "'total' must return"),
    ]:
        with pytest.raises(ValueError, match=cause):
            blend(*arguments, **options)


def test_column_names_are_followed_whatever_they_are():
    members, y = classification(2)
    expected = blend(members, y, **QUICK).predict(members)
    named = {name: pd.DataFrame(p, columns=["p_no", "p_yes"]) for name, p in members.items()}
    swapped = {name: frame.iloc[:, ::-1] for name, frame in named.items()}
    assert_allclose(blend(named | {"b": swapped["b"]}, y, **QUICK).predict(swapped), expected)
    numbered = {name: pd.DataFrame(p)[[1, 0]] for name, p in members.items()}
    for labels in y * 1.0, y > 0:
        assert_allclose(blend(numbered, labels, **QUICK).predict(numbered), expected)


def test_what_could_be_misread_is_refused():
    members, y = classification(3)
    nearly_empty = np.where(np.arange(300)[:, None] < 3, members["b"], np.nan)
    for arguments, cause in [
        ((members, 1 + y % 2), "2 classes"),
        ((members | {"b": nearly_empty}, y), "Only 3 rows.*'b'"),
        (({name: p.argmax(axis=1) for name, p in members.items()}, y), "class labels"),
    ]:
        with pytest.raises(ValueError, match=cause):
            blend(*arguments)


@pytest.mark.parametrize("wild", [30, -1e9, 1e100])
def test_a_member_with_a_wild_prediction_does_not_spoil_the_others(wild):
    members, y = regression(400)
    members["a"][7] = wild
    mix = blend(members, y, **QUICK)
    assert not mix.discounted_ and mix.loss <= 1.001 * min(mix.losses.values())


def test_a_member_that_is_right_about_rare_large_values_is_believed():
    rng = np.random.default_rng(0)
    mean = rng.uniform(1, 9, 2000) + 700 * (np.arange(2000) % 40 == 0)
    members = {"sharp": mean, "blunt": np.full(2000, mean.mean())}
    mix = blend(members, mean * rng.gamma(50, 1 / 50, 2000), **QUICK)
    assert_allclose(mix.predict(members)[::40], mean[::40], rtol=0.05)
