"""The search behind `evoens.blend`: GEMS's tree over the out-of-fold predictions of any models.

A *member* is one model's predictions. A `Mix` is a combination of members: a weighted mean, or an
evolved tree. A `Language` is the grammar of the trees, with any of the user's functions as `nodes`.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from evoens.data.folds import WeightedRows, make_folds
from evoens.data.predictions import Layout
from evoens.data.sample import Sample, weigh_rows
from evoens.data.schema import Schema
from evoens.data.targets import read_groups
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


def search_blend(
    layout: Layout,
    outputs: np.ndarray,
    sample: Sample,
    options: SearchOptions,
    cv: object,
    groups: object,
    run: Run,
    rng: np.random.Generator,
) -> BlendResult:
    """Evolve a tree over the members' `outputs` (members, outputs, rows).

    `sample` holds y and the row weights, and `layout` the members' names and the form in which the
    user gave them. With a `cv`, the result also compares the tree with simpler blends, by mean
    held-out loss and mean number of members.
    """
    check_metric(options.metric, sample.classify)
    nodes = read_nodes(options.nodes, sample.classify, len(sample.targets))
    language = Language(layout.names, nodes)
    grouping = read_groups(groups, len(sample))

    # Lower the weights of rows with gross errors: far-out values of y that no feature explains.
    # Up to 64 of the members' outputs, to bound the time, stand in for the features (all numbers).
    # `discounted` maps a row to the factor on its weight. `warn_of_codes` warns of a y like -9999
    # that may mean "unknown", and `weigh_rows` caps the heaviest weights and rescales them all.
    table = outputs.reshape(-1, len(sample))[:64]
    as_table = replace(sample, schema=Schema(None, (None,) * len(table)), table=table)
    discounted = {} if sample.classify else discount_gross_errors(as_table, sample.targets)
    as_table = as_table.discount_rows(discounted)
    warn_of_codes(as_table, sample.targets)
    as_table = weigh_rows(as_table)[0]
    sample = replace(sample, row_weights=as_table.row_weights)

    def metric_on(rows: np.ndarray) -> Metric:
        return make_metric(
            options.metric or "squared_error",
            outputs.take(rows, axis=2),
            sample.targets[:, rows],
            sample.row_weights[rows],
            sample.labels[rows] if sample.classify else None,
            present=layout.present,  # Gives a user's metric its predictions in the user's shape.
        )

    # Evolve the final tree on all rows that have weight. With a `cv`, the tree gets 30 % of the
    # time, and the folds share the rest; cv="auto" means 5 folds. A metric holds the `members`'
    # outputs on its rows, and in `singles` each member's own loss.
    metric, share_of_time = metric_on(sample.used), 1.0 if cv is None else 0.3
    mix, history = evolve(language, metric, options, rng, run, share_of_time)
    folds = [] if cv is None else make_folds(cv, sample, grouping, rng, auto=5)

    scores, n_members = defaultdict(list), language.n_members
    for done, fold in enumerate(folds):
        training, held_out = metric_on(fold.train), metric_on(fold.test)
        evolved, _ = evolve(language, training, options, rng, run, 1 / (len(folds) - done))
        rivals = {
            "evolved tree": evolved,
            "best member": Mix(np.eye(n_members)[training.singles.argmin()]),
            "mean of all": Mix(np.full(n_members, 1 / n_members)),
            "greedy selection": Mix(greedy_weights(training, options.member_penalty)),
        }
        for method, rival in rivals.items():
            loss = held_out.of_outputs(rival(list(held_out.members)))
            scores[method].append((loss, len(rival.pruned()[0])))

    # Report the final tree. `pruned` gives the used members' positions, and a mix of only those.
    blended = mix(list(metric.members))
    used, mix = mix.pruned()
    weighted_rows = WeightedRows(sample.used, sample.row_weights[sample.used])
    return BlendResult(
        layout=layout,
        used=tuple(layout.names[i] for i in used),
        mix=mix,
        metric=metric.name,
        loss=metric.of_outputs(blended),
        losses=dict(zip(layout.names, metric.singles.tolist())),
        n_rows=len(sample.used),
        comparison={name: tuple(np.mean(pairs, axis=0).tolist()) for name, pairs in scores.items()},
        intervals=calibrate_intervals(sample, weighted_rows, blended),
        history=history,
        discounted=discounted,
        cut_short=run.cut_short,
    )


def greedy_weights(metric: Metric, member_penalty: float = 0.0) -> np.ndarray:
    """The members' weights by greedy selection, with the same penalty per member as a tree pays."""
    cost = member_penalty * metric.excess  # `excess` is the best member's loss above a perfect one.
    return greedy_selection(metric.of_weights, len(metric.members), member_cost=cost)[0]
