"""Small networks that size themselves to a table."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from evoens.learners.lm import MAX_INPUTS, LMConfig, affordable_inputs, widths_for
from evoens.nn.network import uniform_layers
from evoens.nn.training import Settings
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner


@dataclass(frozen=True)
class ConfigTemplate(Learner):
    """`weights` is its size on a small table, and `log` gives it a log link."""

    encoding: str
    regularization: str | float
    activation: str = "smooth_relu"
    depth: int = 2
    weights: int = 250
    log: bool = False

    def for_table(self, data: CVData, max_weights: float) -> LMConfig | None:
        if self.log and not data.transforms.allows_log:
            return None
        rng = np.random.default_rng([data.seed, zlib.crc32(repr(self).encode())])
        n_rows, n_outputs = len(data.splits[0].train.rows), len(data.sample.targets)
        settings = Settings(self.regularization, 25, 1e-3, accelerate=False)
        config = LMConfig((), settings, self.encoding, log=self.log)
        if self.encoding == "robust" and len(config.encoded(data).encoder.columns) > MAX_INPUTS:
            # Whether a few columns hold the signal, or all of them share it, the blend decides.
            size = int(rng.choice([12, 24, 48]))
            # Components join the first layer, which then reads every input.
            dense = 32 * len(config.encoded(data).encoder.columns) <= max_weights
            n_components = size * rng.choice([1, 3]) // 4 * dense
            config = replace(config, max_inputs=size, n_components=n_components)
        else:
            config = replace(config, max_inputs=affordable_inputs(n_outputs))
        n_weights = min(self.weights * np.clip(n_rows / 2000, 1, 8) ** 0.25, max_weights)
        if config.n_inputs(data) > (room := max(max_weights / 5 - 6, 1)):
            config = replace(config, max_inputs=int(room), n_components=0)
        widths = widths_for(n_weights, config.n_inputs(data), data.sample, self.depth)
        return replace(config, hidden=uniform_layers(widths, self.activation))
