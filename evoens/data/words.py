"""Cutting text into words and terms, and scoring it with a fitted model's term weights."""

# A *term* is a word, a pair of neighbouring words, or a fragment of a word. Spaces in a term mark
# the ends of words: " cat ", " not good ", " ca".
# The Python export holds a copy of this file, so it must not import evoens.

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain, count
from unicodedata import category, east_asian_width, normalize

import numpy as np

_FRAGMENT_SIZES = (3, 4)
_BLOCK = 2**10  # Texts that are scored at a time, so that the temporary arrays stay small.


def caseless(text: str) -> str:
    """The text without case, and with each accent as a separate character.

    Turkish pairs I with a dotless ı, and İ with i, so all four become i.
    """
    return normalize("NFD", text).casefold().replace("ı", "i").replace("i\u0307", "i")


def plain_caseless(text: str) -> str:
    """As `caseless`, but the Turkish letters stay apart."""
    return normalize("NFD", text).casefold()


@cache
def letter_ranges(any_script: bool = True) -> np.ndarray:
    """The first and last code point, as (ranges, 2), of the characters of which words are made.

    These are Unicode's letters, marks and digits. The wide characters from U+2000 on are left out,
    since Chinese and Japanese have no spaces, and so are the marks that only style an emoji.
    Without `any_script`, the ranges are those of the models in version 3 files.
    """
    if not any_script:
        return np.array([[48, 57], [97, 122], [0xC0, 0x1FFF]])
    characters = list(map(chr, range(0x20000)))  # All later letters are Chinese.
    is_letter = np.array([kind[0] in "LM" or kind == "Nd" for kind in map(category, characters)])
    is_letter[0x2000:] &= [east_asian_width(one) not in "WH" for one in characters[0x2000:]]
    is_letter[0xFE00:0xFE10] = is_letter[0x20D0:0x2100] = False
    return np.flatnonzero(np.diff(is_letter, append=False)).reshape(-1, 2) + np.array([1, 0])


@cache
def letters(any_script: bool = True) -> str:
    """The `letter_ranges`, written for a character class of a regular expression."""
    return "".join(f"{chr(first)}-{chr(last)}" for first, last in letter_ranges(any_script))


def is_punctuation(words: Sequence[str]) -> np.ndarray:
    """Whether each word is empty, or a mark below U+2070, which says little without any words."""
    letter = re.compile(f"[{letters()}]")
    return np.array([word < "\u2070" and not letter.match(word) for word in words], bool)


def terms_of(word: str) -> list[str]:
    """A word's terms: the word between two spaces, and the character n-grams of that string."""
    whole = f" {word} "
    sizes = (size for size in _FRAGMENT_SIZES if size < len(whole))
    return [whole] + [whole[i : i + size] for size in sizes for i in range(len(whole) - size + 1)]


def tokenise(texts: Sequence[str], any_script: bool = True) -> tuple[list[str], np.ndarray]:
    """The distinct words, and the position among them of every word of the texts in turn.

    A word's position is its *code*. Word 0 is empty, and ends every text, so ["a b", "b"] gives
    ["", "a", "b"] and the codes [1, 2, 0, 2, 0]. A word is a run of `letters`, or any other single
    character, such as a comma or an emoji. An e-mail address is the word "@".
    """
    letter, fold = letters(any_script), caseless if any_script else plain_caseless
    address = rf"[{letter}._%+'-]{{1,64}}@[{letter}][{letter}.-]*"
    pattern = re.compile(rf"{address}|([{letter}]+|.)")  # An address leaves the group empty.
    words = defaultdict(count(1).__next__, {"": 0})  # A new word gets the next code.

    @cache  # Most runs of characters between spaces recur, so each is cut into words only once.
    def positions(run: str) -> list[int]:
        return [words[word or "@"] for word in pattern.findall(fold(run))] or [0]

    runs = chain.from_iterable([*text.split(), ""] for text in texts)
    codes = np.fromiter(chain.from_iterable(map(positions, runs)), np.int64)
    return list(words), codes


