"""GEMS over any models' out-of-fold predictions."""

from dataclasses import replace

import numpy as np

from evoens.data.folds import Portion, make_folds, read_groups
from evoens.data.predictions import Layout
from evoens.data.sample import Sample
from evoens.data.weighting import counted
from evoens.gems.language import Language, read_nodes
from evoens.gems.metrics import Metric, check_metric, make_metric
from evoens.gems.rivals import compare
from evoens.gems.search import evolve
from evoens.model.fences import beyond, fenced
from evoens.model.results import BlendResult
from evoens.options import SearchOptions
from evoens.preprocessing.gross_errors import trust
from evoens.preprocessing.tails import plausible_limit
from evoens.preprocessing.totals import totals
from evoens.runtime.run import Run
from evoens.stacking.calibration import calibrated


def search(
    layout: Layout,
    outputs: np.ndarray,
    sample: Sample,
    options: SearchOptions,
    cv: object,
    groups: object,
    run: Run,
    rng: np.random.Generator,
) -> BlendResult:
    """For `outputs` (members, outputs, rows). With a `cv`, it is compared with simpler blends."""
    check_metric(options.metric, sample.classify)
    language = Language(
        layout.names, read_nodes(options.nodes, sample.classify, len(sample.targets))
    )
    grouping, factors = read_groups(groups, len(sample)), np.ones(len(sample))
    fences = {} if sample.classify else _fences(layout.names, outputs, sample)
    if fences:
        outputs = np.array(fenced(list(outputs), [fences.get(name) for name in layout.names]))
    # The members' predictions take the place of columns.
    described = replace(sample, table=outputs.reshape(-1, len(sample))[:64])
    if not sample.classify:
        factors = trust(described, sample.targets, np.median(outputs, axis=0) - sample.targets)
        factors[totals(sample, sample.targets)] = 0.0
    described = counted(replace(described, row_weights=sample.row_weights * factors))[0]
    sample = replace(sample, row_weights=described.row_weights)

    def measured_on(rows: np.ndarray) -> Metric:
        return make_metric(
            options.metric or "squared_error",
            outputs.take(rows, axis=2),
            sample.targets[:, rows],
            sample.row_weights[rows],
            sample.labels[rows] if sample.classify else None,
            layout.present,
        )

    metric, fraction = measured_on(sample.used), 1.0 if cv is None else 0.3
    mix, history = evolve(language, metric, options, rng, run, fraction)
    folds = [] if cv is None else make_folds(cv, sample, grouping, rng, auto=5)
    pairs = ((measured_on(fold.train), measured_on(fold.test)) for fold in folds)
    comparison = compare(language, pairs, len(folds), options, rng, run)
    blended = mix(list(metric.members))
    used, mix = mix.pruned()
    return BlendResult(
        layout=layout,
        used=tuple(layout.names[i] for i in used),
        mix=mix,
        metric=metric.name,
        loss=metric.of_outputs(blended),
        losses=dict(zip(layout.names, metric.singles.tolist())),
        n_rows=len(sample.used),
        comparison=comparison,
        intervals=calibrated(
            sample, Portion(sample.used, sample.row_weights[sample.used]), blended
        ),
        history=history,
        discounted={int(row): float(factors[row]) for row in np.flatnonzero(factors < 1)},
        cut_short=run.cut_short,
        fences=fences,
    )


def _fences(names: tuple[str, ...], outputs: np.ndarray, sample: Sample) -> dict[str, np.ndarray]:
    """The range of y, for each member with a prediction far outside it and its usual errors.

    A member that is often that far off is just a poor one.
    """
    y = sample.targets[:, sample.used]
    sizes = abs(y - np.median(y, axis=1, keepdims=True))
    plausible = [values[own <= plausible_limit(own)] for values, own in zip(y, sizes)]
    fence = np.array([[values.min(), values.max()] for values in plausible]).T[:, :, None]
    inside, fences = beyond(y, fence) == 0, {}
    for name, member in zip(names, outputs):
        own = member[:, sample.used]
        far = inside & (beyond(own, fence) > 0)
        errors = abs(own - y)
        wild = far & (errors > 5 * np.quantile(errors, 0.9, axis=1, keepdims=True, method="lower"))
        # In a long tail, a true mean may well be twice the largest y so far.
        wild &= abs(own - fence.mean(axis=0)) > 2 * np.ptp(fence, axis=0)
        if wild.any() and far.mean() <= 0.1:
            fences[name] = fence
    return fences
