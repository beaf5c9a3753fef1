"""What a fit leaves: the model, and what was learned on the way. Estimators only present these."""

from dataclasses import dataclass, field

import numpy as np

from evoens.data.predictions import Layout
from evoens.model.columns import ColumnReport
from evoens.model.interface import BaseMember
from evoens.model.intervals import ResidualQuantiles
from evoens.model.mix import Mix
from evoens.model.model import Model
from evoens.nn.network import Checkpoint


@dataclass(frozen=True, eq=False, kw_only=True)
class Course:
    """`discounted` has the factor on the weight of each row whose target was a gross error."""

    history: dict[str, np.ndarray] = field(default_factory=dict)
    discounted: dict[int, float] = field(default_factory=dict)
    cut_short: bool = False


@dataclass(frozen=True, eq=False)
class Backtest:
    """The `loss` on rows that were later than all training rows, and the `shuffled_loss` out of
    fold. The arrays have one entry for each stretch of later rows: the end of its training rows,
    its mean time, and its loss. A date is in seconds since 1970."""

    loss: float
    shuffled_loss: float
    origins: np.ndarray
    times: np.ndarray
    losses: np.ndarray

    def __repr__(self) -> str:
        return f"Backtest(loss={self.loss:.4g}, shuffled_loss={self.shuffled_loss:.4g})"


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(Course):
    """Of anything that predicts from a table. `why_no_backtest` is for one that has a time."""

    model: Model
    columns: ColumnReport = field(default_factory=ColumnReport)
    backtest: Backtest | None = None
    why_no_backtest: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class MLPResult(Result):
    """`checkpoint` lets a warm start go on exactly where this fit ended."""

    stop_reason: str
    effective_parameters: float
    relevance: np.ndarray
    noise_level: np.ndarray | None
    checkpoint: Checkpoint
    best_step: int


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleResult(Result):
    """`oof_prediction` tells of single training rows, so no file holds it."""

    losses: dict[str, float]
    oof_prediction: np.ndarray | None = field(default=None, metadata={"saved": False})


@dataclass(frozen=True, eq=False, kw_only=True)
class GEMSResult(EnsembleResult):
    """`pool` is empty unless it was to be kept."""

    pool_size: int
    pool: tuple[BaseMember, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class SelfAGPResult(EnsembleResult):
    """`front` is the Pareto front, smallest first."""

    n_trained: int
    front: tuple[BaseMember, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class SymbolicResult(Result):
    """`front` is the Pareto front, smallest first."""

    front: tuple[BaseMember, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class BlendResult(Course):
    """`mix` is over the members that are `used`. `losses` has each member's, by `metric`.

    Only version 2 files have `fences`.
    """

    layout: Layout
    used: tuple[str, ...]
    mix: Mix
    metric: str
    loss: float
    losses: dict[str, float]
    n_rows: int
    comparison: dict[str, tuple[float, float]]
    intervals: ResidualQuantiles | None
    fences: dict[str, np.ndarray] = field(default_factory=dict)
