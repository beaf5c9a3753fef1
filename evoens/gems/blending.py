"""GEMS over any models' out-of-fold predictions, and simpler blends to compare it with."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from evoens.data.folds import WeightedRows, make_folds, read_groups
from evoens.data.predictions import Layout
from evoens.data.sample import Sample, weigh_rows
from evoens.data.schema import Schema
from evoens.gems.language import Language, read_nodes
from evoens.gems.metrics import Metric, check_metric, make_metric
from evoens.gems.search import evolve
from evoens.model.mix import Mix
from evoens.model.results import BlendResult
from evoens.options import SearchOptions
from evoens.runtime.run import Run
from evoens.stacking.crossfit import greedy_selection
from evoens.stacking.gross_errors import discount_gross_errors, warn_of_codes
from evoens.stacking.intervals import calibrate_intervals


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
    grouping = read_groups(groups, len(sample))
    # The members' predictions take the place of columns.
    table = outputs.reshape(-1, len(sample))[:64]
    described = replace(sample, schema=Schema(None, (None,) * len(table)), table=table)
    discounted = {} if sample.classify else discount_gross_errors(described, sample.targets)
    described = described.discounting(discounted)
    warn_of_codes(described, sample.targets)
    described = weigh_rows(described)[0]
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
        intervals=calibrate_intervals(
            sample, WeightedRows(sample.used, sample.row_weights[sample.used]), blended
        ),
        history=history,
        discounted=discounted,
        cut_short=run.cut_short,
    )


def greedy(metric: Metric, member_penalty: float = 0.0) -> np.ndarray:
    """The shares of greedy selection, in which a member costs what it costs a tree."""
    cost = member_penalty * (metric.singles.min() - metric.perfect)
    return greedy_selection(metric.of_weights, len(metric.members), member_cost=cost)[0]


def compare(
    language: Language,
    folds: Iterable[tuple[Metric, Metric]],
    n_folds: int,
    options: SearchOptions,
    rng: np.random.Generator,
    run: Run,
) -> dict[str, tuple[float, float]]:
    """Each method's mean loss and members, over `folds` of (training, held-out) metrics."""
    scores = defaultdict(list)
    count = language.n_members
    for fold, (training, held_out) in enumerate(folds):
        fraction = 1 / (n_folds - fold)
        mixes = {
            "evolved tree": evolve(language, training, options, rng, run, fraction)[0],
            "best member": Mix(np.eye(count)[training.singles.argmin()]),
            "mean of all": Mix(np.full(count, 1 / count)),
            "greedy selection": Mix(greedy(training, options.member_penalty)),
        }
        for method, mix in mixes.items():
            loss = held_out.of_outputs(mix(list(held_out.members)))
            scores[method].append((loss, len(mix.pruned()[0])))
    return {method: tuple(np.mean(pairs, axis=0).tolist()) for method, pairs in scores.items()}
