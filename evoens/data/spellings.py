"""Joining the levels, or class labels, that differ only by case, spaces or invisible marks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from unicodedata import normalize

from evoens.data.warning import warn

MIN_ROWS = 3
"""A value that this many rows hold *recurs*: it is no typing error, and points at no single row."""


def tidy(text: str) -> str:
    """The text as a spreadsheet shows it: no stray spaces, and accents in one Unicode form."""
    return normalize("NFC", " ".join(text.replace("\u200b", "").replace("\ufeff", "").split()))


def folded(text: str) -> str:
    """The tidy text without case, which is equal for all spellings of a level."""
    return tidy(text).casefold()


def usual_spellings(counts: Mapping[str, int], join_cases: bool = True) -> dict[str, str]:
    """Map each text to the spelling that stands for it. `counts` has each text's number of rows.

    Texts that look identical become the commonest among them. With `join_cases`, a rare text also
    joins a text that differs only by case, if exactly one such text recurs.
    """
    usual, totals = dict[str, str](), Counter[str]()
    for group in _group_by(counts, tidy):
        commonest = min(group, key=lambda text: (-counts[text], text != tidy(text), text))
        usual |= dict.fromkeys(group, commonest)
        totals[commonest] = sum(counts[text] for text in group)
    joined: dict[str, str] = {}
    for group in _group_by(totals, folded) if join_cases else ():
        recurring = [text for text in group if totals[text] >= MIN_ROWS]
        if len(recurring) == 1:
            joined |= dict.fromkeys(group, recurring[0])
    return {text: joined.get(usual[text], usual[text]) for text in counts}


def warn_of_spellings(label: str, usual: Mapping[str, str]) -> None:
    """Warn of texts that were joined to a spelling in another case, and of those that were not.

    `usual` is a result of `usual_spellings`, and `label` names the column.
    """
    joined = [f"{text!r} as {new!r}" for text, new in usual.items() if tidy(text) != tidy(new)]
    groups = _group_by(dict.fromkeys(usual.values()), folded)
    apart = [" and ".join(map(repr, sorted(group))) for group in groups if len(group) > 1]
    if joined:
        warn(
            f"{label} holds stray spellings of under {MIN_ROWS} rows each, and reads "
            f"{'; '.join(joined[:5])}."
        )
    if apart:
        warn(
            f"{label} holds values that differ only by case, and they are kept apart: "
            f"{'; '.join(apart[:5])}. If they mean the same, spell them alike."
        )


def _group_by(texts: Iterable[str], key: Callable[[str], str]) -> Iterable[list[str]]:
    """The texts in groups that have an equal `key`."""
    groups = defaultdict(list)
    for text in texts:
        groups[key(text)].append(text)
    return groups.values()
