"""Pictures of how the input columns affect predictions.

`needed(model, name, kind)` returns that attribute, or raises an error that names the kind of model
required. `whole` checks an integer's range, and `short` cuts a label to length. `LITERAL` and
`TEXT` keep Matplotlib from reading users' text as a formula. `schema.sources` has each feature's
column. `axes_or_new` takes a new figure's height in inches, which grows with the bars or levels.
The y limits of bars and levels are reversed, so that the first is on top.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from evoens.data.background import as_cells
from evoens.data.schema import Schema
from evoens.estimators.predictor import Predictor
from evoens.model.explanation import Explanation, output_names
from evoens.model.external import take_cells
from evoens.parameters import refuse, whole
from evoens.plot.style import (
    BLUE,
    GREY,
    LITERAL,
    ORANGE,
    TEXT,
    axes_or_new,
    date_ticks,
    legend,
    name_ticks,
    needed,
    short,
)

_MAX_VALUES = 60  # The most values or levels of a column to draw. More would not be legible.
_ROWS = 200  # A partial dependence averages at most this many random rows of X.


def importances(model: Predictor, ax: Axes | None = None, *, max_columns: int = 15) -> Axes:
    """The `model`'s `feature_importances_` on `ax`: `max_columns` bars, and one for the rest."""
    schema = needed(model, "model_", "an estimator or a member").schema
    names = list(map(schema.column_name, range(schema.n_columns)))
    names, shares = _top_and_rest(names, model.feature_importances_, max_columns)
    axes = axes_or_new(ax, 1.2 + 0.28 * len(names))
    bars = axes.barh(range(len(names)), shares, color=BLUE)
    axes.bar_label(bars, [f"{share:.1%}" for share in shares], padding=3, fontsize=8)
    name_ticks(axes.yaxis, names)
    axes.set(xlabel="importance", xlim=(0, 1.12 * shares.max()), ylim=(len(names) - 0.4, -0.6))
    return axes


def explanation(
    why: Explanation,
    row: int = 0,
    ax: Axes | None = None,
    *,
    output: object = None,
    max_columns: int = 10,
) -> Axes:
    """The way from the base value to the prediction, on `ax`, for one `row` of `why`, the result
    of `explain`. The `max_columns` that move it most have a bar each.

    `output` is a position in a table of y, or a class: by default the second of two, as in the
    other pictures, and otherwise the predicted one.
    """
    # `values` has each column's part in each prediction, as (rows, columns). With classes or a 2-D
    # y, it and the base values have a last axis for the outputs, of which one is chosen here.
    needed(why, "feature_names", "the result of explain")
    values = why.values
    row = whole("row", row, -len(values), len(values) - 1)
    parts, base, label = values[row], why.base_values[row], "prediction"
    if names := why.output_names:
        classes = names[0] != "y0"  # A regression's outputs are named y0, y1, ...
        if output is None and classes and len(names) == 2:
            which = 1
        elif output is None:
            which = int((base + parts.sum(axis=0)).argmax()) if classes else 0
        elif (name := str(output) if str(output) in names else f"y{output}") in names:
            which = names.index(name)
        else:
            refuse("output", output, f"one of {names if classes else list(range(len(names)))}")
        label = f"{'probability' if classes else 'prediction'} of {short(names[which])}"
        parts, base = parts[:, which], base[which]
    cells = zip(why.feature_names, why.data[row])
    labels = [f"{short(name, 24)} = {_cell_text(cell)}" for name, cell in cells]
    labels, parts = _top_and_rest(labels, parts, max_columns)
    # Draw a waterfall, in which each bar starts where the one before ends.
    axes, starts = axes_or_new(ax, 1.6 + 0.3 * len(parts)), base + parts.cumsum() - parts
    bars = axes.barh(range(len(parts)), parts, left=starts, color=np.where(parts > 0, BLUE, ORANGE))
    form = _common_format(abs(parts).max() or abs(base) or 1.0)
    axes.bar_label(bars, [f"{part:+z{form}}" for part in parts], padding=3, fontsize=8)
    axes.axvline(base, color=GREY, ls=":", lw=1, zorder=0)
    axes.axvline(end := base + parts.sum(), color=GREY, lw=1, zorder=0)
    name_ticks(axes.yaxis, labels, 52)
    axes.use_sticky_edges = False
    axes.set(xmargin=0.22, ylim=(len(parts) - 0.4, -0.6))
    axes.set_title(f"from the base value {base:z{form}} to {end:z{form}}", fontsize=10)
    axes.set_xlabel(label, **LITERAL)
    return axes


