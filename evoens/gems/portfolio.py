"""The learners of the default pool, best first, and what a fit may spend on them."""

import numpy as np

from evoens.learners.templates import ConfigTemplate
from evoens.learners.wide import Wide
from evoens.learners.wide_setup import WideConfig
from evoens.stacking.cvdata import CVData
from evoens.stacking.learner import Learner

# As `python -m bench portfolio` derives it.
PORTFOLIO: tuple[Learner, ...] = (
    Wide(WideConfig()),
    Wide(WideConfig(width=96, depth=2, epochs=18, rate=0.02, dropout=0.15, knots=96, ripple=1.3,
                    jumps=0.5, spikes=0.3, focus=0.2)),
    ConfigTemplate("robust", "ard", activation="auto"),
    Wide(WideConfig(width=96, depth=2, epochs=18, rate=0.02, dropout=0.15, knots=96, ripple=1.3,
                    jumps=0.5, spikes=0.3, focus=0.2), log=True),
    Wide(WideConfig(width=96, epochs=16, rate=0.02, dropout=0.03, ripple=0.9, jumps=0.3,
                    spikes=0.03, focus=0.3)),
    Wide(WideConfig(epochs=20, dropout=0.05, knots=16, ripple=0.0, jumps=0.0, spikes=0.0,
                    focus=0.0)),
    Wide(WideConfig(epochs=16, rate=0.02, knots=128, ranks=True, ripple=0.3, jumps=1.0, spikes=0.4,
                    focus=0.95)),
    ConfigTemplate("robust", "bayesian", weights=120),
    ConfigTemplate("bins", 0.3, weights=500),
    Wide(WideConfig(width=32, depth=2, epochs=4, rate=0.02, dropout=0.0, ripple=0.2, jumps=0.4,
                    focus=0.97)),
    ConfigTemplate("robust", "ard"),
    ConfigTemplate("robust", "ard", activation="tanh"),
)  # fmt: skip


def budget(data: CVData, gain: float) -> float:
    """The seconds, as `Learner.seconds` estimates them, that a fit may spend on its pool.

    They grow with the rows, columns and outputs, and with `gain`, the pool's relative improvement
    over the linear model: a large gain means little noise, so further learners still help.
    """
    n_rows, n_columns = len(data.sample.used), len(data.sample.table)
    breadth = (np.clip(n_columns / 10, 1, 25) * max(len(data.sample.targets) / 2, 1)) ** 0.4
    # From 10,000 to 20,000 rows the learners' costs rise faster, and the best would be left out.
    length = (n_rows / 10_000) ** 0.75 * np.clip(n_rows / 10_000, 1, 2) ** 0.5
    return float(0.27 + 1.5 * gain**2 + 1.15 * breadth * length)
