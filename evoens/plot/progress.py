"""Pictures of how training or a search went.

`needed(model, name, kind)` returns that attribute, or raises an error that names the kind of model
required. Models are told apart by their attributes: only a `gp.Evolution` has `recipe_names`, and
only its archive of best trees has `trees`. A *recipe* is one selection, crossover and mutation. A
*Pareto front* holds the models that no other beats on every criterion, such as size and loss.
"""

from itertools import cycle
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from evoens.plot.style import (
    BLUE,
    LITERAL,
    ORANGE,
    axes_or_new,
    legend,
    literal_legend,
    needed,
    plain_log_ticks,
    short,
)


def history(model: object, ax: Axes | None = None) -> Axes:
    """On `ax`, the loss over the iterations of an MLP, or the generations of GEMS, SelfAGP or a
    blend; or the fitness, if the `model` is a `gp.Evolution`. A ring marks the best step."""
    if hasattr(model, "recipe_names"):
        return _draw_fitness(model, axes_or_new(ax))
    record, axes = needed(model, "history_", "a model, a blend or a gp.Evolution"), axes_or_new(ax)
    # `record` has arrays with an entry for each step. `kept` is the iteration that an MLP kept,
    # counted from 1, and None for a search.
    losses, kept = record["loss"], getattr(model, "best_iter_", None)
    curves = {"training": losses}
    if "validation_loss" in record:
        curves["validation"] = record["validation_loss"]
    if "run" in record:  # The search had several runs. Each gets a curve that is NaN elsewhere.
        curves = {}
        for run, first in zip(*np.unique(record["run"], return_index=True)):
            stage = f"stage {record['stage'][first]}, " if "stage" in record else ""
            curves[f"{stage}run {run + 1}"] = np.where(record["run"] == run, losses, np.nan)
    for label, curve in curves.items():
        _draw_curve(axes, curve, label=label if len(curves) > 1 else "loss")
    if len(losses) and kept is None:
        # GEMS keeps its fittest tree, for which size counts as well as loss.
        best = int(np.argmax(record.get("best_fitness", -losses)))
        _draw_ring(axes, best + 1, losses[best], "generation")
    elif kept:
        judged = record.get("validation_loss", losses)[kept - 1]
        _draw_ring(axes, kept, losses[kept - 1] if np.isnan(judged) else judged, "iteration")
    axes.set(xlabel="generation" if kept is None else "iteration", ylabel="loss")
    if len(losses) and losses.max() > 10 * losses.min() > 0:
        axes.set_yscale("log")
        plain_log_ticks(axes.yaxis)
    legend(axes)
    return axes


def pareto_front(model: object, ax: Axes | None = None) -> Axes:
    """On `ax`, SelfAGP's trade between size and loss, with the ensemble's members; or that
    of a `SymbolicRegressor`, with its chosen formula.

    For a `model` that is a `gp.Evolution` or its archive: the first two criteria, or one and size.
    """
    if hasattr(archive := getattr(model, "archive", model), "trees"):
        return _draw_archive(archive, axes_or_new(ax))
    front = needed(model, "pareto_front_", "SelfAGP, a SymbolicRegressor or a gp.Evolution")
    axes = axes_or_new(ax)
    if hasattr(model, "formula_"):  # The model is a `SymbolicRegressor`.
        return _draw_formulas(model, front, axes)
    members = np.array([(m.n_weights, m.loss) for m in needed(model, "members_", "SelfAGP")]).T
    ensemble = needed(model, "losses_", "SelfAGP")["ensemble"]
    _draw_steps(axes, [m.n_weights for m in front], [m.loss for m in front], ensemble)
    axes.plot(*members, "o", markersize=10, mfc="none", color=ORANGE, label="members")
    axes.axhline(ensemble, color=ORANGE, ls="--", lw=1, label="their ensemble")
    axes.set(xscale="log", xlabel="weights", ylabel=front[0].model_.loss_name)
    plain_log_ticks(axes.xaxis)
    legend(axes)
    return axes


def operator_probabilities(model: object, ax: Axes | None = None) -> Axes:
    """On `ax`, each recipe's chance by generation. The `model` is SelfAGP or a `gp.Evolution`."""
    if hasattr(model, "recipe_names"):
        chances = [generation.probabilities for generation in _generations(model)]
        record = {"recipes": model.recipe_names, "probabilities": chances}
    else:
        needed(model, "self_adjusting", "SelfAGP or a gp.Evolution")  # Raises for any other model.
        record = needed(model, "history_", "SelfAGP")
    # `steps` is (generations + 1, recipes). The last generation is repeated to give it a width.
    steps, axes = np.array([*record["probabilities"], record["probabilities"][-1]]), axes_or_new(ax)
    bands = axes.stackplot(np.arange(len(steps)), steps.T, step="post", alpha=0.85)
    # A white line divides SelfAGP's runs.
    for start in np.flatnonzero(np.diff(record.get("run", [0]))):
        axes.axvline(int(start) + 1, color="white", lw=2)
    axes.set(xlabel="generation", ylabel="probability", xlim=(0, len(steps) - 1), ylim=(0, 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    # The legend leaves out the operators that all recipes share, since their names can be long.
    # `short` cuts what remains to 56 characters.
    parts = [str(name).split(", ") for name in record["recipes"]]
    shared = set(parts[0]).intersection(*parts) if len(parts) > 1 else set()
    names = [short(", ".join(p for p in recipe if p not in shared), 56) for recipe in parts]
    below_axes = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.16)}
    literal_legend(axes, bands, names, ncols=2, fontsize=8, **below_axes)
    return axes


