"""Dicts and lists of dicts, matched to a model's columns by their keys."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NoReturn


def matched(
    X: Any, columns: Mapping[str, str], read: Sequence[str], complete: Collection[str]
) -> Any:
    """X with only the model's `columns`, which has each one's name by key, if X is made of dicts.

    A key that is `read` may be left out for a gap, unless that looks like a mistake. It does if a
    similar key stands in its place, or if no row has it while other keys came or it was `complete`.
    """
    rows = [X] if isinstance(X, Mapping) and not hasattr(X, "tocsr") else X  # DOK is a dict.
    if not isinstance(rows, list | tuple) or not all(
        issubclass(kind, Mapping) for kind in set(map(type, rows))
    ):
        return X
    absent, others, layouts = list(read), dict[str, None](), dict.fromkeys(map(tuple, rows))
    if list(layouts) == [tuple(columns)]:
        return X
    for keys in (tuple(map(str, layout)) for layout in layouts):
        given, unknown = set(map(columns.get, keys)), [key for key in keys if key not in columns]
        absent = [name for name in absent if name not in given]
        others |= dict.fromkeys(unknown)
        folded = {key.casefold(): key for key in unknown}
        for name in read:
            if name not in given and (alike := get_close_matches(name.casefold(), folded, 1, 0.75)):
                _refuse_absent([name], [folded[alike[0]]])
    if rows and (doubtful := [name for name in absent if others or name in complete]):
        _refuse_absent(doubtful, others)
    blank = {read[0]: None} if rows is not X and rows else {}  # A row of only gaps is a row.
    kept = [blank | {columns[str(k)]: row[k] for k in row if str(k) in columns} for row in rows]
    return kept if rows is X else kept[0]


def _refuse_absent(names: Sequence[str], others: Iterable[str]) -> NoReturn:
    lacking, unknown = (", ".join(map(repr, list(keys)[:5])) for keys in (names, others))
    instead = f", and has {unknown}, which the model does not know" * bool(unknown)
    raise ValueError(f"X lacks the key {lacking}{instead}. For a missing cell, pass None.")
