"""Records that only older files hold, and what each is today."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from evoens.data.targets import Classes
from evoens.losses import Link
from evoens.model import results
from evoens.model.encoder import Encoder
from evoens.model.featured import EvolvedFeatures
from evoens.model.intervals import ResidualQuantiles
from evoens.model.legacy import RampedForecast
from evoens.model.member import BaggedMember
from evoens.nn.network import Checkpoint, Network


def _committee(
    encoder: Encoder,
    networks: tuple[Network, ...],
    softmax: bool,
    name: str,
    note: str,
    loss: float,
) -> BaggedMember:
    link = Link("softmax" if softmax else "identity")
    return BaggedMember((encoder,), networks, link, None, name, note, loss)


def _spread(levels: np.ndarray, quantiles: np.ndarray) -> ResidualQuantiles:
    """Quantiles (coverages, outputs) of the absolute error: alike on both sides, in all rows."""
    residuals = np.concatenate([-quantiles[::-1], quantiles]).T[:, None]
    both, knots = np.append(1 - levels[::-1], 1 + levels) / 2, np.zeros((len(residuals), 1))
    return ResidualQuantiles(both, knots, residuals, None, np.full(1, -np.inf), np.inf)


def _featured(
    networks: BaggedMember, evolved: EvolvedFeatures, name: str, loss: float
) -> BaggedMember:
    return replace(networks, evolved=evolved, name=name, loss=loss)


OLD_RECORDS: dict[str, Callable[..., object]] = {
    "Committee": _committee,
    "Spread": _spread,
    "FeaturedMember": _featured,
    "Forecast": RampedForecast,
    **dict.fromkeys(("MLPResult", "GEMSResult", "SelfAGPResult", "SymbolicResult"), results.Result),
}


def migrated(version: int, kind: str, state: dict[str, Any]) -> dict[str, Any]:
    """Today's state, which is one result. Version 1 held the fitted attributes themselves."""
    return state if version > 1 else {"result": _result(kind, state)}


def _result(kind: str, state: dict[str, Any]) -> results.Result | results.BlendResult:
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
        held_out, steps = own["history"].get("validation_loss", [np.nan]), state["n_iter_"]
        own["best_step"] = 1 + int(np.nanargmin(held_out)) if np.isfinite(held_out[-1]) else steps
        own["checkpoint"] = Checkpoint(state["_decay_"], np.inf, np.ones(1), steps)
    if "noise_level" in own:
        own["noise_level"] = np.atleast_1d(own["noise_level"])
    return results.Result(**own | {"model": model})
