"""A grammar says which trees exist: the symbols, what may fill each slot, and limits on size.

A *slot* is a place for a node: the root, or one child of a symbol. `Grammar` turns its arguments
into NumPy tables, so that one set of compiled operators serves every grammar.
"""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evoens.parameters import number, refuse, whole

# The highest `max_depth` and `max_size` that a grammar may be given.
MAX_DEPTH = 200
MAX_SIZE = 100_000

Slot = Collection[str]


@dataclass(frozen=True)
class Constant:
    """A leaf with its own number, drawn uniformly from [`low`, `high`] to `decimals` places.

    Unless it is `bounded`, tuning and your own operators may then give it any finite value.
    """

    low: float = 0.0
    high: float = 1.0
    decimals: int = 3
    bounded: bool = True

    def __post_init__(self) -> None:
        # `number` and `whole` take (name, value, lowest, highest). They return the value, or raise
        # if it is out of bounds. A float holds 15 decimal digits.
        number("high", self.high, number("low", self.low, -math.inf))
        if 0 < self.high - self.low < 10.0 ** -whole("decimals", self.decimals, 0, 15):
            refuse("decimals", self.decimals, f"enough for steps within [{self.low}, {self.high}]")


class Grammar:
    """A language of typed trees.

    `symbols` maps each name to its slots: one collection of accepted names per child. A leaf has
    no slots, or is a `Constant`. `root` lists what may stand at the top (default: anything).
    No tree has more than `max_size` nodes or `max_depth` levels below its root: a lone leaf has
    size 1 and depth 0. A symbol's position in `names` is its code in `Forest.arrays`.
    The four arguments are also attributes.
    """

    def __init__(
        self,
        symbols: Mapping[str, Sequence[Slot] | Constant],
        root: Slot | None = None,
        max_size: int = 255,
        max_depth: int = 17,
    ) -> None:
        self.max_size = whole("max_size", max_size, 1, MAX_SIZE)
        self.max_depth = whole("max_depth", max_depth, 0, MAX_DEPTH)
        self.names = tuple(symbols)
        if not all(isinstance(name, str) for name in self.names):
            raise ValueError(f"Symbols must be named by strings; got {self.names}.")
        self.codes = {name: code for code, name in enumerate(self.names)}
        self.constants = {n: spec for n, spec in symbols.items() if isinstance(spec, Constant)}

        # Slot 0 is the root. The slots of symbol s are first_slot[s], first_slot[s] + 1, ...
        slots = {"the root": self.names if root is None else root}
        arity = []
        for name, spec in symbols.items():
            children = () if isinstance(spec, Constant) else spec
            if not isinstance(children, list | tuple):
                refuse(f"The symbol {name!r}", spec, "a list of slots, or a Constant(...)")
            slots |= {f"child {i + 1} of {name!r}": slot for i, slot in enumerate(children)}
            arity.append(len(children))
        self.slot_names = tuple(slots)
        self.arity = np.array(arity, np.int64)
        self.first_slot = 1 + np.cumsum(self.arity) - self.arity
        # accepts[slot, symbol] says whether the symbol may fill the slot.
        self.accepts = np.array([self._accepted(*entry) for entry in slots.items()])
        self.root = sorted(slots["the root"])
        self.symbols = {
            name: spec if isinstance(spec, Constant) else [sorted(slot) for slot in spec]
            for name, spec in symbols.items()
        }

        # Rows 0 and 1 bound a constant's random draw, row 2 is 10^decimals, and rows 3 and 4, the
        # `limits`, bound any value that it may have. All are 0 for a symbol that is no constant.
        self.ranges = np.zeros((5, len(self.names)))
        for name, constant in self.constants.items():
            drawn = constant.low, constant.high
            limits = drawn if constant.bounded else (-sys.float_info.max, sys.float_info.max)
            self.ranges[:, self.codes[name]] = *drawn, 10.0**constant.decimals, *limits
        self.limits = self.ranges[3:]

        self.smallest, self.smallest_in_slot = self._smallest_sizes()
        symbol_tables = self.arity, self.first_slot, self.accepts, self.ranges
        size_tables = self.smallest, self.smallest_in_slot, self.max_size, self.max_depth
        self.tables: tuple = *symbol_tables, *size_tables  # The grammar as the kernels take it.

    def __eq__(self, other: object) -> bool:
        """By content, so that trees from another process can breed with these."""
        return self is other or (
            isinstance(other, Grammar)
            and self.names == other.names
            and all(map(np.array_equal, self.tables, other.tables))
        )

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        limits = f"max_size={self.max_size}, max_depth={self.max_depth}"
        return f"Grammar({self.symbols}, root={self.root}, {limits})"

    def _accepted(self, where: str, slot: Slot) -> np.ndarray:
        """For each symbol, whether it may fill the slot that `where` describes."""
        if isinstance(slot, str) or not isinstance(slot, Collection):
            refuse(f"The slot for {where}", slot, "a set of names")
        row = np.zeros(len(self.names), bool)
        for name in slot:
            if name not in self.codes:
                raise ValueError(f"The slot for {where} accepts {name!r}, which is not a symbol.")
            row[self.codes[name]] = True
        return row

    def _smallest_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """The fewest nodes of a subtree at most d levels deep, as tables (d, top symbol) and (d,
        slot that it fills). Operators reserve that many nodes for each open slot."""
        by_symbol = np.empty((self.max_depth + 1, len(self.names)), np.int64)
        by_slot = np.empty((self.max_depth + 1, len(self.accepts)), np.int64)
        too_many = self.max_size + 1  # Stands for any size that the grammar does not allow.
        # `below` has each slot's fewest nodes with one level less. At depth 0 no child fits.
        below = np.full(len(self.accepts), too_many)
        for depth in range(self.max_depth + 1):
            # A symbol's slots are adjacent, so their total is a difference of running sums.
            sums = np.cumsum(below)
            children = sums[self.first_slot + self.arity - 1] - sums[self.first_slot - 1]
            by_symbol[depth] = np.minimum(1 + children, too_many)
            offers = np.where(self.accepts, by_symbol[depth], too_many)
            below = by_slot[depth] = offers.min(axis=1, initial=too_many)
        # The root is checked last, so that the error names a child's slot if one is at fault.
        for where, size in reversed(list(zip(self.slot_names, below))):
            if size > self.max_size:
                raise ValueError(
                    f"No tree within max_size={self.max_size} and max_depth={self.max_depth} can "
                    f"complete the slot for {where}."
                )
        return by_symbol, by_slot
