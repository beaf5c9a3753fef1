"""A whole fitted model: from the user's table to predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from evoens.data.frames import Frame
from evoens.data.imitation import native
from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities
from evoens.model.ensemble import Ensemble
from evoens.model.external import ExternalModel, OpaqueMember, blamed
from evoens.model.intervals import ResidualQuantiles
from evoens.model.member import AnyMember, BaggedMember
from evoens.model.mix import Mix
from evoens.model.nearest import Nearest
from evoens.model.plain import PlainData

_CELLS_READ = 2**21  # Rows are read, and then run, in blocks: memory does not grow with them.
_ROWS_RUN = 2**12


@dataclass(frozen=True, eq=False)
class Model(PlainData):
    """Members, and the combiner that makes one answer of theirs.

    `loss_name` says what the members' losses are. A regression that held rows out has `intervals`.
    """

    schema: Schema
    target: Classes | Quantities
    members: tuple[AnyMember, ...]
    combiner: Mix | Nearest = field(default_factory=lambda: Mix(np.ones(1)))
    loss_name: str = "loss"
    intervals: ResidualQuantiles | None = None

    def __call__(self, X: Any, owner: str = "the model") -> np.ndarray:
        """Probabilities (rows, classes), or predictions in the units and shape of y."""
        return self._collected(X, owner, lambda decoded, _: decoded)

    def quantiles(self, X: Any, levels: np.ndarray, owner: str = "the model") -> np.ndarray:
        """Quantiles of y as (rows, levels), or (rows, levels, outputs) if y was a table."""
        intervals = self.intervals
        assert intervals is not None
        return self._collected(X, owner, lambda decoded, block: intervals(decoded, levels, block))

    def plain_members(self) -> tuple[BaggedMember, ...]:
        """The members, for a file or for source text; refuses one that is code."""
        return tuple(map(plain, self.members))

    def for_externals(self, X: Any, frame: Frame) -> Any:
        """X, which was read as `frame`, in the kind of table that external estimators know."""
        for member in self.members:
            if isinstance(member, OpaqueMember) and isinstance(
                external := member.models[0], ExternalModel
            ):
                with blamed(member.name):
                    return native(external.blank, X, frame)
        return X

    def _collected(
        self, X: Any, owner: str, finish: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        own = [m for m in self.members if isinstance(m, OpaqueMember) and m.is_external]
        frame, result = self.schema.frame(X, owner, bool(own)), None
        X = self.for_externals(X, frame) if own else X
        externals: dict[AnyMember, np.ndarray] = {member: member(X) for member in own}
        for rows, block in self.blocks(frame):
            known = self._ensemble(block) | {m: whole[:, rows] for m, whole in externals.items()}
            outputs = [known[m] if m in known else m(block) for m in self.members]
            finished = finish(self.target.decode(self.combiner(outputs, block)), block)
            if result is None:
                result = np.empty((frame.shape[0], *finished.shape[1:]))
            result[rows] = finished
        assert result is not None
        return result

    @cached_property
    def _ensemble(self) -> Ensemble:
        return Ensemble([member for member in self.members if isinstance(member, BaggedMember)])

    def blocks(self, frame: Frame, run: int = _ROWS_RUN) -> Iterator[tuple[slice, np.ndarray]]:
        """Rows and their table, at most `run` at a time."""
        read = 1 + _CELLS_READ // max(len(self.schema.levels), 1)
        for start in range(0, frame.shape[0], read):
            table = self.schema.read(frame, slice(start, start + read))
            for first in range(0, table.shape[1], run):
                block = table[:, first : first + run]
                yield slice(start + first, start + first + block.shape[1]), block


def plain(member: AnyMember) -> BaggedMember:
    """The member, if it is plain data."""
    if isinstance(member, OpaqueMember):
        raise ValueError(
            f"The member {member.name!r} is your own estimator, which is code and not a network: "
            "it cannot be saved, exported or drawn. Pickle the model, or fit without it."
        )
    return member
