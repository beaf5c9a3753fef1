"""Running the kernels of `nn.kernels` over many rows: working memory, threads and interruptions.

A pass over the rows is cut into *shards*, which threads may share. The shards depend on sizes alone
and are summed in order, so the result does not depend on the number of threads. A shard is cut
further into *spans*: one span is one call of a kernel, short enough for Ctrl-C.

J is the Jacobian of the residuals with respect to the flat weights. A *unit* is an input, a neuron,
or the constant 1 that closes each layer. A kernel takes a block of `stride` rows at a time. It sums
J'J in *tiles*, laid end to end in the vector `packed`, and spreads them over a matrix at the end.
"""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evoens.nn import kernels
from evoens.nn.activations import NAMES
from evoens.nn.intrinsics import padded
from evoens.nn.network import Hidden, count_weights
from evoens.nn.solver import OutOfTime
from evoens.nn.tiling import layer_starts, tiling
from evoens.runtime.blocks import MEMORY_CELLS
from evoens.runtime.compiling import aligned
from evoens.runtime.threads import share

Array = np.ndarray
Span = tuple[int, int]

_WORK_PER_CALL = 4 * 10**9  # Multiplications: a kernel returns, and Ctrl-C is heard, within 0.2 s.
_WORK_PER_SHARD = 8 * 10**6  # A smaller shard would end before another thread had woken.
_MAX_SHARDS = 16  # Each shard has its own sums to clear and add, even on one thread.
_MIN_ROWS = 1500  # Per shard, so that clearing and adding its sums is a small part of its work.
_UNFINISHED = np.empty((0, 0))  # As `out`, it tells `add_curvature` that more rows follow.


class TrainingRows(NamedTuple):
    """Inputs (inputs, rows), targets (outputs, rows) and a positive weight for each row.

    The weights may also be (outputs, rows), as in reweighted least squares.
    """

    inputs: Array
    targets: Array
    row_weights: Array

    def take(self, rows: Array) -> "TrainingRows":
        return TrainingRows(*(part.take(rows, axis=-1) for part in self))


