"""A column of text as a TF-IDF matrix of its words, pairs of words and fragments.

All three are *terms*, in which a space marks the end of a word: the word " cat ", the pair
" not good ", and fragments of three or four characters, such as " ca". A term is kept only if
`MIN_PRIVATE_ROWS` rows have it, and as many of any groups, since a rarer one could identify a
person.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

import numpy as np
from scipy.sparse import block_diag, csr_array, diags_array, eye_array, hstack

from evoens.data.levels import MIN_PRIVATE_ROWS, groups_needed
from evoens.data.text import Documents, TextColumn
from evoens.data.words import is_punctuation, terms_of, tokenise
from evoens.runtime.blocks import blocks

# About 1 / sqrt(8), so that a word's fragments, about eight, together have the norm of the word.
_FRAGMENT_WEIGHT = 0.35


@dataclass(frozen=True, eq=False)
class BagOfWords:
    """The TF-IDF matrix (rows, terms) of one text column, stored as `counts` @ `spelling`.

    The two factors are many times smaller than their product, because a word's fragments are stored
    once and not for every occurrence.

    - `column`: the position in the user's table.
    - `terms`, `idf`: the terms that are kept, and their inverse document frequencies. A fragment's
      is scaled by `_FRAGMENT_WEIGHT`.
    - `counts` (rows, words and pairs): a word's or pair's count, divided by the row's norm.
    - `spelling` (words and pairs, terms): a term's count in a word or pair, times its `idf`.
    - `lengths`: each row's number of words; 0 if it has none with a kept term, except punctuation.
    """

    column: int
    terms: list[str]
    idf: np.ndarray
    counts: csr_array
    spelling: csr_array
    lengths: np.ndarray

    @classmethod
    def of(
        cls,
        documents: Documents,
        used: np.ndarray,
        n_scores: int,
        room: float,
        groups: np.ndarray | None = None,
    ) -> "BagOfWords":
        """Build the matrix from the terms that the most of the `used` rows share, and that enough
        of those rows' `groups` share.

        As many terms are kept as a model can store in `room` bytes, with `n_scores` weights for
        each. The work is done once for each of the distinct `documents.texts`, and
        `documents.codes`, each row's index into those, expands the result to rows at the end.
        """
        # Count words and pairs. `words` are the distinct words, and `codes` has the index of every
        # word of the texts in turn. Word 0 is empty and ends each text, so ["a b", "b"] gives the
        # words ["", "a", "b"] and the codes [1, 2, 0, 2, 0].
        words, codes = tokenise(documents.texts)
        starts = np.append(0, np.flatnonzero(codes == 0) + 1)
        rows_per_text = np.bincount(documents.codes[used], minlength=len(documents.texts))
        by_word = _count_codes(codes, starts, len(words))[:, 1:]
        by_pair, pairs = _count_pairs(words, codes, starts, rows_per_text)
        word_terms, spelling = _count_terms(words[1:])

        # Choose the terms. A word spells itself and its fragments, and a pair only itself.
        terms = word_terms + pairs
        counts = hstack([by_word, by_pair], "csr")
        spelling = block_diag([spelling, eye_array(len(pairs))], "csr")
        frequencies = _frequencies(counts, spelling, rows_per_text)
        if groups is not None:
            # The matrix (groups, texts) sums the counts of each group's texts into one.
            holds = csr_array(
                (np.ones(len(used)), (groups[used], documents.codes[used])),
                (groups.max() + 1, len(documents.texts)),
            )
            n_groups = _frequencies(holds @ counts, spelling, np.ones(groups.max() + 1))
            frequencies[n_groups < groups_needed(groups[used], MIN_PRIVATE_ROWS)] = 0
        # Beside its text, a term stores its idf and its weights, as float16 of two bytes each.
        kept = _commonest(terms, frequencies, 2 * (1 + n_scores), room)
        terms, spelling = [terms[k] for k in kept], spelling[:, kept]

        # Weigh the terms. Only words and pairs have a space at both ends.
        factors = [1.0 if term[0] == term[-1] == " " else _FRAGMENT_WEIGHT for term in terms]
        idf = (factors * (1 + np.log(len(used) / frequencies[kept]))).astype(np.float16)
        # The squared norm adds idf ** 2 for every occurrence, as `data.words.Scorer` does. Squaring
        # a term's count would need the large product of the two factors.
        norms = np.sqrt(counts @ (spelling @ np.square(idf, dtype=float)))
        # Drop the words and pairs that spell no kept term: the empty rows of `spelling`.
        with_terms = np.flatnonzero(np.diff(spelling.indptr))
        is_known = (np.diff(spelling.indptr)[: len(words) - 1] > 0) & ~is_punctuation(words[1:])
        lengths = (np.diff(starts) - 1) * (by_word @ is_known > 0)  # The closing 0 is no word.
        counts = diags_array(1 / np.where(norms > 0, norms, 1)) @ counts[:, with_terms]
        return cls(
            documents.column,
            terms,
            idf,
            counts.astype(np.float32)[documents.codes],
            (spelling[with_terms] @ diags_array(idf.astype(float))).astype(np.float32),
            lengths[documents.codes],
        )

    @cached_property
    def repetition(self) -> np.ndarray:
        """Roughly each row's squared norm: 1 if no term repeats in the row, and else more. The
        regression lowers the weight of a very repetitive row."""
        return np.maximum(self.counts.power(2) @ self.spelling.power(2).sum(axis=1), 1.0)

    def features(self, scores: np.ndarray) -> np.ndarray:
        """The text's features: the `scores` that a regression predicted, then the log lengths."""
        # A row without a known word is missing in all of these features.
        return np.where(self.lengths > 0, np.vstack([scores, np.log1p(self.lengths)]), np.nan)

    def fitted(self, coefficients: np.ndarray, scores: np.ndarray) -> TextColumn:
        """The `TextColumn` for a regression's `coefficients` (scores, terms).

        The extremes of the training rows' `scores` become the limits of later scores.
        """
        vocabulary = np.frombuffer("\n".join(self.terms).encode(errors="surrogatepass"), np.uint8)
        weights = (coefficients * self.idf).astype(np.float16)
        limits = np.array([scores.min(axis=1), scores.max(axis=1)], float)
        return TextColumn(self.column, vocabulary, self.idf, weights, limits, any_script=True)