def partial_dependence(model: Predictor, X: Any, column: str | int, ax: Axes | None = None) -> Axes:
    """The `model`'s mean prediction for rows of X when all get one value in `column`, on `ax`.

    `column` is a name or a position, and its values come from X. Faint lines are single rows.
    """
    fitted = needed(model, "model_", "an estimator or a member")
    schema, names = fitted.schema, output_names(fitted) or ["mean"]
    frame = schema.frame(X, type(model).__name__)
    position = _position(schema, column)
    # A *donor* is a row of X whose cell in this column is given to all sampled rows. The donors are
    # chosen by the column's first feature. One more gives a missing cell, if there is any.
    table, first = schema.read(frame), int(schema.sources.searchsorted(position))
    feature, levels = table[first], schema.levels[first]
    donors = _donor_rows(feature, levels is not None)
    missing = np.flatnonzero(np.isnan(feature))[:1]
    rows = np.random.default_rng(0).permutation(frame.shape[0])[:_ROWS]
    # If X is a dict or a list of dicts (`keyed`), it becomes one dict of columns.
    X = dict(zip(frame.names or (), frame.data)) if frame.keyed else X

    def predicted(donor: int) -> np.ndarray:
        """The sampled rows' predictions, if all get the column's cell of the row `donor`."""
        origins = np.tile(rows, (frame.shape[1], 1))  # (columns, rows): each cell's row in X.
        origins[position] = donor
        return fitted(take_cells(X, origins)).reshape(len(rows), -1)

    # `curves` is (donors, rows, outputs). Of two classes, only the second is drawn.
    curves = np.array([predicted(donor) for donor in (*donors, *missing)])
    axes = axes_or_new(ax, max(4.5, 1 + 0.18 * len(curves)) if levels else 4.5)
    cells, label = as_cells(schema, table[:, donors])[:, position].tolist(), "prediction"
    if hasattr(model, "classes_"):
        label = "probability"
        if len(names) == 2:
            curves, label, names = curves[..., 1:], f"probability of {short(names[1])}", ["mean"]
    # A category gets a dot for each level, down the y axis. A number gets curves along x.
    name_axis, value_axis = (axes.yaxis, axes.xaxis) if levels else (axes.xaxis, axes.yaxis)
    means = curves.mean(axis=1).T
    if levels:
        for name, mean in zip(names, means):
            axes.plot(mean, range(len(mean)), "o", label=name)
        name_ticks(axes.yaxis, [*cells, *["(missing)"] * len(missing)])
        axes.set_ylim(len(curves) - 0.5, -0.5)
        axes.grid(axis="y", alpha=0.3)
        if (count := len(np.unique(feature[feature >= 0]))) > len(donors):
            axes.set_title(f"the {len(donors)} commonest of {count:,} levels", fontsize=10)
    else:
        _draw_curves(axes, cells, curves, names)
    name_axis.set_label_text(short(schema.column_name(position), 60), **LITERAL)
    value_axis.set_label_text(label, **LITERAL)
    legend(axes, fontsize=8)
    return axes


def _draw_curves(axes: Axes, cells: list[Any], curves: np.ndarray, names: list[str]) -> None:
    """Draw the mean prediction against a column's values, and faint lines for single rows.

    `curves` is (cells, rows, outputs). One further entry at its end is for a missing cell.
    """
    if hasattr(cells[0], "total_seconds"):  # Durations are drawn in hours.
        cells = [cell.total_seconds() / 3600 for cell in cells]
        axes.xaxis.set_major_formatter("{x:g} h")
    marker, across = "o" if len(cells) < 12 else "", axes.get_yaxis_transform()
    for name, mean in zip(names, curves.mean(axis=1).T):
        [line] = axes.plot(cells, mean[: len(cells)], lw=2, label=name, marker=marker)
        for if_missing in mean[len(cells) :]:
            axes.axhline(if_missing, color=line.get_color(), ls="--", lw=1)
            axes.text(0.99, if_missing, "if missing\n", ha="right", transform=across, **TEXT)
    if len(names) == 1:
        axes.plot(cells, curves[: len(cells), :, 0], c=GREY, lw=0.5, alpha=0.1, zorder=1)
    if hasattr(cells[0], "year"):
        date_ticks(axes.xaxis)


def _position(schema: Schema, column: str | int) -> int:
    """The position of a column that is given by name or position. The model must read it as a
    number, a time or a category."""
    names = list(map(schema.column_name, range(schema.n_columns)))
    if isinstance(column, str) and column not in names:
        refuse("column", column, f"a position, or a name such as {names[0]!r}")
    position = names.index(column) if isinstance(column, str) else column
    position = whole("column", position, 0, len(names) - 1)
    if position not in schema.sources:
        raise ValueError(f"The model does not read the column {names[position]!r}.")
    if any(text.column == position and not text.is_category for text in schema.texts):
        raise ValueError(f"The column {names[position]!r} is free text: see summary() for words.")
    return position


def _donor_rows(feature: np.ndarray, coded: bool) -> np.ndarray:
    """The rows whose values of `feature` are tried: the commonest levels if it is `coded` as a
    category, and otherwise evenly spaced quantiles from 1 % to 99 %."""
    values, rows, counts = np.unique(feature, return_index=True, return_counts=True)
    rows, counts = rows[~np.isnan(values)], counts[~np.isnan(values)]
    if not len(rows):
        raise ValueError("Every cell of that column is missing or unknown in X.")
    if coded or len(rows) <= _MAX_VALUES:
        return rows[np.sort(np.argsort(-counts, kind="stable")[:_MAX_VALUES])]
    shares = np.linspace(0.01, 0.99, _MAX_VALUES)
    return rows[np.unique(counts.cumsum().searchsorted(shares * counts.sum()))]


def _top_and_rest(names: list[str], values: np.ndarray, count: int) -> tuple[list[str], np.ndarray]:
    """The `count` entries of largest absolute value, and one more for the sum of the rest."""
    top, rest = np.split(np.argsort(-abs(values), kind="stable"), [whole("max_columns", count, 1)])
    names, shown = [names[i] for i in top], values[top]
    if not len(rest):
        return names, shown
    return [*names, f"({len(rest):,} more)"], np.append(shown, values[rest].sum())


def _common_format(largest: float) -> str:
    """A format with the decimals that give `largest` four digits; or scientific, far from 1."""
    if not 1e-4 <= largest < 1e12:
        return ".3e"
    return f",.{max(3 - int(np.floor(np.log10(largest))), 0)}f"


def _cell_text(value: object) -> str:
    text = short(value, 26).removesuffix(" 00:00:00")
    return "(missing)" if text in ("nan", "None", "NaT", "<NA>") else text
