"""Levels and labels that differ only by case, spaces or invisible marks."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from unicodedata import normalize

_STRAY = 0.25  # Of the rows of the usual spelling.
_GENOTYPE = re.compile(r"(([a-z])\2)+")  # AA, Aa and aa all occur, and some of them seldom.


def folded(text: str) -> str:
    """What its spellings have in common."""
    return _tidy(text).casefold()


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """For each text, the spelling that it is a stray form of, or else itself."""
    usual = {text: text for text in counts}
    for group in _alike(counts):
        group.sort(key=lambda text: (-counts[text], text != _tidy(text), text))
        for text in group:
            stray = counts[text] <= max(1, _STRAY * counts[group[0]]) < counts[group[0]]
            if stray and not _GENOTYPE.fullmatch(folded(text)):
                usual[text] = group[0]
            else:
                usual[text] = usual[next(other for other in group if _tidy(other) == _tidy(text))]
    return usual


def warn_of_alike(label: str, texts: Iterable[str]) -> None:
    """Name the texts that stay apart although they differ only by case."""
    if groups := _alike(texts):
        named = "; ".join(" and ".join(map(repr, group)) for group in groups[:5])
        warnings.warn(
            f"{label} holds values that differ only by case, and they are kept apart: {named}. "
            "If they mean the same, spell them alike.",
            stacklevel=2,
        )


def _tidy(text: str) -> str:
    return normalize("NFC", " ".join(text.replace("\u200b", "").replace("\ufeff", "").split()))


def _alike(texts: Iterable[str]) -> list[list[str]]:
    keys = {text: folded(text) for text in texts}
    sizes, groups = Counter(keys.values()), defaultdict(list)
    for text, key in keys.items():
        if sizes[key] > 1:
            groups[key].append(text)
    return list(groups.values())
