"""What a fit learned of the user's columns, as plain data. Predicting needs none of it."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class ColumnReport:
    """`background` (features, rows) is the baseline of explanations. `importances` are the model's,
    and `by_member` its members' own. Each lacks where it could not be had, as in older files.

    `variances` are those of each column's effect on the outputs. Only the fit needs them.
    """

    background: np.ndarray | None = None
    importances: np.ndarray | None = None
    by_member: dict[str, np.ndarray] = field(default_factory=dict)
    variances: np.ndarray | None = field(default=None, metadata={"saved": False})

    def of_member(self, name: str) -> "ColumnReport":
        """The report of that member alone."""
        return ColumnReport(self.background, self.by_member.get(name))
