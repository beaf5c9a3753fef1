"""Columns of free text: recognising them, holding their cells in a fit, and reading them later."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from unicodedata import normalize

import numpy as np

from evoens.data import PlainData
from evoens.data.cells import Column, excerpt_of
from evoens.data.levels import FEW_LEVELS, has_addresses, has_recurring_cells
from evoens.data.words import Scorer, caseless, letters

_SENTENCE = 8  # The fewest words of a sentence. A label, such as a job title, has fewer.
# Thai, Lao, Burmese, Khmer, Chinese and Japanese have no spaces between their words.
_UNSPACED = r"\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff"


@dataclass(frozen=True, eq=False)
class TextColumn(PlainData):
    """What a model keeps to turn a column of text into features: a few scores, and the length.

    A *score* is a ridge regression's prediction of a target from the text's *terms*, which are its
    words, pairs of words and fragments of words.

    - `column`: the position in the user's table.
    - `vocabulary`: the terms as UTF-8 bytes, one term to a line.
    - `idf` (terms,): the inverse document frequencies.
    - `weights` (scores, terms): the regression's coefficients times `idf`.
    - `limits` (2, scores): the lowest and highest value, to which each score is clipped.
    - `is_category`: the column is read as a category too, whose code precedes the scores.
    - `n_rows`: the most rows that have trained the weights, over the first fit and any warm starts.
      A warm start on far fewer rows keeps the weights, where it would otherwise learn them anew.
    - `any_script`: words follow Unicode's categories, and a text without a known word is missing.
      It is False only in version 3 files.
    """

    column: int
    vocabulary: np.ndarray
    idf: np.ndarray
    weights: np.ndarray
    limits: np.ndarray
    is_category: bool = False
    n_rows: int = 0
    any_script: bool = False

    @property
    def parts(self) -> list[str]:
        """The names of the features."""
        count = len(self.weights)
        return [*(f"score{k}" if count > 1 else "score" for k in range(count)), "length"]

    @property
    def terms(self) -> list[str]:
        """Words, pairs of words and fragments. A space marks where a word starts or ends."""
        return self.vocabulary.tobytes().decode(errors="surrogatepass").splitlines()

    @cached_property
    def scorer(self) -> Scorer:
        """The function from texts to features (scores + 1, texts), of which the length is last."""
        return Scorer(self.terms, self.idf, self.weights, self.limits, self.any_script)

    def read(self, column: Column) -> list[np.ndarray]:
        """The features of the column's cells, each as a vector."""
        texts, codes = column.distinct  # The distinct cells, and each row's index among them.
        return list(self.scorer(texts)[:, codes])

    def word_effects(self) -> tuple[list[str], np.ndarray]:
        """The whole words, and their effects (scores, words), for the model's summary.

        An effect is a word's summed weight times the standard deviation of its presence in a row.
        """
        # A whole word is a term like " cat ", unlike the pair " not good " or the fragment " ca".
        whole = {k: t.strip() for k, t in enumerate(self.terms) if t == f" {t.split()[0]} "}
        words = list(whole.values())
        shares = np.exp(1 - self.idf[list(whole)].astype(float))  # idf = 1 - log(share of rows)
        spreads = np.sqrt(shares * (1 - shares).clip(0))
        # `sums` adds up each word's own weight and its fragments'. Its last row is the length.
        return [normalize("NFC", w) for w in words], self.scorer.sums(words)[:-1] * spreads


@dataclass(frozen=True, eq=False)
class Documents:
    """The cells of a column that a fit will try as free text.

    `column` is the position in the user's table, `texts` has the distinct cells, sorted, and
    `codes` each row's index into `texts`. A missing cell is the empty text. `keeps_levels` says
    that the user also listed the column in `categorical`, so it stays a category beside its scores.
    """

    column: int
    texts: list[str]
    codes: np.ndarray
    keeps_levels: bool = False

    @classmethod
    def of(cls, index: int, column: Column) -> "Documents":
        """Collect the cells of the column at position `index`."""
        cells, codes = column.distinct
        texts, ranks = np.unique(np.array([c or "" for c in cells], object), return_inverse=True)
        return cls(index, texts.tolist(), ranks[codes], column.declared_categorical)

    def take(self, rows: np.ndarray) -> "Documents":
        """The rows at the given positions."""
        return replace(self, codes=self.codes[rows])


def is_wordy(column: Column) -> bool:
    """Whether a column is worth trying as text: it has many distinct cells of several words.

    Ids and codes have too few words. A column with e-mail addresses needs a sentence in the average
    cell, so that a list of names and addresses is not stored as a vocabulary.
    """
    if column.is_numeric or column.values.dtype.kind in "mM" or len(column.texts) <= FEW_LEVELS:
        return False
    return _mean_words(column) >= (_SENTENCE if has_addresses(column) else 2)


def is_prose(column: Column) -> bool:
    """Whether a column holds sentences that repeat too seldom to be the levels of a category."""
    has_sentences = is_wordy(column) and _mean_words(column) >= _SENTENCE
    return has_sentences and not has_recurring_cells(column)


def _mean_words(column: Column) -> float:
    """The mean number of words in the column's distinct cells.

    Only two or more letters with no digit beside them count, so that a code like AB12 is no word.
    In a script without spaces, any two characters count as one.
    """
    letter = letters()
    word = re.compile(
        rf"[{_UNSPACED}]{{2}}|(?<![{letter}_])(?:(?!\d)[{letter}]){{2,}}(?![{letter}_])"
    )
    return float(np.mean([len(word.findall(caseless(text))) for text in excerpt_of(column.texts)]))