def _count_codes(codes: np.ndarray, starts: np.ndarray, width: int) -> csr_array:
    """A matrix (segments, `width`) of how often each code occurs between consecutive `starts`."""
    ones = np.ones(len(codes), np.float32)
    counts = csr_array((ones, codes, starts), (len(starts) - 1, width), copy=True)
    counts.sum_duplicates()
    return counts


def _count_pairs(
    words: list[str], codes: np.ndarray, starts: np.ndarray, rows_per_text: np.ndarray
) -> tuple[csr_array, list[str]]:
    """The counts (texts, pairs) of the common pairs of neighbouring words, and their terms.

    `codes` is from `tokenise`, `starts` has where each text begins in it, and `rows_per_text` the
    number of rows that hold each text.
    """
    # A pair's key is first * len(words) + second: among 10 words, the codes 3 and 7 give 37. A
    # text's first and last words also pair with the empty word. Key 0 is an empty text.
    keys, positions = np.unique(np.roll(codes, 1) * len(words) + codes, return_inverse=True)
    counts = _count_codes(positions, starts, len(keys))
    common = np.flatnonzero((rows_per_text @ counts >= MIN_PRIVATE_ROWS) & (keys > 0))
    pairs = zip(*np.divmod(keys[common], len(words)))
    return counts[:, common], [f" {words[first]} {words[second]} " for first, second in pairs]


def _count_terms(words: list[str]) -> tuple[list[str], csr_array]:
    """The words' distinct terms, and how often each occurs in each word, as (words, terms)."""
    # `terms_of` lists a word and its fragments. `positions` gives each new term the next number.
    positions, terms = defaultdict[str, int](count().__next__), list(map(terms_of, words))
    codes = np.fromiter(map(positions.__getitem__, chain(*terms)), np.intp)
    return list(positions), _count_codes(codes, np.cumsum([0, *map(len, terms)]), len(positions))


def _frequencies(counts: csr_array, spelling: csr_array, rows_per_text: np.ndarray) -> np.ndarray:
    """The number of rows that have each term. The product is formed a block of texts at a time."""
    frequencies = np.zeros(spelling.shape[1])
    for block in blocks(len(rows_per_text), counts.nnz // len(rows_per_text)):
        frequencies += rows_per_text[block] @ (counts[block] @ spelling).astype(bool)
    return frequencies


def _commonest(terms: list[str], frequencies: np.ndarray, extra: int, room: float) -> np.ndarray:
    """The positions of the commonest terms that fit into `room` bytes, and are not too rare.

    A term takes its text, a line break and `extra` bytes.
    """
    common = np.flatnonzero(frequencies >= MIN_PRIVATE_ROWS)
    order = common[np.argsort(-frequencies[common], kind="stable")]
    sizes = [len(terms[k].encode(errors="surrogatepass")) + 1 + extra for k in order]
    return np.sort(order[np.cumsum(sizes) <= room])
