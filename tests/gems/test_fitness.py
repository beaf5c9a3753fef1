import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn import metrics

from evoens import GEMSClassifier, blend, gp
from evoens.gems.blending import greedy_weights
from evoens.gems.language import Language
from evoens.gems.metrics import make_metric
from evoens.gems.search import Fitness
from evoens.model.mix import Mix, vote
from tests import naive

NAMES = [f"ann{i}" for i in range(6)]
FIGURE_3 = "(avg(avg(ann2)(ann3))(avg(ann37)(ann8)))"
FIGURE_4 = (
    "(avg(avg(avg(*(0.898)(avg(ann7)(ann18)))(*(0.874)(avg(ann15)(ann14))))(avg(*(0.227)(avg(ann15)"
    "(ann18)))(*(0.717)(avg(ann15)(ann4)))))(*(0.574)(avg(avg(ann6)(ann1))(*(0.186)(ann13)))))"
)
seeds = st.integers(0, 10_000)


def pool(seed, n_classes=3, n_rows=37, hard=False):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(n_rows) % n_classes
    members = rng.dirichlet(np.ones(n_classes), (len(NAMES), n_rows)).transpose(0, 2, 1)
    if hard:
        members = (members == members.max(axis=1, keepdims=True)) * 1.0
    return (
        np.ascontiguousarray(members),
        np.eye(n_classes)[:, labels],
        rng.uniform(0.5, 3, n_rows),
        labels,
    )


def usable_trees(language, seed):
    trees = gp.ramped_half_and_half(language.grammar, 16, np.random.default_rng(seed), 4)
    return trees.take([all(node.value != 0 for node in tree.postfix()) for tree in trees])


@pytest.mark.parametrize("figure", [FIGURE_3, FIGURE_4])
def test_the_papers_figures_parse_and_print_back(figure):
    mix = Language([f"ann{i}" for i in range(50)]).parse(figure.replace(")(", ")\n ("))
    assert mix.expression == figure and mix.weights.sum() == pytest.approx(1)


def test_a_factor_takes_no_factor_and_stays_in_range():
    for text, cause in (
        ("(*(0.5)(*(0.5)(ann1)))", "cannot be child 2"),
        ("(*(1.5)(ann1))", "must be in"),
    ):
        with pytest.raises(ValueError, match=cause):
            Language(NAMES).parse(text)


@given(seeds, st.integers(2, 4))
def test_every_metric_matches_recursion_and_scikit_learn(seed, n_classes):
    members, targets, weights, labels = pool(seed, n_classes)
    language = Language(NAMES)
    trees = usable_trees(language, seed).take(slice(0, 6))
    outputs = [naive.gems_output(tree, dict(zip(NAMES, members))).T for tree in trees]
    oracles = {
        "squared_error": lambda p: (
            n_classes * metrics.mean_squared_error(targets.T, p, sample_weight=weights)
        ),
        "absolute_error": lambda p: (
            n_classes * metrics.mean_absolute_error(targets.T, p, sample_weight=weights)
        ),
        "accuracy": lambda p: (
            1 - metrics.accuracy_score(labels, p.argmax(axis=1), sample_weight=weights)
        ),
        "log_loss": lambda p: metrics.log_loss(labels, p, sample_weight=weights),
        "roc_auc": lambda p: 1 - metrics.roc_auc_score(targets.T, p, sample_weight=weights),
    }
    for name, oracle in oracles.items():
        losses = make_metric(name, members, targets, weights).of_weights(language.weights(trees))
        assert_allclose(losses, [oracle(p) for p in outputs], atol=1e-9)


@given(seeds, st.integers(2, 4))
def test_exact_ties_count_as_predict_decides_them(seed, n_classes):
    members, targets, weights, labels = pool(seed, n_classes, hard=True)
    language = Language(NAMES)
    mixes = np.repeat(language.weights(usable_trees(language, seed)), 2, axis=0)
    expected = [
        np.average(Mix(w)(members).argmax(axis=0) != labels, weights=weights) for w in mixes
    ]
    assert_allclose(make_metric("accuracy", members, targets, weights).of_weights(mixes), expected)


@given(seeds, st.integers(2, 4))
def test_tied_scores_count_half_in_the_area_under_the_curve(seed, n_classes):
    members, targets, weights, _ = pool(seed, n_classes, hard=True)
    mixes = np.random.default_rng(seed).multinomial(4, np.ones(6) / 6, 5) / 4
    expected = [
        1 - metrics.roc_auc_score(targets.T, Mix(w)(members).T, sample_weight=weights)
        for w in mixes
    ]
    assert_allclose(make_metric("roc_auc", members, targets, weights).of_weights(mixes), expected)


@given(seeds)
def test_non_linear_nodes_match_recursion_also_after_pruning(seed):
    members, nodes = pool(seed)[0], {"vote": vote, "top": np.maximum}
    language = Language(NAMES, nodes)
    for tree in usable_trees(language, seed):
        used, mix = language.mix(tree).pruned()
        expected = naive.gems_output(tree, dict(zip(NAMES, members)), nodes)
        assert_allclose(mix(members[used]), expected, atol=1e-12)


def test_the_papers_fitness_is_weighted_hits_less_a_hundredth_per_node():
    members, targets, _, labels = pool(0)
    weights, language = np.where(np.arange(37) < 20, 1.0, 3.0), Language(NAMES)
    search = GEMSClassifier.paper()
    trees = usable_trees(language, 0)
    hits = [
        (naive.gems_output(t, dict(zip(NAMES, members))).argmax(axis=0) == labels) @ weights
        for t in trees
    ]
    fitness = Fitness(language, make_metric("accuracy", members, targets, weights), search)(trees)
    assert_allclose(fitness + weights.sum(), hits - trees.sizes / 100)


def test_the_search_comes_close_to_the_best_weights_on_the_simplex():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(12, 2000)) * rng.uniform(0.5, 3, (12, 1)) + rng.normal(size=2000)
    gram = errors @ errors.T / 2000
    best = minimize(
        lambda w: w @ gram @ w,
        np.full(12, 1 / 12),
        bounds=[(0, 1)] * 12,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    ).fun
    y = rng.normal(size=2000)
    assert best <= blend(y + errors, y, member_penalty=0, random_state=0).loss < 1.005 * best


def test_the_search_ends_when_its_gains_are_negligible():
    rng = np.random.default_rng(0)
    y = rng.normal(size=20_000)
    members = list(y + rng.normal(0, np.linspace(1, 2, 8)[:, None], (8, 20_000)))
    patient, endless = (blend(members, y, patience=n, random_state=0) for n in (40, None))
    assert 40 < len(patient.history["loss"]) < 120 and len(endless.history["loss"]) == 200
    assert patient.loss == pytest.approx(endless.loss, rel=1e-3)


def test_greedy_selection_finds_errors_that_cancel():
    y, error = np.random.default_rng(0).normal(size=(2, 1, 50))
    metric = make_metric(
        "squared_error", np.array([y + error, y + 9, y - 3 * error]), y, np.ones(50)
    )
    assert_allclose(greedy_weights(metric), [0.75, 0, 0.25])