class Scorer:
    """A function from texts to features: the scores, and then log(1 + number of words).

    `terms` are the known terms, `idf` their inverse document frequencies, and `weights` (scores,
    terms) their coefficients times `idf`. A score is sum(weights) / sqrt(sum(idf ** 2)) over all
    occurrences of known terms in the text, clipped to `limits` (2, scores). `any_script` is for
    `tokenise`.
    """

    def __init__(
        self,
        terms: Sequence[str],
        idf: np.ndarray,
        weights: np.ndarray,
        limits: np.ndarray,
        any_script: bool,
    ) -> None:
        self._any_script = any_script
        self._limits, self._positions = limits, dict(zip(terms, count()))
        # The rows are each score's weights and then idf ** 2. There is one column for each term,
        # and a last column of zeros, at position -1, for unknown terms.
        self._values = np.pad(np.vstack([weights, np.square(idf, dtype=float)]), [(0, 0), (0, 1)])
        # To look up pairs with NumPy, their words are numbered from 1, and a pair's key holds both
        # numbers: words 3 and 5 give 3 << 32 | 5. The keys are sorted, and end with one that is
        # larger than any other. `_pair_terms` has each key's column in `_values`.
        pairs = {at: term[1:-1].split(" ") for at, term in enumerate(terms) if " " in term[1:-1]}
        self._number = dict(zip(dict.fromkeys(chain(*pairs.values())), count(1)))
        keys = np.array([self._number[a] << 32 | self._number[b] for a, b in pairs.values()], int)
        self._pair_keys = np.append(np.sort(keys), 2**62)
        self._pair_terms = np.append(np.array(list(pairs), int)[keys.argsort()], -1)

    def __call__(self, texts: Sequence[str | None]) -> np.ndarray:
        """The features as (scores + 1, texts), with NaN for None or a text without a known word."""
        words, codes = tokenise([text or "" for text in texts], self._any_script)
        # Cut the codes into blocks of about `_BLOCK` whole texts.
        blocks = np.split(codes, np.flatnonzero(codes == 0)[:-1][_BLOCK::_BLOCK] + 1)
        sums, numbers = self.sums(words), np.array([self._number.get(word, 0) for word in words])
        known = np.arange(len(words)) > 0  # Word 0 ends a text.
        if self._any_script:
            known = (sums[-1] > 0) & ~is_punctuation(words)
        return np.hstack([self._scores(block, sums, numbers, known) for block in blocks])

    def sums(self, words: Sequence[str]) -> np.ndarray:
        """The sums of `_values` over each word's terms, as (scores + 1, words)."""
        terms = list(map(terms_of, words))
        known = np.array([self._positions.get(term, -1) for term in chain(*terms)], int)
        firsts = np.cumsum([0, *map(len, terms)])[:-1]
        return np.add.reduceat(self._values[:, known], firsts, axis=1)

    def _scores(
        self, codes: np.ndarray, by_word: np.ndarray, numbers: np.ndarray, known: np.ndarray
    ) -> np.ndarray:
        """The features of one block of texts, whose words `tokenise` gave as `codes`.

        For each distinct word, `by_word` has its `sums`, and `numbers` its number in the keys of
        pairs, or 0 if the word is in no known pair. A text needs a word that is `known`.
        """
        ends = np.flatnonzero(codes == 0)
        starts, word_numbers = np.append(0, ends[:-1] + 1), numbers.take(codes)
        # Pair each word with the one before it, and find that pair's term, or -1 if it has none.
        keys, places = np.unique(np.roll(word_numbers, 1) << 32 | word_numbers, return_inverse=True)
        found = self._pair_keys.searchsorted(keys)
        pairs = np.where(self._pair_keys[found] == keys, self._pair_terms[found], -1)[places]
        # For each row of `_values`, add each word's value to its pair's, and sum over each text.
        parts = (word.take(codes) + term.take(pairs) for word, term in zip(by_word, self._values))
        *sums, squares = (np.add.reduceat(part, starts) for part in parts)
        scores = np.clip(sums / np.sqrt(squares + 1e-300), *self._limits[:, :, None])
        has_known_word = np.logical_or.reduceat(known[codes], starts)
        return np.where(has_known_word, np.vstack([scores, np.log1p(ends - starts)]), np.nan)