class Passes:
    """Computes the loss, gradient, Jacobian J and curvature J'J of networks of one shape.

    Working memory is allocated once for each thread, and suits as many rows as `rows` has, or
    fewer. While `float32` is true, the products for J'J are in single precision.
    """

    def __init__(
        self,
        hidden: Hidden,
        rows: TrainingRows,
        softmax: bool,
        float32: bool,
        expired: Callable[[], bool],
    ) -> None:
        self.sizes = (len(rows.inputs), *map(len, hidden), len(rows.targets))
        self.n_weights = count_weights(self.sizes)
        self.softmax, self.float32, self._expired = softmax, float32, expired
        starts = layer_starts(self.sizes)  # Each layer's first unit, then the number of units.
        codes = np.full(starts[-1], kernels.IDENTITY, np.int64)  # Each unit's activation.
        for start, layer in zip(starts[1:], hidden):
            codes[start : start + len(layer)] = [NAMES.index(name) for name in layer]
        self._network = starts, codes, softmax
        stride = min(kernels.BLOCK, padded(rows.targets.shape[1]))
        residuals_per_row = len(rows.targets) - int(softmax)  # The last class is implied.
        # A thread's buffers are (kinds, units, stride). The kinds are the activations' slopes, the
        # units' values, and each residual's *deltas*: its derivatives for the units' sums.
        self._shape = 2 + residuals_per_row, int(starts[-1]), stride
        self._memory: dict[object, Array] = {}

    def loss_and_gradient(
        self, weights: Array, anchor: Array, gradient: Array, rows: TrainingRows, recorded: Array
    ) -> float:
        """The loss of all `rows`. Unless `gradient` is empty, J'e is added to it, with the errors e
        at `weights`. J is at `weights` too, or at `anchor`, which geodesic acceleration passes.

        For softmax, `recorded` gets each row's weight times 1 - sum(p^2), which is the row's part
        in the curvature. Otherwise, unless empty, it gets the outputs.
        """
        self._check(weights, anchor if len(anchor) else weights)
        given = weights, anchor, rows.inputs, rows.targets, np.atleast_2d(rows.row_weights)

        def run(span: Span, worker: int, sums: Array, _: bool) -> float:
            network = *self._network, self._buffers(worker)
            return kernels.loss_and_gradient(*network, *given, *span, sums, recorded)

        work = 4 * self.n_weights + 100 * self._shape[1]  # An activation counts as 100 products.
        return self._sum_over_rows(run, rows, work, gradient)

    def jacobian(self, weights: Array, rows: TrainingRows) -> Array:
        """J' as (weights, residuals), with the residuals ordered by output, then by row."""
        self._check(weights)
        out = np.empty((self.n_weights, self._shape[0] - 2, rows.targets.shape[1]))
        network = *self._network, self._buffers(0)
        kernels.jacobian(*network, weights, rows.inputs, np.atleast_2d(rows.row_weights), out)
        return out.reshape(self.n_weights, -1)

    def curvature(self, weights: Array, rows: TrainingRows) -> tuple[Array, float]:
        """The upper triangle of J'J, which the next call overwrites, and its trace."""
        self._check(weights)
        plan, packed, out = self._curvature_arrays
        given = weights, rows.inputs, np.atleast_2d(rows.row_weights)

        def run(span: Span, worker: int, sums: Array, last: bool) -> float:
            network = *self._network, self._buffers(worker)
            scratch = self._scratch(worker)
            result = out if last else _UNFINISHED
            return kernels.add_curvature(*network, *given, *span, scratch, *plan, sums, result)

        packed.fill(0.0)
        return out, self._sum_over_rows(run, rows, len(packed), packed)

    def _sum_over_rows(
        self,
        run: Callable[[Span, int, Array, bool], float],
        rows: TrainingRows,
        work: int,
        sums: Array,
    ) -> float:
        """The total of `run(span, worker, sums, last)` over the rows, each of which costs `work`
        multiplications. In the `last` call, `sums` holds what all shards have added."""
        shards = _shards(rows.targets.shape[1], work, len(sums))
        if len(shards) == 1 and len(shards[0]) == 1:
            return run(shards[0][0], 0, sums, True)

        def of_shard(shard: int, worker: int) -> tuple[float, Array]:
            shard_sums = self._zeros(shard, len(sums)) if shard else sums
            total = 0.0
            for span in shards[shard]:
                # The deadline counts only after the rows of one full call, so short passes finish.
                if span[0] * work > _WORK_PER_CALL and self._expired():
                    raise OutOfTime
                total += run(span, worker, shard_sums, False)
            return total, shard_sums

        totals, parts = zip(*share(of_shard, len(shards)))
        for part in parts[1:]:
            sums += part
        # A last call on no rows lets `add_curvature` unpack the joined sums.
        return sum(totals) + run((0, 0), 0, sums, True)

    @cached_property
    def _curvature_arrays(self) -> tuple[tuple[Array, Array, Array], Array, Array]:
        """The index tables of the tiles, and the memory for the packed sums and for J'J."""
        plan, out = tiling(self.sizes), np.zeros((self.n_weights, self.n_weights))
        return (plan.pairs, plan.tiles, plan.first_weight), np.empty(plan.packed_size), out

    def _buffers(self, worker: int) -> Array:
        if worker not in self._memory:
            buffers = aligned(math.prod(self._shape), float).reshape(self._shape)
            starts, _, _ = self._network
            buffers[1, starts[1:] - 1] = 1.0  # The value of the constant unit of each layer.
            self._memory[worker] = buffers
        return self._memory[worker]

    def _scratch(self, worker: int) -> Array:
        """A thread's memory for the pair products of J'J, in the present precision."""
        key = worker, self.float32
        if key not in self._memory:
            kinds, units, stride = self._shape
            tiles = tiling(self.sizes).tiles
            # One row for each value and delta, for four pairs of source units, and for each pair of
            # neurons in the largest tile. Columns 0 and 1 of `tiles` are their start and stop.
            count = (kinds - 1) * units + 4 + (tiles[:, 1] - tiles[:, 0]).max()
            memory = aligned(count * stride, np.float32 if self.float32 else np.float64)
            self._memory[key] = memory.reshape(count, stride)
        return self._memory[key]

    def _zeros(self, shard: int, size: int) -> Array:
        """Zeros for a shard's sums. They are reused, since threads queue to map fresh memory."""
        key = "sums", shard, size
        if key not in self._memory:
            self._memory[key] = np.empty(size)
        self._memory[key].fill(0.0)
        return self._memory[key]

    def _check(self, *given: Array) -> None:
        """Refuse weights of the wrong length, since the kernels check no bounds."""
        for weights in given:
            if weights.shape != (self.n_weights,):
                raise ValueError(f"Expected {self.n_weights} weights, got shape {weights.shape}.")


@lru_cache(maxsize=256)
def _shards(n_rows: int, work: int, n_sums: int) -> list[list[Span]]:
    """The spans of rows of each shard, if a row costs `work` multiplications and each shard keeps
    `n_sums` sums. The number of shards is a power of two, which most numbers of threads divide."""
    most = min(n_rows * work // _WORK_PER_SHARD, n_rows // _MIN_ROWS, _MAX_SHARDS)
    # Where one shard's sums exceed `MEMORY_CELLS`, there are fewer shards, to bound the memory.
    most = max(min(most, _MAX_SHARDS * MEMORY_CELLS // (n_sums + 1)), 1)
    count = 2 ** (most.bit_length() - 1)
    step = max(_WORK_PER_CALL // work // kernels.BLOCK, 1) * kernels.BLOCK
    edges = pairwise(n_rows * shard // count for shard in range(count + 1))
    return [list(pairwise([*range(start, stop, step), stop])) for start, stop in edges]