def _draw_formulas(model: Any, front: list[Any], axes: Axes) -> Axes:
    sizes, losses = [one.size_ for one in front], [one.loss for one in front]
    _draw_steps(axes, sizes, losses)
    chosen = model.size_, losses[sizes.index(model.size_)]
    axes.plot(*chosen, "o", markersize=11, mfc="none", color=ORANGE, label="chosen")
    axes.set(xlabel="size", ylabel="held-out RMSE")
    # The title breaks only at spaces, since a number cut in two would read as another number.
    title = fill(model.formula_, 80, max_lines=3, placeholder=" …", break_on_hyphens=False)
    axes.set_title(title, fontsize=9, **LITERAL)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(axes)
    return axes


def _draw_steps(axes: Axes, sizes: list, losses: list, ensemble: float = np.inf) -> None:
    """Draw a Pareto front as steps. The loss axis is logarithmic if the losses, with that of the
    `ensemble`, span more than a factor of 3."""
    axes.step(sizes, losses, "o-", where="post", color=BLUE, markersize=4, label="Pareto front")
    if max(losses) > 3 * min(*losses, ensemble) > 0:
        axes.set_yscale("log")
        plain_log_ticks(axes.yaxis)


def _draw_fitness(evolution: object, axes: Axes) -> Axes:
    """Draw a `gp.Evolution`'s best fitness by generation; with one criterion, also the mean."""
    generations = _generations(evolution)
    # Both arrays are (criteria, generations), and higher is better.
    best = np.array([generation.best for generation in generations]).T
    mean = np.array([generation.mean for generation in generations]).T
    for criterion, colour in zip(range(len(best)), cycle((BLUE, ORANGE, "C2", "C3", "C4"))):
        name = f" of criterion {criterion}" if len(best) > 1 else ""
        _draw_curve(axes, best[criterion], label=f"best{name}", color=colour)
    _draw_ring(axes, int(best[0].argmax()) + 1, best[0].max(), "generation")
    # One wild tree can take the mean anywhere, so only the best fitness sets the limits.
    axes.set(xlabel="generation", ylabel="fitness", ylim=axes.get_ylim())
    if len(best) == 1 and (mean[0] > axes.get_ylim()[0]).any():
        _draw_curve(axes, mean[0], label="mean", color=BLUE, ls=":")
    legend(axes)
    return axes


def _draw_archive(archive: Any, axes: Axes) -> Axes:
    """Draw a `gp.Archive`: the first criterion against the second, or against the trees' sizes."""
    fitness = archive.fitness  # (trees, criteria)
    if fitness.shape[1] == 1:
        across, labels = archive.trees.sizes, {"xlabel": "nodes", "ylabel": "fitness"}
    else:
        across, labels = fitness[:, 1], {"xlabel": "criterion 1", "ylabel": "criterion 0"}
    style = "o-" if fitness.shape[1] == 2 else "o"
    axes.step(across, fitness[:, 0], style, where="pre", color=BLUE)
    axes.set(**labels)
    # If the first criterion spans orders of magnitude, use a log scale that allows either sign.
    # The scale is linear below `linthresh`, and spans at most 8 decades on each side of 0.
    magnitudes = abs(fitness[np.isfinite(fitness[:, 0]) & (fitness[:, 0] != 0), 0])
    if len(magnitudes) and magnitudes.max() > 100 * magnitudes.min():
        axes.set_yscale("symlog", linthresh=max(magnitudes.min(), 1e-8 * magnitudes.max()))
    return axes


def _generations(evolution: object) -> list:
    if not (generations := needed(evolution, "history", "a gp.Evolution")):
        raise ValueError("This gp.Evolution has no generations yet: call run first.")
    return generations


def _draw_curve(axes: Axes, values: np.ndarray, **style: Any) -> None:
    marker = "." if len(values) < 40 else ""  # Only a short curve shows its single steps.
    axes.plot(1 + np.arange(len(values)), values, marker=marker, **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_ring(axes: Axes, step: int, value: float, unit: str) -> None:
    axes.plot(step, value, "o", markersize=11, mfc="none", color="k", label=f"best: {unit} {step}")
