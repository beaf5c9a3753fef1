"""Evolving the networks' recipes, for a fit with more effort than the portfolio can use."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from evoens.learners.featured import Featured
from evoens.learners.lm import LMConfig, affordable_inputs
from evoens.learners.wide import Wide
from evoens.nn.network import uniform_layers
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner

# The bounds of a wide network's settings: those that change by a factor, and those by a step.
_SCALED = {"rate": (0.004, 0.04), "knots": (8, 256), "width": (32, 192)}
_SHIFTED = {
    "depth": (2, 4),
    "dropout": (0.0, 0.3),
    "ripple": (0.0, 1.5),
    "jumps": (0.0, 1.0),
    "spikes": (0.0, 0.5),
    "focus": (0.0, 0.97),
}
_FACTOR = 0.45  # The spread of a factor's logarithm.
_STEP = 0.25  # The spread of a step, as a share of the range.
_FLIP = 0.25  # The chance that a switch changes.
_MAX_EPOCHS = 200
_MAX_STEPS, _MAX_WIDTH = 200, 32  # Of a small network.


def mutated(learner: Learner, data: CVData, seconds: float, rng: Generator) -> Learner:
    """A learner like this one of our own, with other settings. A fold takes about these seconds."""
    if isinstance(learner, Featured):
        child = mutated(learner.learner, data.featuring(learner.evolved), seconds, rng)
        return replace(learner, learner=child)
    if isinstance(learner, Wide):
        wide = _wide(learner, rng)
        epochs = _lasting(wide.config.epochs, seconds / wide.seconds(data), _MAX_EPOCHS)
        return replace(wide, config=replace(wide.config, epochs=epochs))
    assert isinstance(learner, LMConfig)
    small = _small(learner, data, rng)
    steps = _lasting(small.settings.max_iter, seconds / small.seconds(data), _MAX_STEPS)
    return replace(small, settings=replace(small.settings, max_iter=steps))


def _lasting(count: int, factor: float, most: int) -> int:
    return min(max(int(count * factor), 1), most)


def _wide(learner: Wide, rng: Generator) -> Wide:
    old, new = vars(learner.config), {}
    for name, (low, high) in _SCALED.items():
        new[name] = np.clip(old[name] * rng.lognormal(0, _FACTOR), low, high).item()
    for name, (low, high) in _SHIFTED.items():
        new[name] = np.clip(rng.normal(old[name], _STEP * (high - low)), low, high).item()
    new |= {name: round(new[name]) for name in ("knots", "depth")}
    new |= {"width": 16 * round(new["width"] / 16), "ranks": old["ranks"] != (rng.random() < _FLIP)}
    return replace(learner, config=replace(learner.config, **new))


def _small(learner: LMConfig, data: CVData, rng: Generator) -> LMConfig:
    widths = np.array([len(layer) for layer in learner.hidden] or [4])
    widths = (widths * rng.lognormal(0, _FACTOR, len(widths))).round().clip(2, _MAX_WIDTH)
    hidden = uniform_layers(
        widths.astype(int).tolist(), str(rng.choice(["auto", "tanh", "smooth_relu"]))
    )
    regularization = str(rng.choice(["ard", "bayesian"]))
    settings = replace(learner.settings, regularization=regularization)
    if not learner.hidden:  # The linear model has limits of its own.
        return LMConfig(hidden, settings, max_inputs=affordable_inputs(len(data.sample.targets)))
    return replace(learner, hidden=hidden, settings=settings)
