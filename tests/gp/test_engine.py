import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from evoens import gp
from tests import naive
from tests.gp.strategies import seeds
from tests.gp.test_operators import SUMS


def start(seed=0, size=40, **options):
    population = gp.ramped_half_and_half(SUMS, size, np.random.default_rng(seed), 2)
    return gp.Evolution(population, random_state=seed, **options)


def count_a(trees):
    return [sum(node.name == "a" for node in tree.postfix()) for tree in trees]


def test_evolution_climbs_never_loses_its_best_and_repeats_itself():
    first, second = (start().run(count_a, 40) for _ in range(2))
    best = [generation.best[0] for generation in first.history]
    assert best == sorted(best) and best[0] <= 4 and best[-1] >= 28
    assert list(first.population) == list(second.population)


def test_patience_and_a_callback_end_a_run():
    assert len(start().run(lambda trees: np.zeros(len(trees)), 50, patience=3).history) == 4
    assert (
        len(start().run(count_a, 50, callback=lambda generation: generation.number == 1).history)
        == 2
    )


@pytest.mark.parametrize("breed_from_archive", [False, True])
def test_the_archive_is_the_front_of_all_that_was_seen(breed_from_archive):
    seen = []

    def evaluate(trees):
        seen.extend(zip(count_a(trees), -trees.sizes))
        return seen[-len(trees) :]

    archive = start(breed_from_archive=breed_from_archive).run(evaluate, 10).archive
    assert {tuple(row) for row in archive.fitness} == naive.non_dominated(seen)
    assert count_a(archive.trees) == archive.fitness[:, 0].tolist()


@given(arrays(float, st.tuples(st.integers(1, 20), st.integers(1, 4)), elements=st.integers(0, 3)))
def test_non_dominated_matches_brute_force(fitness):
    assert sorted(map(tuple, fitness[gp.non_dominated(fitness)])) == sorted(
        naive.non_dominated(fitness)
    )


@pytest.mark.parametrize("criteria", [1, 2, 3])
def test_vega_frequencies_match_theory(criteria):
    rng = np.random.default_rng(0)
    fitness = rng.uniform(0.1, 1, (6, criteria))
    rank = fitness.argsort(axis=0).argsort(axis=0) + 1
    theory = {
        gp.proportional: fitness / fitness.sum(axis=0),
        gp.Tournament(3): (rank**3 - (rank - 1) ** 3) / 6**3,
    }
    for select, chances in theory.items():
        chosen = gp.vega(select, fitness, 100_001, rng)
        assert_allclose(np.bincount(chosen) / 100_001, chances.mean(axis=1), atol=0.006)


@given(st.integers(2, 8), seeds)
def test_probabilities_move_one_slot_at_a_time_and_reset(n_recipes, seed):
    rng, shares = np.random.default_rng(seed), gp.SelfAdjusting(n_recipes)
    for _ in range(40):
        before = shares.probabilities
        shares.update(rng.choice(n_recipes, 12, p=before), rng.random((12, 2)))
        after = shares.probabilities
        assert after.min() >= 0 and after.sum() == pytest.approx(1)
        if before.max() == 1:
            assert_allclose(after, 1 / n_recipes)
        else:
            assert round(abs(after - before).sum() * n_recipes) in (0, 2)


def test_the_worst_recipe_gives_to_the_best_whatever_the_criterias_scales():
    shares = gp.SelfAdjusting(3)
    shares.update(np.arange(3), np.array([[3000, 0.1, 0.1], [1000, 0.2, 0.2], [2000, 0.3, 0.3]]))
    assert shares.slots.tolist() == [0, 1, 2]


def test_a_users_operator_joins_the_self_adjustment_by_being_listed():
    @gp.per_tree
    def all_a(tree, rng):
        return tree.fold(
            lambda node, children: gp.Tree("+", tuple(children)) if children else gp.Tree("a")
        )

    evolution = start(size=300, mutate=[gp.PointMutation(0.5), all_a], self_adjusting=True).run(
        count_a, 4
    )
    assert evolution.recipe_names[1].endswith("all_a")
    assert [g.probabilities[1] for g in evolution.history] == [0.5, 0.5, 1.0, 0.5]


def test_an_operator_that_breaks_a_limit_is_named():
    @gp.per_tree
    def doubling(tree, rng):
        return gp.Tree("+", (tree, tree))

    with pytest.raises(ValueError, match=r"doubling.*max_"):
        start(mutate=doubling).run(count_a, 20)


def test_nan_loses_and_a_wrong_shape_is_refused():
    evolution = start(size=3, select=gp.proportional)
    with pytest.raises(ValueError, match="shape"):
        evolution.tell([1, 2])
    evolution.tell([np.nan, -5, np.nan])
    assert evolution.archive.fitness.tolist() == [[-5]] and len(evolution.ask()) == 3
