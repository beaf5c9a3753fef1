"""A wide network's training step, as a share of the fastest float32 product on this machine."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bench.report import fastest, show
from bench.tables import friedman_1
from evoens.data.folds import WeightedRows
from evoens.losses import SquaredError
from evoens.nn.wide_kernels import WHITENING_INTERVAL, multiply
from evoens.nn.wide_layers import Matrices
from evoens.nn.wide_training import Batches
from evoens.runtime.compiling import kernel
from evoens.stacking.transforms.knots import TrainingTable
from evoens.stacking.wide_networks import WideConfig, make_trainer, vector_width


@kernel
def product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """That of the wide networks."""
    multiply(a, b, out, False)


def product_rates(rows: int, inner: int, columns: int) -> tuple[float, float]:
    """The GFLOP/s of our product, and of BLAS."""
    a, b, out = matrices = Matrices([(rows, inner), (inner, columns), (rows, columns)])
    matrices.flat[:] = np.random.default_rng(0).normal(size=len(matrices.flat))
    work, repeats = 2e-9 * rows * inner * columns, 20 if rows > 512 else 500
    ours = fastest(product, a, b, out, repeats=repeats)
    return work / ours, work / fastest(np.matmul, a, b, out, repeats=repeats)


def step_seconds(config: WideConfig, n_rows: int, n_columns: int) -> float:
    """A whole step: the batch, look-up, both passes, the loss, and the updates."""
    X, y = friedman_1(n_rows, n_columns)
    rng, targets, weights = (
        np.random.default_rng(0),
        (y[None] - y.mean()) / y.std(),
        np.ones(n_rows),
    )
    train = WeightedRows(np.arange(n_rows), weights)
    training = TrainingTable(X.T, np.arange(n_columns), [None] * n_columns, targets, train)
    axes = training.axes(training.cuts(rng), config.knots, bool)
    trainer = make_trainer(config, training, axes, train.rows[:0], SquaredError(), rng)
    batches, schedule = Batches(weights, trainer.layers.batch, rng), np.ones(WHITENING_INTERVAL)
    mask, offsets = (
        np.ones(trainer.layers.values[-2].size, np.float32),
        np.zeros(WHITENING_INTERVAL, int),
    )

    def steps() -> None:
        """These include one update of the whitenings."""
        trainer.run(
            10 * WHITENING_INTERVAL,
            batches.take(WHITENING_INTERVAL),
            schedule,
            offsets,
            mask,
            config.rate,
        )

    return fastest(steps) / WHITENING_INTERVAL


def step_rows(quick: bool, peak: float) -> Iterator[list[object]]:
    """Only the products' useful work counts: no padding, and no update of the whitenings."""
    cases = [(8000, 12, 64), (8000, 12, 96), (8000, 12, 128), (40000, 12, 128), (8000, 60, 96)]
    for n_rows, n_columns, width in cases[:1] if quick else [*cases, (600, 8, 64)]:
        config = WideConfig(width=width)
        batch, seconds = config.schedule(n_rows)[0], step_seconds(config, n_rows, n_columns)
        shapes = list(pairwise([n_columns * vector_width(n_columns), *[width] * config.depth, 1]))
        passes = sum(6e-9 * batch * n * m for n, m in shapes) / seconds
        total = passes + sum(2e-9 * n * n * m for n, m in shapes) / seconds
        yield [
            n_columns,
            width,
            batch,
            1e6 * seconds,
            total,
            100 * total / peak,
            100 * passes / peak,
        ]


def run(quick: bool) -> None:
    # The third is five networks' first layers packed into one product.
    shapes = [(128, 64, 64), (128, 96, 64), (128, 96, 320), (256, 128, 128), (1024, 1024, 1024)]
    rates = {" x ".join(map(str, shape)): product_rates(*shape) for shape in shapes}
    show("Products, in GFLOP/s", ["shape", "ours", "BLAS"], ([k, *v] for k, v in rates.items()))
    header = ["columns", "width", "batch", "µs", "GFLOP/s", "% of peak", "% without whitening"]
    show("A step of three layers", header, step_rows(quick, max(map(max, rates.values()))))
