"""Columns of free text: which they are, their cells in a fit, and what a model keeps of them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from unicodedata import normalize

import numpy as np

from evoens.data.cells import Column, some
from evoens.data.levels import FEW_LEVELS, has_addresses, has_recurring_cells
from evoens.data.plain import PlainData
from evoens.data.words import Scorer

_SENTENCE = 8  # Words. A label, such as a job title, has fewer.
# Letters that no digit adjoins, as one does in a code. Thai, Lao, Burmese, Khmer, Chinese and
# Japanese have no spaces, and there two characters count as a word.
_PLAIN_WORD = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]{2}|\b[^\W\d_]{2,}\b")


@dataclass(frozen=True, eq=False)
class TextColumn(PlainData):
    """How a `column` of text becomes features: its scores, and its length.

    `vocabulary` has the terms in UTF-8, one to a line, and the arrays are as for `Scorer`. If the
    column `is_category` too, its code comes first. `n_rows` is the most rows that have taught it.
    """

    column: int
    vocabulary: np.ndarray
    idf: np.ndarray
    weights: np.ndarray
    limits: np.ndarray
    is_category: bool = False
    n_rows: int = 0

    @property
    def parts(self) -> list[str]:
        """The names of its features."""
        count = len(self.weights)
        return [*(f"score{k}" if count > 1 else "score" for k in range(count)), "length"]

    @property
    def terms(self) -> list[str]:
        """Words, pairs of words and fragments. A space marks where a word starts or ends."""
        return self.vocabulary.tobytes().decode(errors="surrogatepass").splitlines()

    @cached_property
    def scorer(self) -> Scorer:
        """The function from texts to features."""
        return Scorer(self.terms, self.idf, self.weights, self.limits)

    def read(self, column: Column) -> list[np.ndarray]:
        """Its features."""
        texts, codes = column.distinct
        return list(self.scorer(texts)[:, codes])

    def word_effects(self) -> tuple[list[str], np.ndarray]:
        """The whole words, and the spread (scores, words) that each causes over the rows."""
        whole = {k: t.strip() for k, t in enumerate(self.terms) if t == f" {t.split()[0]} "}
        words = list(whole.values())
        shares = np.exp(1 - self.idf[list(whole)].astype(float))  # idf = 1 - log(share of rows)
        spreads = np.sqrt(shares * (1 - shares).clip(0))
        return [normalize("NFC", w) for w in words], self.scorer.sums(words)[:-1] * spreads


@dataclass(frozen=True, eq=False)
class Documents:
    """A `column` that may be read as text: its distinct `texts`, sorted, and each row's position
    among them. A missing cell is the empty text. A declared category `keeps_levels`."""

    column: int
    texts: list[str]
    codes: np.ndarray
    keeps_levels: bool = False

    @classmethod
    def of(cls, index: int, column: Column) -> "Documents":
        """From the user's cells."""
        cells, codes = column.distinct
        texts, ranks = np.unique(np.array([c or "" for c in cells], object), return_inverse=True)
        return cls(index, texts.tolist(), ranks[codes], column.declared_categorical)

    def take(self, rows: np.ndarray) -> "Documents":
        """The rows at the given positions."""
        return replace(self, codes=self.codes[rows])


def is_wordy(column: Column) -> bool:
    """Whether it has many different cells, and most have several words. Ids and codes have not,
    and neither has a name beside its e-mail address."""
    if column.is_numeric or column.values.dtype.kind in "mM" or len(column.texts) <= FEW_LEVELS:
        return False
    return _mean_words(column) >= (_SENTENCE if has_addresses(column) else 2)


def is_prose(column: Column) -> bool:
    """Whether it has sentences, and too few of its rows hold one that recurs to be a category."""
    has_sentences = is_wordy(column) and _mean_words(column) >= _SENTENCE
    return has_sentences and not has_recurring_cells(column)


def _mean_words(column: Column) -> float:
    return float(np.mean([len(_PLAIN_WORD.findall(text)) for text in some(column.texts)]))
