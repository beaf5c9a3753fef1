"""Pictures of predictions against the truth.

`needed(model, name, kind)` returns that attribute, or raises an error that names the kind of model
required. `panels` gives a number of axes, and `short` cuts a label to length. `LITERAL` and `TEXT`
keep Matplotlib from reading users' text as a formula.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from evoens.data.frames import header
from evoens.data.targets import Classes, read_labels, read_quantities
from evoens.estimators.predictor import Predictor
from evoens.model.explanation import output_names
from evoens.parameters import whole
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
    panels,
    short,
)


def predicted_vs_actual(
    model: Predictor, X: Any, y: Any, ax: Axes | Sequence[Axes] | None = None
) -> Axes | list[Axes]:
    """The `model`'s predictions for X against y: a scatter, or for classes a table of counts.

    Several outputs get a panel each; `ax` may then be a list, as the result is.
    """
    score, predicted = model.score(X, y), model.predict(X)
    if hasattr(model, "classes_"):
        [axes] = panels(ax, 1)
        _draw_counts(axes, np.asarray(y).reshape(predicted.shape), predicted)
        axes.set(title=f"accuracy {score:.1%}", xlabel="actual", ylabel="predicted")
        return axes
    actual = read_quantities(y, len(predicted)).reshape(len(predicted), -1).T
    predicted = predicted.reshape(len(predicted), -1).T
    drawn = panels(ax, len(actual))
    for axes, name, truth, guess in zip(drawn, _output_names(model, y), actual, predicted):
        axes.plot(truth, guess, "o", markersize=3, alpha=0.5, color=BLUE)
        axes.axline((guess.mean(), guess.mean()), slope=1, color=GREY, lw=1)
        if len(drawn) > 1:
            score = 1 - np.mean((guess - truth) ** 2) / truth.var() if truth.var() else np.nan
        prefix = f"{short(name)}: " if len(drawn) > 1 else ""
        axes.set_title(f"{prefix}R² = {score:.4f}", **LITERAL)
        axes.set(xlabel="actual", ylabel="predicted")
    return drawn if len(drawn) > 1 else drawn[0]


def calibration(
    model: Predictor, X: Any, y: Any, ax: Axes | None = None, *, bins: int = 10
) -> Axes:
    """What the `model` promises for X against what y shows, in `bins` points on `ax`.

    For two classes that is the second's probability, and for more the predicted class's, with 95 %
    intervals. For a regression it is how often y lies below each predicted quantile.
    """
    fitted, bins = needed(model, "model_", "an estimator or a member"), whole("bins", bins, 1)
    if isinstance(target := fitted.target, Classes):
        # `chances` is (rows, classes). `codes` has each row's true class, `which` the one judged.
        chances, labels = fitted(X), target.labels
        codes, binary = target.find(read_labels(y, len(chances))), len(labels) == 2
        which = np.ones(len(codes), int) if binary else chances.argmax(axis=1)
        axes = axes_or_new(ax)
        _draw_reliability(axes, chances[np.arange(len(codes)), which], codes == which, bins)
        name = short(labels[1]) if binary else "the predicted class"
        axes.set_xlabel(f"probability of {name}", **LITERAL)
        axes.set_ylabel("share of the rows in that class")
    else:
        predict = needed(model, "predict_quantiles", "a classifier, or a regressor with intervals")
        levels = (np.arange(bins) + 0.5) / bins
        # Quantile q ends a central interval of coverage |2 q - 1|. Intervals go up to `widest`.
        if fitted.intervals is not None:
            levels = levels[abs(2 * levels - 1) <= fitted.intervals.widest]
        # `quantiles` is (rows, levels), with a last axis for several outputs.
        quantiles, axes = predict(X, levels), axes_or_new(ax)
        actual = read_quantities(y, len(quantiles)).reshape(quantiles[:, :1].shape)
        below = (actual <= quantiles).mean(axis=0)
        for name, shares in zip(_output_names(model, y), below.reshape(len(levels), -1).T):
            axes.plot(levels, shares, "o-", markersize=4, label=name)
        axes.set(xlabel="predicted quantile", ylabel="share of the rows at or below it")
        legend(axes)
    top = min(1.2 * max(axes.dataLim.max), 1.0)  # A rare class's points all lie near 0.
    axes.plot([0, 1], [0, 1], color=GREY, lw=1, zorder=0)
    axes.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.02 * top, 1.02 * top), aspect=1)
    return axes


def backtest(model: Predictor, ax: Axes | None = None) -> Axes:
    """On `ax`, how the loss of a `model` with a time column grows after the end of its training
    rows, in each backtest, beside its loss on shuffled rows."""
    if (record := needed(model, "backtest_", "an estimator")) is None:
        raise ValueError("This picture is for a model with backtests, which need a time column.")
    schema, axes = model.model_.schema, axes_or_new(ax)
    assert schema.order is not None
    # The record has an entry for each stretch of later rows: the end of training (its origin), its
    # mean time and its loss. A fit has at most two origins, so two colours suffice. `schema.order`
    # is the time column, and dates are in seconds since 1970.
    origins, times = record.origins, record.times
    if any(time.column == schema.order and time.holds_dates for time in schema.times):
        origins, times = (seconds.astype("M8[s]") for seconds in (origins, times))
        date_ticks(axes.xaxis)
    for origin, colour in zip(np.unique(origins), (BLUE, ORANGE)):
        rows, label = origins == origin, f"trained up to {short(origin.item())}"
        label = label.removesuffix(" 00:00:00")
        axes.plot(times[rows], record.losses[rows], "o-", markersize=4, color=colour, label=label)
        axes.axvline(origin, color=colour, ls=":", lw=1)
    axes.axhline(record.shuffled_loss, color=GREY, ls="--", lw=1, label="shuffled rows")
    axes.set_xlabel(short(schema.column_name(schema.order)), **LITERAL)
    axes.set(ylabel=model.model_.loss_name, ylim=(0, None))
    legend(axes)
    return axes


def _draw_reliability(axes: Axes, chances: np.ndarray, hits: np.ndarray, bins: int) -> None:
    """Draw the share of `hits` against the predicted `chances`, in bins of equally many rows. Each
    bin has Wilson's 95 % interval."""
    edges = np.quantile(chances, np.arange(1, bins) / bins)
    _, which, n = np.unique(edges.searchsorted(chances), return_inverse=True, return_counts=True)
    promised, seen, z = np.bincount(which, chances) / n, np.bincount(which, hits) / n, 1.96
    # `n` counts each bin's rows, and 95 % of a normal distribution lies within z of its mean.
    centre = (n * seen + z**2 / 2) / (n + z**2)
    reach = z * np.sqrt(n * seen * (1 - seen) + z**2 / 4) / (n + z**2)
    axes.plot(promised, seen, "o-", markersize=4, color=BLUE)
    axes.vlines(promised, centre - reach, centre + reach, color=BLUE, alpha=0.35)


def _draw_counts(axes: Axes, actual: np.ndarray, predicted: np.ndarray) -> None:
    """Draw the confusion matrix, with the actual class across and the predicted class down."""
    labels, codes = np.unique(np.concatenate([actual, predicted]), return_inverse=True)
    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (codes[len(actual) :], codes[: len(actual)]), 1)
    axes.imshow(counts, cmap="Blues")
    for row, column in np.argwhere(counts):
        colour = "white" if 2 * counts[row, column] > counts.max() else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", color=colour, **TEXT)
    for axis in (axes.xaxis, axes.yaxis):
        name_ticks(axis, labels)


def _output_names(model: Predictor, y: object) -> list[str]:
    """The column labels of y if it is a data frame; else the model's y0, y1, ..., or just y."""
    return list(map(str, header(y) or output_names(model.model_) or ["y"]))
