"""The parts of the text that `summary()` returns. Each public function returns a list of lines."""

from collections.abc import Iterable, Sequence

import numpy as np

from evoens.data.schema import Schema
from evoens.model.explanation import output_names
from evoens.model.interface import BaseMember
from evoens.model.model import Model
from evoens.model.results import Backtest

_COLUMNS_SHOWN = 10  # The most columns in the importances, and the most outputs with listed words.
_WORDS_SHOWN = 8  # The most words for one output and direction.


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Align the rows under the header. Control characters in a user's text are escaped."""
    cells = [[_cell(value) for value in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def member_table(
    model: Model, members: Sequence[BaseMember], shares: Iterable[float] | None = None
) -> list[str]:
    """Tabulate an ensemble's `members`, with their `shares` of the prediction if given."""
    header = ["member", model.loss_name, "columns", "weights", "networks"]
    rows = [(m.name, m.loss, _n_columns(model, m), m.n_weights, m.description) for m in members]
    if shares is None:
        return table(header, rows)
    with_shares = [(name, f"{share:.3f}", *rest) for (name, *rest), share in zip(rows, shares)]
    return table(["member", "share", *header[1:]], with_shares)


def importance_table(model: Model, importances: np.ndarray | None) -> list[str]:
    """Tabulate the most important columns, and sum the other columns in one line."""
    if importances is None:
        return []
    top, rest = np.split(np.argsort(-importances, kind="stable"), [_COLUMNS_SHOWN])
    rows = [(model.schema.column_name(column), f"{importances[column]:.3f}") for column in top]
    if len(rest):
        rows.append((f"({len(rest):,} more)", f"{importances[rest].sum():.3f}"))
    # This table has no title, so remove the indent that `table` adds.
    return [line[2:] for line in table(("column", "importance"), rows)]


def word_lines(model: Model) -> list[str]:
    """List, for each text column, the words that most raise each output, or lower a single one."""
    names, lines = output_names(model) or ["y"], []
    for text in model.schema.texts:
        words, effects = text.word_effects()  # `effects` is (the text's scores, words).
        rows = [(f"for {name}", effect) for name, effect in zip(names, effects)]
        if len(names) == 1:
            rows = [("for higher y", effects[0]), ("for lower y", -effects[0])]
        elif len(effects) == 1:  # One score tells two classes apart.
            rows = [(f"for {names[1]}", effects[0]), (f"for {names[0]}", -effects[0])]
        found = [
            f"  {_cell(title)}: {' '.join(map(_cell, best))}"
            for title, effect in rows[:_COLUMNS_SHOWN]
            if (best := [words[k] for k in np.argsort(-effect)[:_WORDS_SHOWN] if effect[k] > 0])
        ]
        if found:  # In a column of codes, only fragments may matter, and no whole word.
            name = _cell(model.schema.column_name(text.column))
            lines += [f"Words that count most in {name}:", *found]
    return lines


def sign_lines(schema: Schema) -> list[str]:
    """Name the columns that have a monotonic constraint, if there are any."""
    parts = []
    for wanted, verb in (1, "falls"), (-1, "rises"):
        names = [_cell(schema.column_name(c)) for c, sign in schema.monotone if sign == wanted]
        if names:
            parts.append(f"never {verb} with {', '.join(names)}")
    return [f"The prediction {'; '.join(parts)}."] if parts else []


def backtest_lines(model: Model, backtest: Backtest) -> list[str]:
    """Compare the losses on later and on shuffled rows, and say how later rows are predicted."""
    forecast, schema = model.forecast, model.schema
    assert forecast is not None and schema.order is not None
    losses = [("shuffled rows", backtest.shuffled_loss), ("later rows", backtest.loss)]
    # `trend` is the fraction of a trend that goes on. `shares` has, by name, each model whose share
    # of the prediction changes on later rows.
    trend, shares = forecast.describe(model.members)
    listed = ", ".join(f"{_cell(name)} {share:.2f}" for name, share in shares.items() if share)
    lines = [
        f"Backtests in the order of {_cell(schema.column_name(schema.order))}:",
        *table(("", model.loss_name), losses),
        f"For later rows, {trend:.0%} of any trend in time goes on.",
    ]
    return [*lines, f"Shares of the answer there: {listed}."] if listed else lines


def remarks(discounted: dict[int, float], cut_short: bool) -> list[str]:
    """Say whether the fit was stopped early, and which rows were down-weighted as errors in y.
    `discounted` maps each such row to the factor on its weight."""
    lines = ["The fit was cut short, by the time limit or the callback."] if cut_short else []
    if discounted:
        noun, rows = "rows" if len(discounted) > 1 else "row", ", ".join(map(str, discounted))
        lines.append(f"Discounted as gross errors in y: {noun} {rows}.")
    return lines


def _n_columns(model: Model, member: BaseMember) -> int:
    """How many columns of X the member reads. `sources` has the column of each feature."""
    if (features := member.features) is None:
        return model.schema.n_columns
    return len(set(model.schema.sources[features].tolist()))


def _cell(value: object) -> str:
    text = f"{value:.5g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)
