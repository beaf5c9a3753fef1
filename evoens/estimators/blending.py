"""`evoens.blend`: combine the predictions of any models, with the tree search of GEMS.

Each model is a *member*, and is known only by its out-of-fold predictions.
"""

import os
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evoens.data.predictions import read_predictions
from evoens.estimators.conventions import append_parameters
from evoens.estimators.summary import remarks, table
from evoens.model.intervals import ENDS, ResidualQuantiles, standard_deviation
from evoens.model.io import files
from evoens.model.io.migration import fenced
from evoens.model.results import BlendResult
from evoens.options import SearchOptions
from evoens.parameters import flag, generator, refuse
from evoens.runtime.run import Progress, Run


def blend(
    members: Any,
    y: Any,
    *,
    sample_weight: ArrayLike | None = None,
    compare: bool = False,
    cv: object = 5,
    groups: ArrayLike | None = None,
    max_time: float | None = None,
    verbose: bool = False,
    callback: Callable[[Progress], object] | None = None,
    random_state: object = None,
    **options: Any,
) -> "Blend":
    """Evolve a small combination of models from their out-of-fold predictions.

    `members` is a dict, a data frame, or an array with members first. Each member is a vector of
    predictions or of one class's probabilities, or (rows, classes). Rows where any is NaN are left
    out. `compare` cross-validates the search against simpler ways to blend, by `cv` and `groups`.
    `y` and `sample_weight` have one entry for each row. `max_time`, `verbose`, `callback` and
    `random_state` are as for the estimators. The `options` are listed below.
    """
    from evoens.gems.blending import search_blend

    known = [field.name for field in fields(SearchOptions)]
    for name in options.keys() - known:
        refuse("An option of blend", name, f"one of {', '.join(known)}")
    chosen = SearchOptions(**options)
    chosen._check()
    with Run(None, None, max_time, verbose, callback) as run:
        layout, outputs, sample = read_predictions(members, y, sample_weight)
        folds = cv if flag("compare", compare) else None
        rng = generator(random_state)
        result = search_blend(layout, outputs, sample, chosen, folds, groups, run, rng)
    return Blend(**vars(result))


class Blend(BlendResult):
    """What `blend` returns: a small combination of models, and how it was found."""

    # The fields are those of `BlendResult`. `mix` is the evolved tree over the `used` members.
    # `layout` reads the members' predictions, and presents a result in the shape that they had.

    @property
    def weights(self) -> dict[str, float]:
        """Every member's share by name, which is 0 for a member that is not `used`."""
        shares = zip(self.used, self.mix.shares.tolist())
        return dict.fromkeys(self.layout.names, 0.0) | dict(shares)

    @property
    def expression(self) -> str:
        """The evolved tree, as text. The weights in the tree are divided by their sum."""
        return self.mix.expression

    @property
    def history_(self) -> dict[str, np.ndarray]:
        """Arrays with one entry for each generation."""
        return self.history

    @property
    def discounted_(self) -> dict[int, float]:
        """Maps each row whose y was taken for a gross error to the factor on its weight."""
        return self.discounted

    def predict(self, members: Any, return_std: bool = False) -> Any:
        """Combine the members' predictions for new rows. Only the `used` members are needed. With
        `return_std`, a regression also gives the standard deviation of a new y."""
        # Only a blend loaded from file format 2 has fences. A fence is the range of y, and where a
        # member predicts far outside it, the mean of the other members replaces that prediction.
        layout, fences = self.layout, [self.fences.get(name) for name in self.used]
        predicted = layout.present(self.mix(fenced(layout.read(members, self.used), fences)))
        if not return_std:
            return predicted
        return predicted, standard_deviation(self._intervals(predicted, np.array(ENDS)))

    def predict_interval(
        self, members: Any, coverage: float = 0.9
    ) -> tuple[np.ndarray, np.ndarray]:
        """For a regression, the lower and upper ends between which y lies with this probability."""
        ends = self._intervals(self.predict(members), self._intervals.interval_levels(coverage))
        return ends[:, 0], ends[:, 1]

    def predict_quantiles(self, members: Any, quantiles: ArrayLike) -> np.ndarray:
        """For a regression, quantiles of y as (rows, quantiles), which never cross."""
        return self._intervals(self.predict(members), self._intervals.check_levels(quantiles))

    def summary(self) -> str:
        """Every member, used or not; the expression; and the comparison, if one was asked for."""
        rows = [
            (name, f"{weight:.3f}" if name in self.used else "unused", self.losses[name])
            for name, weight in self.weights.items()
        ]
        lines = [
            f"Blend of {len(self.used)} of {len(rows)} members, chosen on {self.n_rows:,} rows",
            *table(("member", "share", self.metric), [*rows, ("(blend)", "", self.loss)]),
            f"Expression, whose weights are divided by their sum: {self.expression}",
        ]
        if self.comparison:
            lines.append("Cross-validated, on rows that did not choose the weights:")
            scores = [(method, *score) for method, score in self.comparison.items()]
            lines += table(("method", self.metric, "members"), scores)
        if names := ", ".join(map(repr, self.fences)):
            lines.append(f"Predictions far outside the range of y are replaced, for: {names}.")
        return "\n".join([*lines, *remarks(self.discounted_, self.cut_short)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `evoens.load` opens. A failed save leaves an older file whole."""
        files.write(path, "Blend", {}, BlendResult(**vars(self)))

    def __repr__(self) -> str:
        return f"<Blend {self.expression}>"

    @property
    def _intervals(self) -> ResidualQuantiles:
        if self.intervals is None:
            raise ValueError("Intervals are for regression, and this blend is of probabilities.")
        return self.intervals


blend.__doc__ = append_parameters(blend.__doc__, SearchOptions, "Options")
