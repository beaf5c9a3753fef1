import pickle

import numpy as np
import pytest
from hypothesis import given

from evoens import gp
from evoens.gp import strategies
from tests import naive
from tests.gp.strategies import allows, awkward, cases

SUMS = gp.Grammar({"+": [{"+", "a", "b"}] * 2, "a": [], "b": []}, max_size=63, max_depth=5)


@given(strategies.grammars())
def test_new_trees_are_well_typed_and_within_limits(grammar):
    trees = gp.ramped_half_and_half(grammar, 20, np.random.default_rng(0), 5)
    assert all(allows(grammar, tree) for tree in trees)


@pytest.mark.parametrize(
    "mutate",
    [
        gp.PointMutation(0.5),
        gp.PointMutation(changes=4),
        gp.SubtreeMutation(depth=4),
        gp.insertion_mutation,
    ],
)
@given(strategies.grammars().flatmap(strategies.forests))
def test_mutants_are_well_typed_and_parents_untouched(mutate, trees):
    children = gp.check_operator(mutate, gp.Forest.join([trees] * 5))
    assert all(allows(trees.grammar, child) for child in children)


@given(cases())
def test_point_mutation_keeps_the_shape(case):
    for child in gp.check_operator(gp.PointMutation(1.0), case.copies()[0]):
        assert naive.places(child).keys() == naive.places(case.mother).keys()


@given(cases())
def test_insertion_keeps_a_subtree_as_a_child_of_the_new_node_in_its_place(case):
    old = case.mother
    for child in gp.check_operator(gp.insertion_mutation, case.copies()[0]):
        paths = {*old.paths()} & {*child.paths()}
        assert child == old or any(
            old.subtree(path) in child.subtree(path).children
            and child.with_subtree(path, old.subtree(path)) == old
            for path in paths
        )


def test_insertion_grows_every_tree_that_has_room():
    both = ["x", "y", "+"]
    grammar = gp.Grammar({"x": [], "y": [], "+": [both, both]}, max_size=4)
    rng = np.random.default_rng(0)
    pairs = gp.insertion_mutation(gp.Forest(grammar, [gp.Tree("x")] * 60), rng)
    assert {"".join(leaf.name for leaf in tree.children) for tree in pairs} == {"xx", "xy", "yx"}
    assert list(gp.insertion_mutation(pairs, rng)) == list(pairs)


@given(cases())
def test_subtree_mutation_regrows_one_subtree(case):
    old = naive.places(case.mother)
    for child in gp.check_operator(gp.SubtreeMutation(), case.copies()[0]):
        assert any(
            naive.replaced(case.mother, path, new) == child
            for path, new in naive.places(child).items()
            if path in old
        )


def regrows_every_place(mutate):
    """No constant is drawn twice, so the ones that a child has lost show where it was cut."""
    grammar = gp.Grammar({"+": [{"+", "c"}] * 2, "c": gp.Constant(0, 1, 15)})
    parent = gp.parse(grammar, "(+(+(0.1)(0.2))(+(0.3)(0.4)))")

    def constants(tree):
        return frozenset(node.value for node in tree.postfix() if node.name == "c")

    children = gp.check_operator(mutate, gp.Forest(grammar, [parent] * 200))
    lost = {constants(parent) - constants(child) for child in children}
    assert lost == set(map(constants, naive.places(parent).values()))


def makes_every_graft_and_no_other(crossover, case):
    """The mother comes back only from a graft that changes nothing, or a cut where none fits."""
    (grammar, mother, father), expected = case, set()
    for path in naive.places(mother):
        grafts = (naive.replaced(mother, path, donor) for donor in naive.places(father).values())
        expected |= {graft for graft in grafts if allows(grammar, graft)} or {mother}
    # Each graft has a chance of at least 1 in `pairs`, and so of e^-25 at most to be missed.
    pairs = naive.size(mother) * naive.size(father)
    assert set(crossover(*case.copies(25 * pairs), np.random.default_rng(0))) == expected


def test_subtree_mutation_cuts_anywhere():
    regrows_every_place(gp.SubtreeMutation())


@given(cases())
def test_subtree_crossover_grafts_any_of_the_fathers_subtrees_that_fits(case):
    gp.check_operator(gp.subtree_crossover, *case.copies())
    makes_every_graft_and_no_other(gp.subtree_crossover, case)


@pytest.mark.parametrize(
    "idle", [lambda trees, rng: trees, gp.SubtreeMutation(rate=0.9), gp.PointMutation()]
)
def test_the_properties_reject_a_mutation_that_does_too_little(idle):
    with pytest.raises(AssertionError):
        regrows_every_place(idle)


@given(cases())
def test_one_point_crossover_cuts_inside_the_common_region(case):
    hers, his = naive.places(case.mother), naive.places(case.father)
    grafts = [
        naive.replaced(case.mother, path, his[path])
        for path in hers.keys() & his.keys()
        if all(
            len(hers[path[:i]].children) == len(his[path[:i]].children) for i in range(len(path))
        )
    ]
    for child in gp.check_operator(gp.one_point_crossover, *case.copies()):
        assert allows(case.grammar, child) and child in grafts


@given(cases(awkward))
def test_text_and_arrays_round_trip(case):
    grammar, *trees = case
    assert [gp.parse(grammar, gp.to_text(grammar, tree)) for tree in trees] == trees
    forest = gp.Forest.join(case.copies(1))
    assert list(forest) == trees and list(forest.take([1, 0, 0])) == [trees[i] for i in (1, 0, 0)]
    assert forest.sizes.tolist() == list(map(naive.size, trees))


