"""A whole fitted model: from the user's table to predictions."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from evoens.data.frames import Frame
from evoens.data.imitation import native
from evoens.data.plain import PlainData
from evoens.data.schema import Schema
from evoens.data.targets import Classes, Quantities
from evoens.model.external import ExternalModel, OpaqueMember, blamed
from evoens.model.first_layer import FirstLayer
from evoens.model.forecast import DampedForecast
from evoens.model.interface import BaseMember
from evoens.model.intervals import ResidualQuantiles
from evoens.model.lowering import Program
from evoens.model.mix import Mix
from evoens.model.nearest import Nearest
from evoens.runtime.blocks import blocks


@dataclass(frozen=True, eq=False)
class Model(PlainData):
    """Members, and the combiner that makes one answer of theirs.

    `loss_name` says what the members' losses are. A regression that held rows out has `intervals`,
    and a model whose rows had an order in time has a `forecast`. From a version 3 file, that is
    a `RampedForecast`, which has the same methods.
    """

    schema: Schema
    target: Classes | Quantities
    members: tuple[BaseMember, ...]
    combiner: Mix | Nearest = field(default_factory=lambda: Mix(np.ones(1)))
    loss_name: str = "loss"
    intervals: ResidualQuantiles | None = None
    forecast: DampedForecast | None = None

    def __call__(self, X: Any, owner: str = "the model") -> np.ndarray:
        """Probabilities (rows, classes), or predictions in the units and shape of y."""
        return self._collected(X, owner, lambda decoded, _: decoded)

    def quantiles(self, X: Any, levels: np.ndarray, owner: str = "the model") -> np.ndarray:
        """Quantiles of y as (rows, levels), or (rows, levels, outputs) if y was a table."""
        intervals = self.intervals
        assert intervals is not None
        return self._collected(X, owner, lambda decoded, block: intervals(decoded, levels, block))

    def jacobian(self, X: Any, owner: str = "the model") -> np.ndarray:
        """The derivatives of the predictions by the columns, as (rows, outputs, columns)."""
        program, frame = self.program, self.schema.frame(X, owner)
        slopes = np.zeros((frame.shape[0], program.prediction.width, self.schema.n_columns))
        for rows, table in self.blocks(frame, program.block_size):
            slopes[rows, :, program.columns] = program.jacobian(table).T
        return slopes

    def outputs(self, table: Any, externals: Mapping[BaseMember, np.ndarray] | None = None) -> Any:
        """The combined outputs for an array (features, rows), or their operations for a `Table`.

        `externals` has the outputs of any external members, which cannot read that table.
        """
        read, known = self.forecast.damp(table) if self.forecast else table, externals or {}
        outputs = [known[member] if member in known else member(read) for member in self.members]
        combined = self.combiner(outputs, read)
        return self.forecast.mix(combined, outputs, table) if self.forecast else combined

    @property
    def shares(self) -> np.ndarray:
        """Each member's usual part in the answer."""
        if isinstance(self.combiner, Mix):
            return self.combiner.shares
        return np.full(len(self.members), 1 / len(self.members))

    @cached_property
    def program(self) -> Program:
        """The model as operations. It refuses a member or a node that is code."""
        return Program(self)

    @property
    def first_layers(self) -> list[FirstLayer]:
        """Of the members, which must be plain."""
        return [member.first_layer(len(self.schema.levels)) for member in self.members]

    @cached_property
    def externals(self) -> list[BaseMember]:
        """The members that read the user's own table."""
        return [member for member in self.members if member.is_external]

    def for_externals(self, X: Any, frame: Frame) -> Any:
        """X, which was read as `frame`, in the kind of table that external estimators know."""
        if not self.externals:
            return X
        member = self.externals[0]
        assert isinstance(member, OpaqueMember) and isinstance(member.models[0], ExternalModel)
        with blamed(member.name):
            return native(member.models[0].empty_table, X, frame)

    def _collected(
        self, X: Any, owner: str, finish: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        frame, result = self.schema.frame(X, owner, bool(self.externals)), None
        X = self.for_externals(X, frame)
        externals = {member: member.outputs(X) for member in self.externals}
        for rows, block in self.blocks(frame):
            known = {member: outputs[:, rows] for member, outputs in externals.items()}
            finished = finish(self.target.decode(self.outputs(block, known)), block)
            if result is None:
                result = np.empty((frame.shape[0], *finished.shape[1:]))
            result[rows] = finished
        assert result is not None
        return result

    def blocks(self, frame: Frame, most_rows: int = 4096) -> Iterator[tuple[slice, np.ndarray]]:
        """Slices of the frame's rows, each with its table, so that memory does not grow with X."""
        for rows in blocks(frame.shape[0], len(self.schema.levels)):
            table = self.schema.read(frame, rows)
            for part in blocks(table.shape[1], 1, most_rows):
                yield slice(rows.start + part.start, rows.start + part.stop), table[:, part]
