"""Colours, axes, labels and legends that all pictures share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import LogFormatter

BLUE, ORANGE, GREY = "#2b6cb0", "#dd6b20", "#718096"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For users' text, in which a dollar sign starts no formula."""
TEXT: dict[str, Any] = LITERAL | {"va": "center", "fontsize": 8}  # For notes inside a picture.


def axes_or_new(ax: Axes | None, height: float = 4.5) -> Axes:
    """The user's axes, or those of a new figure that is `height` inches high."""
    return plt.subplots(figsize=(7.5, height), layout="constrained")[1] if ax is None else ax


def panels(ax: Axes | Sequence[Axes] | None, count: int) -> list[Axes]:
    """`count` axes to draw on. If `ax` is a list, they are its first entries. Otherwise they are a
    new grid: inside `ax`, or in a new figure if `ax` is None."""
    if not (ax is None or isinstance(ax, Axes)):
        if len(given := np.ravel(np.array(ax, object)).tolist()) < count:
            raise ValueError(f"This picture has {count} panels, but ax holds {len(given)} axes.")
        return given[:count]
    across = min(count, max(3, math.ceil(count**0.5)))
    down = math.ceil(count / across)
    if count == 1:
        return [axes_or_new(ax)]
    if ax is None:
        figure = plt.figure(figsize=(3.4 * across, 3.4 * down), layout="constrained")
        return [figure.add_subplot(down, across, 1 + k) for k in range(count)]
    ax.set_axis_off()
    # Each panel's lower left corner, as fractions of `ax`. Panels fill the rows from the top, and
    # take 0.75 of a cell's width and 0.7 of its height, to leave room for labels.
    corners = ((k % across / across, 1 - (k // across + 0.8) / down) for k in range(count))
    return [ax.inset_axes((x, y, 0.75 / across, 0.7 / down)) for x, y in corners]


def short(value: object, limit: int = 32) -> str:
    """A name or a cell as one line of at most `limit` characters.

    Floats are rounded: 3.14159 gives "3.142", and 12345.6 gives "12,346".
    """
    text = f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else str(value)
    text = f"{value:,.0f}" if isinstance(value, float) and 1e4 <= abs(value) < 1e12 else text
    text = text if text.isprintable() else repr(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def name_ticks(axis: Axis, names: Iterable[object], limit: int = 32) -> None:
    """Label the positions 0, 1, ... with users' text."""
    labels = [short(name, limit) for name in names]
    axis.set_ticks(range(len(labels)), labels, **LITERAL)


class _PlainLog(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        # The base class gives no label to ticks that would crowd the axis.
        return super().__call__(x, pos) and f"{x:g}"


def plain_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with numbers such as 4 and 0.02, and not with powers of ten."""
    axis.set_major_formatter(_PlainLog())
    # Some minor ticks get labels if there are up to 2 major ticks, and all within half a decade.
    axis.set_minor_formatter(_PlainLog(minor_thresholds=(2, 0.5)))


def date_ticks(axis: Axis) -> None:
    """Label an axis of dates as briefly as their range allows."""
    axis.set_major_locator(locator := AutoDateLocator())
    axis.set_major_formatter(ConciseDateFormatter(locator))


def legend(axes: Axes, **options: Any) -> None:
    """Add a legend if several lines have labels. The labels may be users' text."""
    # Matplotlib labels a line "_child0", "_child1", ... if it was given no label.
    lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    if len(lines) > 1:
        literal_legend(axes, lines, [short(line.get_label()) for line in lines], **options)


def literal_legend(axes: Axes, artists: Sequence[Any], labels: list[str], **options: Any) -> None:
    """Add a legend that shows `labels` as they are. Matplotlib would hide a label that starts
    with an underscore, and read one with dollar signs as a formula."""
    box = axes.legend(artists, [" "] * len(artists), frameon=False, **options)
    for text, label in zip(box.get_texts(), labels):
        text.set(text=label, **LITERAL)


def needed(model: object, attribute: str, kind: str) -> Any:
    """An attribute of `model`. If it is absent, the error names the `kind` of model needed."""
    if not hasattr(model, attribute):
        raise ValueError(f"This picture is for {kind}, after fitting; got {model!r}.")
    return getattr(model, attribute)
