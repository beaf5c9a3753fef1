"""What exported C needs to score free text."""

from functools import cache
from itertools import chain
from unicodedata import combining

import numpy as np

from evoens.data.schema import Schema
from evoens.data.words import caseless
from evoens.io.c_literals import braced, c_array

_HASH_FACTOR = 0x9E3779B97F4A7C15


def places(schema: Schema) -> np.ndarray:
    """Where a row of C holds each feature: at its column, or for text after all columns."""
    result = schema.sources.copy()
    result[schema.from_words] = schema.n_columns + np.arange(schema.from_words.sum())
    return result


def vocabularies(schema: Schema) -> str:
    """The definitions that the template reads; empty if there is no free text."""
    if not schema.texts:
        return ""
    lines, entries = [f"#define MODEL_HASH_FACTOR {_HASH_FACTOR:#x}u", *_folds()], list[str]()
    in_row = places(schema)
    for text in schema.texts:
        # C has no empty arrays, hence the term that no text has.
        hashes = np.array([*map(_hashed, text.terms), 0], np.uint64)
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


def _hashed(term: str) -> int:
    value = 0
    for character in term:
        value = (value + ord(character)) * _HASH_FACTOR % 2**64
    return value


@cache
def _folds() -> list[str]:
    """A table of each character that is a mark or is read as others, and then those."""
    codes = chain(range(0x80, 0xAC00), range(0xD7A4, 0x30000))  # C folds ASCII and Korean itself.
    folds = {own: " " if own.isspace() else caseless(own) for own in map(chr, codes)}
    rows = [own + fold for own, fold in folds.items() if own != fold or combining(own)]
    width = max(map(len, rows))
    # A code point takes 21 bits, so a mark's class, by which C sorts the marks, fits above them.
    table = np.array(
        [[ord(c) | combining(c) << 21 for c in row.ljust(width, "\0")] for row in rows]
    )
    table[:, 0] %= 2**21  # C looks a row up by the bare code point.
    return [f"#define MODEL_LONGEST_FOLD {width - 1}", c_array("model_folds", table)]
