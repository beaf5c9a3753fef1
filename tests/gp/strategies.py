from typing import NamedTuple

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from evoens import gp
from tests import naive

seeds = st.integers(0, 2**32)
awkward = st.sampled_from(["a b", "(", '"', "1.5", "x:y", "\n", "é", "", "-"]) | st.text(max_size=3)


class Case(NamedTuple):
    """A random grammar as it was written, and two forests in it."""

    symbols: dict
    root: set
    grammar: gp.Grammar
    mothers: gp.Forest
    fathers: gp.Forest

    def allows(self, tree):
        within = (
            naive.size(tree) <= self.grammar.max_size
            and naive.depth(tree) <= self.grammar.max_depth
        )
        return within and naive.well_typed(self.symbols, self.root, tree)


@st.composite
def cases(draw):
    names = draw(st.lists(awkward, min_size=3, max_size=7, unique=True))
    slots = st.sets(st.sampled_from(names), min_size=2)
    leaves = st.just([]) | st.builds(
        gp.Constant, st.floats(-5, 0), st.floats(1, 5), st.integers(0, 4)
    )
    symbols = {
        name: draw(leaves if turn % 2 == 0 else st.lists(slots, min_size=1, max_size=3))
        for turn, name in enumerate(names)
    }
    root, rng = draw(slots), np.random.default_rng(draw(seeds))
    try:
        grammar = gp.Grammar(symbols, root, draw(st.integers(4, 30)), draw(st.integers(1, 6)))
    except ValueError:
        assume(False)
    mothers, fathers = (gp.ramped_half_and_half(grammar, 10, rng, 5) for _ in range(2))
    return Case(symbols, root, grammar, mothers, fathers.take(rng.permutation(10)))
