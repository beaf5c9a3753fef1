"""A column of text as a TF-IDF matrix of its words, pairs of words and fragments."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

import numpy as np
from scipy.sparse import block_diag, csr_array, diags_array, eye_array, hstack

from evoens.data.levels import MIN_PRIVATE_ROWS
from evoens.data.text import Documents, TextColumn
from evoens.data.words import terms_of, tokenised
from evoens.runtime.blocks import blocks

_FRAGMENT_WEIGHT = 0.35  # A word has about eight fragments, which together should weigh as it does.


@dataclass(frozen=True, eq=False)
class BagOfWords:
    """The matrix (rows, terms) is `counts` @ `spelling`, which is many times larger than they are.

    `counts` (rows, words and pairs) is divided by each row's norm, and `spelling` has the `idf` of
    the terms of each word or pair. `lengths` counts each row's words.
    """

    column: int
    terms: list[str]
    idf: np.ndarray
    counts: csr_array
    spelling: csr_array
    lengths: np.ndarray

    @classmethod
    def of(cls, documents: Documents, used: np.ndarray, n_scores: int, room: float) -> "BagOfWords":
        """With the terms that most of the `used` rows share, as many as take `room` bytes."""
        words, codes = tokenised(documents.texts)
        starts = np.append(0, np.flatnonzero(codes == 0) + 1)
        n_rows = np.bincount(documents.codes[used], minlength=len(documents.texts))
        by_word = _counted(codes, starts, len(words))[:, 1:]
        by_pair, pairs = _pairs(words, codes, starts, n_rows)
        word_terms, spelling = _spelled(words[1:])

        terms = word_terms + pairs
        counts = hstack([by_word, by_pair], "csr")
        spelling = block_diag([spelling, eye_array(len(pairs))], "csr")
        frequencies = _frequencies(counts, spelling, n_rows)
        kept = _commonest(terms, frequencies, 2 * (1 + n_scores), room)
        terms, spelling = [terms[k] for k in kept], spelling[:, kept]

        factors = [1.0 if term[0] == term[-1] == " " else _FRAGMENT_WEIGHT for term in terms]
        idf = (factors * (1 + np.log(len(used) / frequencies[kept]))).astype(np.float16)
        norms = np.sqrt(counts @ (spelling @ np.square(idf, dtype=float)))
        known = np.flatnonzero(np.diff(spelling.indptr))
        counts = diags_array(1 / np.where(norms > 0, norms, 1)) @ counts[:, known]
        return cls(
            documents.column,
            terms,
            idf,
            counts.astype(np.float32)[documents.codes],
            (spelling[known] @ diags_array(idf.astype(float))).astype(np.float32),
            np.diff(starts)[documents.codes] - 1,
        )

    @cached_property
    def repetition(self) -> np.ndarray:
        """About each row's squared norm: 1 if none of its terms repeats, and more as they do."""
        return np.maximum(self.counts.power(2) @ self.spelling.power(2).sum(axis=1), 1.0)

    def features(self, scores: np.ndarray) -> np.ndarray:
        """With the rows' `scores`, as a `TextColumn` gives them."""
        return np.where(self.lengths > 0, np.vstack([scores, np.log1p(self.lengths)]), np.nan)

    def fitted(self, coefficients: np.ndarray, scores: np.ndarray) -> TextColumn:
        """What a model keeps, for coefficients (scores, terms) and the training rows' scores."""
        vocabulary = np.frombuffer("\n".join(self.terms).encode(errors="surrogatepass"), np.uint8)
        weights = (coefficients * self.idf).astype(np.float16)
        limits = np.array([scores.min(axis=1), scores.max(axis=1)], float)
        return TextColumn(self.column, vocabulary, self.idf, weights, limits)


def _counted(codes: np.ndarray, starts: np.ndarray, width: int) -> csr_array:
    """How often each code occurs from each of the `starts` to the next."""
    ones = np.ones(len(codes), np.float32)
    counts = csr_array((ones, codes, starts), (len(starts) - 1, width), copy=True)
    counts.sum_duplicates()
    return counts


def _pairs(
    words: list[str], codes: np.ndarray, starts: np.ndarray, n_rows: np.ndarray
) -> tuple[csr_array, list[str]]:
    """The counts (texts, pairs) of the pairs of words that are not rare, and their terms."""
    keys, positions = np.unique(np.roll(codes, 1) * len(words) + codes, return_inverse=True)
    counts = _counted(positions, starts, len(keys))
    common = np.flatnonzero((n_rows @ counts >= MIN_PRIVATE_ROWS) & (keys > 0))
    pairs = zip(*np.divmod(keys[common], len(words)))
    return counts[:, common], [f" {words[first]} {words[second]} " for first, second in pairs]


def _spelled(words: list[str]) -> tuple[list[str], csr_array]:
    """The terms of these words, and their counts (words, terms)."""
    positions, terms = defaultdict[str, int](count().__next__), list(map(terms_of, words))
    codes = np.fromiter(map(positions.__getitem__, chain(*terms)), np.intp)
    return list(positions), _counted(codes, np.cumsum([0, *map(len, terms)]), len(positions))


def _frequencies(counts: csr_array, spelling: csr_array, n_rows: np.ndarray) -> np.ndarray:
    """The number of rows that have each term, given that of the rows that have each text."""
    frequencies = np.zeros(spelling.shape[1])
    for block in blocks(len(n_rows), counts.nnz // len(n_rows)):
        frequencies += n_rows[block] @ (counts[block] @ spelling).astype(bool)
    return frequencies


def _commonest(terms: list[str], frequencies: np.ndarray, extra: int, room: float) -> np.ndarray:
    """The positions of those that fit into the room, where each takes `extra` bytes and a line."""
    common = np.flatnonzero(frequencies >= MIN_PRIVATE_ROWS)
    order = common[np.argsort(-frequencies[common], kind="stable")]
    sizes = [len(terms[k].encode(errors="surrogatepass")) + 1 + extra for k in order]
    return np.sort(order[np.cumsum(sizes) <= room])
