"""Text as words and their terms, and the scores that a model gives it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain, count
from unicodedata import normalize

import numpy as np

# A word is a run of digits and of the letters of alphabets, which lie below U+2000. Any other
# character, such as a mark, an emoji or a Chinese one, is a word alone. So is an e-mail address.
_LETTERS = r"0-9a-z\xc0-\u1fff"
_ADDRESS = rf"[{_LETTERS}._%+'-]{{1,64}}@[{_LETTERS}][{_LETTERS}.-]*"
_WORD = re.compile(rf"{_ADDRESS}|([{_LETTERS}]+|.)")  # An address leaves the group empty.
_FRAGMENT_SIZES = (3, 4)
_BLOCK = 2**10  # So many texts' words stay in the processor's cache.


def caseless(text: str) -> str:
    """Without case, and with each accent as a character of its own."""
    return normalize("NFD", text).casefold()


def terms_of(word: str) -> list[str]:
    """The word between two spaces, and the character n-grams of that."""
    whole = f" {word} "
    sizes = (size for size in _FRAGMENT_SIZES if size < len(whole))
    return [whole] + [whole[i : i + size] for size in sizes for i in range(len(whole) - size + 1)]


def tokenised(texts: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The distinct words, and the position among them of every word of the texts in turn.

    Word 0 is empty, and ends every text. An e-mail address is the word "@".
    """
    words = defaultdict(count(1).__next__, {"": 0})

    @cache  # Most runs of characters between spaces recur, so each is cut into words only once.
    def positions(run: str) -> list[int]:
        return [words[word or "@"] for word in _WORD.findall(caseless(run))] or [0]

    runs = chain.from_iterable([*text.split(), ""] for text in texts)
    codes = np.fromiter(chain.from_iterable(map(positions, runs)), np.int64)
    return list(words), codes


class Scorer:
    """Gives each text its scores, and then the logarithm of its length in words.

    A text's scores are sum(weights) / sqrt(sum(idf ** 2)) over the occurrences of known `terms`,
    held within `limits` (2, scores). Two neighbouring words, as " not good ", are a term too.
    """

    def __init__(
        self, terms: Sequence[str], idf: np.ndarray, weights: np.ndarray, limits: np.ndarray
    ) -> None:
        self._limits, self._positions = limits, dict(zip(terms, count()))
        # An unknown term has the position -1, and so these zeros.
        self._values = np.pad(np.vstack([weights, np.square(idf, dtype=float)]), [(0, 0), (0, 1)])
        pairs = {at: term[1:-1].split(" ") for at, term in enumerate(terms) if " " in term[1:-1]}
        self._words = dict(zip(dict.fromkeys(chain(*pairs.values())), count(1)))
        keys = np.array([self._words[a] << 32 | self._words[b] for a, b in pairs.values()], int)
        self._keys = np.append(np.sort(keys), 2**62)
        self._pairs = np.append(np.array(list(pairs), int)[keys.argsort()], -1)

    def __call__(self, texts: Sequence[str | None]) -> np.ndarray:
        """As (scores + 1, texts), with NaN for None."""
        words, codes = tokenised([text or "" for text in texts])
        blocks = np.split(codes, np.flatnonzero(codes == 0)[:-1][_BLOCK::_BLOCK] + 1)
        sums, numbers = self.sums(words), np.array([self._words.get(word, 0) for word in words])
        return np.hstack([self._scores(block, sums, numbers) for block in blocks])

    def sums(self, words: Sequence[str]) -> np.ndarray:
        """Over each word's terms, of their weights and then of idf ** 2."""
        terms = list(map(terms_of, words))
        known = np.array([self._positions.get(term, -1) for term in chain(*terms)], int)
        firsts = np.cumsum([0, *map(len, terms)])[:-1]
        return np.add.reduceat(self._values[:, known], firsts, axis=1)

    def _scores(self, codes: np.ndarray, by_word: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        ends = np.flatnonzero(codes == 0)
        starts, own = np.append(0, ends[:-1] + 1), numbers.take(codes)
        keys, places = np.unique(np.roll(own, 1) << 32 | own, return_inverse=True)
        found = self._keys.searchsorted(keys)
        pairs = np.where(self._keys[found] == keys, self._pairs[found], -1)[places]
        parts = (word.take(codes) + term.take(pairs) for word, term in zip(by_word, self._values))
        *sums, squares = (np.add.reduceat(part, starts) for part in parts)
        scores = np.clip(sums / np.sqrt(squares + 1e-300), *self._limits[:, :, None])
        return np.where(ends > starts, np.vstack([scores, np.log1p(ends - starts)]), np.nan)
