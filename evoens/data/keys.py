"""Matching the keys of a dict, or of a list of dicts, to a model's columns."""

# The Python export holds a copy of this file, so it must not import evoens.

from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NoReturn


def matched(
    X: Any, columns: Mapping[str, str], read: Sequence[str], complete: Collection[str]
) -> Any:
    """X with only the keys that the model knows. Any X but a dict or a list of dicts is unchanged.

    `columns` maps each accepted key to its column's name, `read` names the columns that the model
    uses, and `complete` those that were never missing in training.

    An absent key means a missing value, but is refused as a likely mistake if the row has a similar
    unknown key. It is also refused if no row has it, and any key is unknown or it is `complete`.
    """
    rows = [X] if isinstance(X, Mapping) and not hasattr(X, "tocsr") else X  # Not SciPy's DOK.
    kinds = set(map(type, rows)) if isinstance(rows, list | tuple) else set()
    if not kinds or not all(issubclass(kind, Mapping) for kind in kinds):
        return X
    # A layout is the keys of a row. Dicts serve here as sets that keep their order.
    layouts = dict.fromkeys(map(tuple, rows))
    if list(layouts) == [tuple(columns)]:  # Every row has exactly the model's keys.
        return X
    unseen = list(read)  # The columns that no row so far has had.
    unknown_keys: dict[str, None] = {}
    for layout in layouts:
        given = {columns.get(str(key)) for key in layout}
        unknown = {key.casefold(): key for key in map(str, layout) if key not in columns}
        unseen = [name for name in unseen if name not in given]
        unknown_keys |= dict.fromkeys(unknown.values())
        for name in (name for name in read if name not in given):
            if similar := get_close_matches(name.casefold(), unknown, n=1, cutoff=0.75):
                _refuse_absent([name], [unknown[similar[0]]])
    if refused := [name for name in unseen if unknown_keys or name in complete]:
        _refuse_absent(refused, unknown_keys)
    blank = {read[0]: None} if rows is not X else {}  # So that an empty dict is still a row.
    kept = [blank | {columns[str(k)]: row[k] for k in row if str(k) in columns} for row in rows]
    return kept if rows is X else kept[0]  # A single dict was wrapped in a list above.


def _refuse_absent(names: Sequence[str], others: Iterable[str]) -> NoReturn:
    """Raise the error for the absent keys `names`, and show the unknown keys `others`."""
    lacking, unknown = (", ".join(map(repr, list(keys)[:5])) for keys in (names, others))
    instead = f", and has {unknown}, which the model does not know" if unknown else ""
    raise ValueError(f"X lacks the key {lacking}{instead}. For a missing cell, pass None.")
