"""The tables with which exported C scores free text: vocabularies, and Unicode's case folding.

The C code is in the template "words.c". It knows a term only by its hash, which it finds by a
binary search.
"""

from functools import cache
from itertools import chain
from unicodedata import combining

import numpy as np

from evoens.data.schema import Schema
from evoens.data.words import caseless
from evoens.io.c_literals import braced, c_array

_HASH_FACTOR = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio, as in Fibonacci hashing.


def places(schema: Schema) -> np.ndarray:
    """The position of each feature in the row of numbers that the C code takes. A feature is at its
    column's position, but the scores of texts come after all columns."""
    result = schema.sources.copy()
    result[schema.from_words] = schema.n_columns + np.arange(schema.from_words.sum())
    return result


def vocabularies(schema: Schema) -> str:
    """C definitions of each text column's sorted hashes, weights and idf; empty if the model has no
    free text."""
    if not schema.texts:
        return ""
    lines, entries = [f"#define MODEL_HASH_FACTOR {_HASH_FACTOR:#x}u", *_folds()], list[str]()
    in_row = places(schema)
    for text in schema.texts:
        # C has no empty arrays, hence the term that no text has.
        hashes = np.array([*map(_hash, text.terms), 0], np.uint64)
        order = hashes.argsort()
        arrays = {
            "hashes": hashes[order],
            "weights": np.pad(text.weights.T, [(0, 1), (0, 0)])[order],
            "idf": np.pad(text.idf, (0, 1))[order],
            "limits": text.limits,
        }
        names = [f"model_{name}_{len(entries)}" for name in arrays]
        lines += map(c_array, names, arrays.values())
        first = in_row[schema.features_of(text).start]
        sizes = text.column, first, len(text.weights), len(hashes)
        entries.append(braced([*(str(int(size)) for size in sizes), *names]))
    lines.append(f"static const struct model_vocabulary model_vocabularies[] = {braced(entries)};")
    return "\n".join(lines)


def _hash(term: str) -> int:
    """The 64-bit hash of a term, as the C code computes it."""
    value = 0
    for character in term:
        value = (value + ord(character)) * _HASH_FACTOR % 2**64
    return value


@cache
def _folds() -> list[str]:
    """C definitions of the table with which C folds text as `caseless` does.

    The table has a row for each character that `caseless` changes, or that is a combining mark. A
    row holds the character, then the characters that replace it, and then zeros.
    """
    codes = chain(range(0x80, 0xAC00), range(0xD7A4, 0x30000))  # C folds ASCII and Korean itself.
    folds = {char: " " if char.isspace() else caseless(char) for char in map(chr, codes)}
    rows = [char + fold for char, fold in folds.items() if char != fold or combining(char)]
    width = max(map(len, rows))
    # A code point takes 21 bits, so a mark's class, by which C sorts the marks, fits above them.
    padded = [row.ljust(width, "\0") for row in rows]
    table = np.array([[ord(c) | combining(c) << 21 for c in row] for row in padded])
    table[:, 0] %= 2**21  # C looks a row up by the bare code point.
    return [f"#define MODEL_LONGEST_FOLD {width - 1}", c_array("model_folds", table)]
