"""Levels and labels that differ only by case, spaces or invisible marks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from unicodedata import normalize

from evoens.data.warning import warn

MIN_ROWS = 3
"""A value in so many rows recurs: it is no slip of the hand, and points at no single row."""


def tidy(text: str) -> str:
    """The text as a sheet shows it: without stray spaces, and with accents in one form."""
    return normalize("NFC", " ".join(text.replace("\u200b", "").replace("\ufeff", "").split()))


def folded(text: str) -> str:
    """What its spellings have in common."""
    return tidy(text).casefold()


def usual_spellings(counts: Mapping[str, int], join_cases: bool = True) -> dict[str, str]:
    """For each text, the spelling that stands for it.

    Texts that look the same are one. With `join_cases`, one that does not recur also joins the
    only spelling in another case that does.
    """
    usual, totals = dict[str, str](), Counter[str]()
    for group in _groups(counts, tidy):
        commonest = min(group, key=lambda text: (-counts[text], text != tidy(text), text))
        usual |= dict.fromkeys(group, commonest)
        totals[commonest] = sum(counts[text] for text in group)
    joined: dict[str, str] = {}
    for group in _groups(totals, folded) if join_cases else ():
        recurring = [text for text in group if totals[text] >= MIN_ROWS]
        if len(recurring) == 1:
            joined |= dict.fromkeys(group, recurring[0])
    return {text: joined.get(usual[text], usual[text]) for text in counts}


def warn_of_spellings(label: str, usual: Mapping[str, str]) -> None:
    """Name the texts that joined another case of theirs, and those that stay apart."""
    joined = [f"{text!r} as {own!r}" for text, own in usual.items() if tidy(text) != tidy(own)]
    groups = _groups(dict.fromkeys(usual.values()), folded)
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


def _groups(texts: Iterable[str], key: Callable[[str], str]) -> Iterable[list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[key(text)].append(text)
    return groups.values()
