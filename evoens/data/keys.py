"""Dicts and lists of dicts, matched to a model's columns by their keys."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NoReturn


def matched(
    X: Any, columns: Mapping[str, str], read: Sequence[str], complete: Collection[str]
) -> Any:
    """If X is a dict or a list of dicts, keep the keys in `columns`, renamed as that maps them.

    The model uses the columns in `read`. Leaving one out means a missing value, but is refused as
    a likely mistake if a row has a similar unknown key. So is a column that no row has, if any
    unknown key came, or if it was `complete`: never missing in training.
    """
    rows = [X] if isinstance(X, Mapping) and not hasattr(X, "tocsr") else X  # DOK is a dict.
    kinds = set(map(type, rows)) if isinstance(rows, list | tuple) else set()
    if not kinds or not all(issubclass(kind, Mapping) for kind in kinds):
        return X
    layouts = dict.fromkeys(map(tuple, rows))  # Dicts serve as sets that keep their order.
    if list(layouts) == [tuple(columns)]:
        return X
    absent = list(read)
    others: dict[str, None] = {}
    for layout in layouts:
        given = {columns.get(str(key)) for key in layout}
        unknown = {key.casefold(): key for key in map(str, layout) if key not in columns}
        absent = [name for name in absent if name not in given]
        others |= dict.fromkeys(unknown.values())
        for name in (name for name in read if name not in given):
            if alike := get_close_matches(name.casefold(), unknown, n=1, cutoff=0.75):
                _refuse_absent([name], [unknown[alike[0]]])
    if doubtful := [name for name in absent if others or name in complete]:
        _refuse_absent(doubtful, others)
    blank = {read[0]: None} if rows is not X else {}  # So that empty dicts still count.
    kept = [blank | {columns[str(k)]: row[k] for k in row if str(k) in columns} for row in rows]
    return kept if rows is X else kept[0]


def _refuse_absent(names: Sequence[str], others: Iterable[str]) -> NoReturn:
    lacking, unknown = (", ".join(map(repr, list(keys)[:5])) for keys in (names, others))
    instead = f", and has {unknown}, which the model does not know" if unknown else ""
    raise ValueError(f"X lacks the key {lacking}{instead}. For a missing cell, pass None.")
