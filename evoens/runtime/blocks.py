"""Cutting a long pass into blocks, so that its temporary arrays stay small."""

MEMORY_CELLS = 2**20  # A block of this many float64 cells takes 8 MB, however large the table is.
CACHE_CELLS = 2**16  # A block of this many stays in the processor's cache.


def blocks(count: int, cells_each: int, most_cells: int = MEMORY_CELLS) -> list[slice]:
    """Consecutive slices over `count` items, such as rows, with about `most_cells` in each slice.

    One item has `cells_each` cells. There is always at least one slice.
    """
    step = 1 + most_cells // max(cells_each, 1)
    return [slice(start, min(start + step, count)) for start in range(0, max(count, 1), step)]
