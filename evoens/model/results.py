"""The records that a fit returns: the model, and diagnostics that predicting does not need."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evoens.data.predictions import Layout
from evoens.model.interface import BaseMember
from evoens.model.intervals import ResidualQuantiles
from evoens.model.mix import Mix
from evoens.model.model import Model
from evoens.nn.network import Checkpoint


@dataclass(frozen=True, eq=False)
class ColumnReport:
    """What a fit learned about the columns of X. An older model file may lack any field.

    `background` (features, rows) is the default baseline of explanations. `importances` are the
    whole model's permutation importances, and `by_member` has each member's by name.
    """

    background: np.ndarray | None = None
    importances: np.ndarray | None = None
    by_member: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Backtest:
    """The `loss` on rows later than all training rows, and the ordinary out-of-fold loss,
    `shuffled_loss`. For each stretch of later rows, `origins` has the end of training, `times` the
    mean time, and `losses` the loss. A date is in seconds since 1970."""

    loss: float
    shuffled_loss: float
    origins: np.ndarray
    times: np.ndarray
    losses: np.ndarray

    def __repr__(self) -> str:
        return f"Backtest(loss={self.loss:.4g}, shuffled_loss={self.shuffled_loss:.4g})"


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """The whole fitted state of an estimator. An attribute such as `history_` reads its field.

    Each kind of estimator fills the fields listed under its name, and leaves the other defaults.
    """

    model: Model
    columns: ColumnReport = field(default_factory=ColumnReport)
    # `history` has an entry for each iteration or generation in each of its arrays. `discounted`
    # maps each row whose y was taken for a gross error to the factor on its weight.
    history: dict[str, np.ndarray] = field(default_factory=dict)
    discounted: dict[int, float] = field(default_factory=dict)
    cut_short: bool = False  # Whether the time limit or the callback ended a stage.
    backtest: Backtest | None = None
    why_no_backtest: str = ""

    # GEMS and SelfAGP. Files omit `oof_prediction`, which would reveal single training rows.
    losses: dict[str, float] = field(default_factory=dict)  # Of the ensemble and simpler choices.
    oof_prediction: np.ndarray | None = field(default=None, metadata={"saved": False})
    pool_size: int = 0  # The number of members that the tree could choose from.
    pool: tuple[BaseMember, ...] = ()  # Those members, if `keep_pool` was set.
    n_trained: int = 0  # The number of networks that were tried.

    # SelfAGP and SymbolicRegressor: the Pareto front, smallest first.
    front: tuple[BaseMember, ...] = ()

    # The MLP. With the `checkpoint`, a warm start goes on exactly where this fit ended.
    stop_reason: str = ""
    best_step: int = 0  # The step of training whose weights were kept.
    effective_parameters: float = 0.0  # How many of the weights the data determines.
    # `relevance` is each column's share of the outputs' root-mean-square slope.
    relevance: np.ndarray = field(default_factory=lambda: np.empty(0))
    noise_level: np.ndarray | None = None  # The estimated spread of the noise in each output.
    checkpoint: Checkpoint | None = None


def _public(doc: str) -> Any:
    """Declare a field that users read as an attribute. `doc` is its line in the reference."""
    return field(metadata={"doc": doc})


@dataclass(frozen=True, eq=False, kw_only=True)
class BlendResult:
    """The whole fitted state of a `Blend`. `mix` combines only the members that are `used`."""

    used: tuple[str, ...] = _public("The names of the members that count.")
    metric: str = _public("The name of the loss.")
    loss: float = _public("The blend's loss, on the rows that chose it.")
    losses: dict[str, float] = _public("Each member's loss on the same rows.")
    n_rows: int = _public("How many rows those were.")
    comparison: dict = _public("With `compare`, each method's cross-validated (loss, members).")
    layout: Layout  # How the members' predictions were given, to read later ones in the same way.
    mix: Mix
    intervals: ResidualQuantiles | None
    history: dict[str, np.ndarray]
    discounted: dict[int, float] = field(default_factory=dict)
    cut_short: bool = False
    # Only version 2 files have `fences`: by member, a range far outside which it is not trusted.
    fences: dict[str, np.ndarray] = field(default_factory=dict)
