"""Records that only older files hold: how each becomes one of today, or still predicts.

A *record* is a dataclass that a model file stores as a tag and its fields. For a tag in
`OLD_RECORDS`, loading calls the function or class given there, with the fields as keywords.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from evoens.data.targets import Classes
from evoens.losses import Link
from evoens.model import results
from evoens.model.encoders import Encoder
from evoens.model.interface import BaseMember
from evoens.model.intervals import ResidualQuantiles
from evoens.model.member import BaggedMember, EvolvedFeatures
from evoens.nn.network import Checkpoint, Network
from evoens.operations import Table, read

_MARGIN = 0.25  # In ranges of y: a prediction fades out from this far outside, to twice as far.


def _committee(
    encoder: Encoder,
    networks: tuple[Network, ...],
    softmax: bool,
    name: str,
    note: str,
    loss: float,
) -> BaggedMember:
    """Convert a "Committee": networks that share one encoder, and have no trend."""
    link = Link("softmax" if softmax else "identity")
    return BaggedMember((encoder,), networks, link, trend=None, name=name, note=note, loss=loss)


def _spread(levels: np.ndarray, quantiles: np.ndarray) -> ResidualQuantiles:
    """Convert a "Spread": `quantiles` (coverages, outputs) of the absolute error, at the coverages
    in `levels`. An error e at coverage c gives the residuals -e and e at levels 0.5 ∓ c / 2.

    The result has residuals (outputs, 1, levels) at a single knot, so they hold for any prediction.
    It has no scale for each row (None), no floor (-inf), and no limit from its rows' count (inf).
    """
    residuals = np.concatenate([-quantiles[::-1], quantiles]).T[:, None]
    both, knots = np.append(1 - levels[::-1], 1 + levels) / 2, np.zeros((len(residuals), 1))
    return ResidualQuantiles(both, knots, residuals, None, np.full(1, -np.inf), np.inf)


def _featured(
    networks: BaggedMember, evolved: EvolvedFeatures, name: str, loss: float
) -> BaggedMember:
    """Convert a "FeaturedMember", which wrapped a member that reads evolved features."""
    return replace(networks, evolved=evolved, name=name, loss=loss)


def migrated(version: int, kind: str, state: dict[str, Any]) -> dict[str, Any]:
    """Today's state, which is one result. Version 1 held the fitted attributes themselves."""
    return state if version > 1 else {"result": _result(kind, state)}


def _result(kind: str, state: dict[str, Any]) -> results.Result | results.BlendResult:
    """Build the result from the fitted attributes, by name, of an estimator of the class `kind`."""
    if kind == "Blend":
        return results.BlendResult(
            history=state.pop("history_"), intervals=state.pop("spread"), **state
        )
    model = state["model_"]
    if isinstance(model.target, Classes):
        loss_name = "Brier score"
    else:
        loss_name = "standardised RMSE" if len(model.target.scale) > 1 else "RMSE"
    model = replace(model, loss_name=loss_name, intervals=state.get("_spread_"))
    # Most attributes became the field of the same name, without the underscores.
    names = {field.name for field in fields(results.Result)}
    own = {name.strip("_"): value for name, value in state.items() if name.strip("_") in names}
    if kind.startswith("MLP"):
        # The best step, counted from 1, has the lowest validation loss, or else is the last one.
        # Of the trainer's state the file has only the weight decay, so the damping is infinite and
        # the outputs' precisions are 1.
        held_out, steps = own["history"].get("validation_loss", [np.nan]), state["n_iter_"]
        own["best_step"] = 1 + int(np.nanargmin(held_out)) if np.isfinite(held_out[-1]) else steps
        own["checkpoint"] = Checkpoint(state["_decay_"], np.inf, np.ones(1), steps)
    if "noise_level" in own:
        own["noise_level"] = np.atleast_1d(own["noise_level"])
    return results.Result(**own | {"model": model})