def test_arrays_have_the_documented_layout_and_take_other_values():
    grammar = gp.Grammar({"x": [], "c": gp.Constant(), "-": [{"x", "c"}] * 2})
    trees = gp.Forest(grammar, [gp.parse(grammar, text) for text in ("(-(0.5)(x))", "(x)")])
    assert [(array.tolist(), array.dtype, array.flags.writeable) for array in trees.arrays] == [
        ([1, 0, 2, 0], np.int32, False),
        ([0.5, 0, 0, 0], np.float64, False),
        ([0, 3, 4], np.int64, False),
    ]
    assert trees.with_values([0.25, 0, 0, 0])[0] == gp.parse(grammar, "(-(0.25)(x))")
    for values, cause in ([2, 0, 0, 0], "'c' must be in"), ([0.5], "shape"):
        with pytest.raises(ValueError, match=cause):
            trees.with_values(values)


@given(cases())
def test_subtrees_are_found_and_replaced_by_their_paths(case):
    _, tree, donor = case
    assert (tree.size, tree.depth) == (naive.size(tree), naive.depth(tree))
    assert dict(zip(tree.paths(), tree.postfix(), strict=True)) == naive.places(tree)
    for path, subtree in naive.places(tree).items():
        assert tree.subtree(path) == subtree
        assert tree.with_subtree(path, donor) == naive.replaced(tree, path, donor)


@given(cases())
def test_a_forest_accepts_exactly_the_trees_that_the_grammar_allows(case):
    for path in naive.places(case.mother):
        tree = naive.replaced(case.mother, path, case.father)
        if allows(case.grammar, tree):
            assert gp.Forest(case.grammar, [tree])[0] == tree
        else:
            with pytest.raises(ValueError, match=r"cannot be|max_size|max_depth"):
                gp.Forest(case.grammar, [tree])


@pytest.mark.parametrize("limit", [{"max_size": 3}, {"max_depth": 1}])
def test_an_oversized_child_falls_back_to_its_mother_and_is_counted(limit):
    grammar = gp.Grammar(SUMS.symbols, **limit)
    a, b, both = (gp.parse(grammar, text) for text in ("(a)", "(b)", "(+(a)(b))"))
    add = gp.per_tree(lambda mother, father, rng: gp.Tree("+", (mother, father)))
    children = gp.check_operator(add, gp.Forest(grammar, [a, b]), gp.Forest(grammar, [b, both]))
    assert list(children) == [both, b] and children.fallbacks == 1


def test_ramped_half_and_half_has_full_and_irregular_trees_of_every_depth():
    trees = gp.ramped_half_and_half(SUMS, 200, np.random.default_rng(0), 4)
    assert set(trees.sizes[::2]) == {3, 7, 15, 31}
    assert {1, 5, 9} <= set(trees.sizes[1::2])


@pytest.mark.parametrize(
    ("mutate", "changes"),
    [(gp.PointMutation(0.1), 1.6), (gp.PointMutation(changes=4), 4 * 16 / 31)],
)
def test_point_mutation_changes_as_many_leaves_as_asked(mutate, changes):
    trees = gp.ramped_half_and_half(SUMS, 8, np.random.default_rng(0), 4).take([6] * 4000)
    changed = mutate(trees, np.random.default_rng(0)).arrays[0] != trees.arrays[0]
    assert changed.sum() / 4000 == pytest.approx(changes, rel=0.05)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Malformed"),
        ("(+(a)(b)", "Malformed"),
        ("(a))", "the end"),
        ("(c)", "'c' is not a symbol"),
        ("(+(a))", "takes 2 children"),
        ("(a:1)", "takes no value"),
        ("(+" * 5000, "levels deep"),
    ],
    ids=range(7),
)
def test_malformed_text_names_its_fault(text, cause):
    with pytest.raises(ValueError, match=cause):
        gp.parse(SUMS, text)


@pytest.mark.parametrize(
    ("symbols", "cause"),
    [
        ({"f": [{"f"}], "a": []}, "child 1 of 'f'"),
        ({"f": [{"g"}]}, "'g', which is not"),
        ({"f": ["a"], "a": []}, "set of names"),
    ],
)
def test_a_grammar_that_cannot_work_is_refused(symbols, cause):
    with pytest.raises(ValueError, match=cause):
        gp.Grammar(symbols)


def test_check_operator_finds_randomness_from_elsewhere():
    trees, stray = (
        gp.ramped_half_and_half(SUMS, 30, np.random.default_rng(0)),
        np.random.default_rng(1),
    )
    with pytest.raises(ValueError, match="same seed"):
        gp.check_operator(lambda forest, rng: gp.SubtreeMutation()(forest, stray), trees)


def test_trees_from_another_process_breed_with_these():
    trees = gp.ramped_half_and_half(SUMS, 20, np.random.default_rng(0))
    assert (
        len(gp.check_operator(gp.subtree_crossover, trees, pickle.loads(pickle.dumps(trees)))) == 20
    )
    assert list(gp.check_operator(gp.PointMutation(), trees)) != list(trees)


def test_constants_keep_their_range_and_print_as_numbers():
    with pytest.raises(ValueError, match="decimals"):
        gp.Constant(1e-5, 1e-4)
    assert (
        gp.to_text(gp.Grammar({"c": gp.Constant()}), gp.Tree("c", value=np.float64(0.5))) == "(0.5)"
    )