def fenced(outputs: Sequence[np.ndarray], fences: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """The members' outputs for a blend from a version 2 file.

    A fence is the range of y, as (2, outputs, 1). Where a member's output lies far outside its
    fence, the mean of the other members stands in for that output.
    """
    if all(fence is None for fence in fences):
        return list(outputs)
    # Each output keeps a share of itself, from 1 near its fence to 0 far outside. The rest comes
    # from the members' mean, weighted by those shares. The clipped output joins that mean with a
    # weight of 1e-9, and so decides only if all shares are 0.
    kept = [np.ones(x.shape) if f is None else 1 - _beyond(x, f) for x, f in zip(outputs, fences)]
    total, count = sum(share * x for share, x in zip(kept, outputs)), sum(kept)
    return [
        x
        if fence is None
        else share * x + (1 - share) * (total + 1e-9 * x.clip(*fence)) / (count + 1e-9)
        for x, fence, share in zip(outputs, fences, kept)
    ]


def _beyond(outputs: np.ndarray, fence: np.ndarray) -> np.ndarray:
    """From 0 to 1, how far each of the outputs (outputs, rows) lies outside the fence."""
    low, high = fence
    margin = _MARGIN * (high - low) + 1e-300
    return (np.maximum(low - outputs, outputs - high) - margin).clip(0, margin) / margin


@dataclass(frozen=True, eq=False)
class RampedForecast:
    """The forecast of a version 3 file. Its methods take an array or a `Table` of operations.

    Beyond its `low` and `high`, a feature loses the share `damping` of its distance from them;
    these three arrays are (features, 1). The features in `followers` lose as much as the feature
    `time` does. Over the `ramp` of time after the `end` of training, the model's combiner gives way
    to a weighted sum of the model's members and of further `members`.
    """

    time: int
    end: float
    ramp: float
    low: np.ndarray
    high: np.ndarray
    damping: np.ndarray
    followers: np.ndarray
    members: tuple[BaseMember, ...]
    weights: np.ndarray

    def damp(self, table: Any) -> Any:
        """The table that the model's own members read."""
        # `read` gives the times, with `end` for a missing one. `excess` is how far a time lies
        # outside the span of training, and is negative for an earlier time.
        cells: Any = table.cells if isinstance(table, Table) else table
        times = read(table, [self.time], self.end)
        held = np.minimum(np.maximum(cells, self.low), self.high)
        excess = times - np.minimum(np.maximum(times, self.low[self.time, 0]), self.end)
        follows = np.isin(np.arange(len(self.low)), self.followers)[:, None]
        damped = held + (cells - held) * (1 - self.damping)
        damped = damped - excess * (follows * self.damping[self.time])
        return Table(damped, table.missing) if isinstance(table, Table) else damped

    def changes(self, table: np.ndarray) -> bool:
        """Whether any row is later than the end of training, or has a feature that is damped."""
        beyond = (table < self.low) | (table > self.high)
        return bool((table[self.time] > self.end).any() or (beyond * self.damping).any())

    def describe(self, members: Sequence[BaseMember]) -> tuple[float, dict[str, float]]:
        """The share of a trend that goes on, and each member's share on later rows, by name."""
        names = [member.name for member in (*members, *self.members)]
        return 1 - self.damping[self.time, 0], dict(zip(names, self.weights.tolist()))

    def mix(self, combined: Any, table: Any, outputs: Sequence[Any]) -> Any:
        """The model's outputs, from those of its combiner and of its own members."""
        horizon = np.maximum(read(table, [self.time], self.end) - self.end, 0.0)
        outputs = [*outputs, *(member(table) for member in self.members)]
        terms = (own * weight for own, weight in zip(outputs, self.weights.tolist()) if weight)
        # The sum is the weighted outputs minus `combined`. Its share rises to 1 over the ramp.
        return combined + np.minimum(horizon, self.ramp) / self.ramp * sum(terms, -combined)


OLD_RECORDS: dict[str, Callable[..., object]] = {
    "Committee": _committee,
    "Spread": _spread,
    "FeaturedMember": _featured,
    "Forecast": RampedForecast,
    **dict.fromkeys(("MLPResult", "GEMSResult", "SelfAGPResult", "SymbolicResult"), results.Result),
}
