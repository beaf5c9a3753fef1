"""SelfAGP (Loseva, 2016): self-adjusting genetic programming designs an ensemble of networks,
aiming for low error and few connections.

In stage 1, each of several runs finds one best network. In stage 2, one more run finds networks
that work well together with those. Each architecture is trained into a candidate. `Blueprints`
converts between architectures and the trees that evolve, and the `Decision` combines the members'
outputs. A *recipe* is one selection, crossover and mutation; successful recipes are used more.

The `evaluator` trains architectures, and gives None for one that is given up. Its *front* has the
candidates that no other beats on both size and error, smallest first. `deadline()` is true once
time has run out. *VEGA* selects an equal share of trees by each criterion of the fitness.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.data.folds import Fold, is_random, make_folds
from evoens.model.results import Result
from evoens.options import SelfAGPOptions
from evoens.parameters import choice, listed, refuse
from evoens.runtime.run import Run
from evoens.selfagp.architecture import Architecture, Blueprints
from evoens.selfagp.decision import Decision
from evoens.selfagp.evaluator import ArchitectureEvaluator, complexity, train_finalists
from evoens.selfagp.operators import asr, edits, ladder, random_architecture
from evoens.stacking.crossfit import Candidate, finish_members, greedy_selection
from evoens.stacking.cvdata import CVData
from evoens.stacking.finishing import ensemble_fields, extrapolate
from evoens.stacking.importance import column_report
from evoens.stacking.small_networks import LMConfig
from evoens.stacking.task import Task
from evoens.stacking.transforms.imputation import fill_blanks
from evoens.stacking.transforms.text import add_text_features
from evoens.stacking.transforms.trend import fit_trend

_SHORTLIST = 30  # Members are chosen among the best networks: this many more than are needed.
_BACKTEST_STEPS = 30  # The training steps of a network in a backtest.


def fit(task: Task, options: SelfAGPOptions, run: Run, rng: Generator) -> Result:
    for name in listed(options.recombination) or [None]:  # An empty list is refused too.
        choice("recombination", name, ("one_point", "asr"))
    if task.sample.schema.monotone and options.scheme != "mean":
        refuse("scheme", options.scheme, "'mean' with monotonic_cst: the others switch members")

    # 1. Split the rows, and score any text. The paper judges a network on its own training rows.
    # By default there are 3 folds, or on a long table one split that holds out a quarter.
    sample, auto = task.sample, 3 if len(task.sample.used) <= 4500 else 0.25
    folds = (
        [] if options.cv is None else make_folds(options.cv, sample, task.sample.groups, rng, auto)
    )
    task = fill_blanks(add_text_features(task, folds, run))
    trend = fit_trend(task.sample, is_random(options.cv)) if folds else None
    data = CVData.of(task, folds or [Fold(sample.used, sample.used)], rng, trend)

    # 2. Evolve architectures in two stages, and choose the members among them. The evolution gets
    # 60 % of the time that is left.
    evaluator = ArchitectureEvaluator(run, data, options, run.until(0.6))
    decision = Decision(options.scheme, data, evaluator.encoding)
    favourites, history = evolve(evaluator, decision, options, rng)
    ensemble = choose_members(favourites, evaluator, decision, options)

    # 3. Refit. A member averages its folds' networks; a point of the front keeps only the last.
    front, outputs = evaluator.front(), decision.outputs(ensemble)
    names = {c: f"net{i + 1}" for i, c in enumerate(dict.fromkeys([*ensemble, *front]))}
    fold_members = {name: candidate.fold_members(data) for candidate, name in names.items()}
    shares = {names[candidate]: 1 / len(ensemble) for candidate in ensemble}
    columns = column_report(data, fold_members, shares, run.deadline)
    all_folds = range(len(data.splits))
    # `finish_members` takes (name, candidate, folds), and averages the networks of those folds.
    members = [(names[candidate], candidate, all_folds) for candidate in ensemble]
    points = [(names[candidate], candidate, all_folds[-1:]) for candidate in front]
    finished = tuple(finish_members(run, data, members + points, options.refit))
    networks, combiner = finished[: len(ensemble)], decision.combiner(ensemble)
    rivals = {"best network": front[-1].error}  # This is reported beside the ensemble's error.
    result = Result(
        **ensemble_fields(task, data, networks, combiner, outputs, rivals),
        columns=columns,
        history=history,
        cut_short=run.cut_short,
        n_trained=evaluator.n_tried,
        front=finished[len(ensemble) :],
    )

    # 4. Prepare for rows beyond the training rows. Backtests start from random weights, and so
    # train for longer than the search did.
    configs = [cast(LMConfig, candidate.learner) for candidate in ensemble]
    longer = [Candidate(config.resume(models=(), max_iter=_BACKTEST_STEPS)) for config in configs]
    return extrapolate(result, task, data, longer, outputs, run)


def evolve(
    evaluator: ArchitectureEvaluator, decision: Decision, options: SelfAGPOptions, rng: Generator
) -> tuple[list[Candidate], dict[str, np.ndarray]]:
    """Run both stages. Returns the candidates that the paper would choose as members, best first,
    and a history with an entry for each generation of each run."""
    records = []
    best: list[Candidate] = []  # The winner of each run of stage 1.
    blueprints, recipes = evaluator.blueprints, operators(evaluator.blueprints, options)
    rule = credit_rule(recipes, options)

    def ensemble_loss(candidate: Candidate) -> float:
        return decision.loss([*best, candidate])

    for turn in range(options.n_runs + 1):
        stage = 1 if turn < options.n_runs else 2
        parents = starting_architectures(evaluator, turn, options)
        evolution = gp.Evolution(
            first_population(blueprints, parents, options, rng),
            *recipes,
            crossover_rate=1.0 if options.operators == "paper" else 0.5,
            self_adjusting=rule,
            breed_from_archive=options.breed_from_front,
            random_state=rng,
        )
        seen: list[Candidate] = []
        evaluator.run.begin(f"stage {stage}, run {turn + 1}", options.generations)
        for _ in range(options.generations):
            # `ask` gives the generation's trees, and `tell` takes their fitness. New networks
            # inherit weights from `parents`: the last generation, or the evolution's own front.
            architectures = [blueprints.decode(tree) for tree in evolution.ask()]
            population = evaluator.train(architectures, parents)
            generation = evolution.tell(fitness(population, ensemble_loss if stage == 2 else None))
            parents = architectures
            if options.breed_from_front:
                parents = [blueprints.decode(tree) for tree in evolution.archive.trees]
            seen += filter(None, population)
            loss = evaluator.data.loss.reported(min((c.error for c in seen), default=np.inf))
            record = {
                "run": turn,
                "stage": stage,
                "loss": loss,
                "mean_neurons": np.mean([sum(map(len, a.hidden)) for a in architectures]),
                "mean_layers": np.mean([len(a.hidden) for a in architectures]),
                "probabilities": generation.probabilities,
            }
            records.append(record)
            if evaluator.run.step(loss) or evaluator.deadline():  # The user may stop it too.
                break
        if stage == 1:
            best += _sort_by_error([candidate for candidate in seen if candidate not in best])[:1]
        if evaluator.deadline():
            break
    history = {name: np.array([record[name] for record in records]) for name in records[0]}

    # The favourites are the best of stage 1, and then 100 draws by VEGA from the last population.
    # Draws may repeat, and `choose_members` takes only the first few distinct candidates.
    last = [population[i] for i in gp.vega(gp.Tournament(), evolution.fitness, n=100, rng=rng)]
    favourites = [*_sort_by_error(best), *filter(None, last)]
    return favourites, history | {"recipes": np.array(evolution.recipe_names)}


def operators(blueprints: Blueprints, options: SelfAGPOptions) -> tuple[Any, Any, Any]:
    """The selections, crossovers and mutations: the user's, or else the paper's two of each.

    ASR is the paper's crossover, whose child has the parents' mean depth and widths. Each of the
    `edits` changes a layer or the columns, while `changes` is a mean number of nodes for each tree.
    """
    select = {"tournament": gp.Tournament(), "proportional": gp.proportional}
    known = {"one_point": gp.one_point_crossover, "asr": asr(blueprints)}
    crossover = {name: known[name] for name in map(str, listed(options.recombination))}
    mutate = {"weak": edits(blueprints, count=1), "strong": edits(blueprints, count=3)}
    if options.operators == "paper":
        mutate = {"weak": gp.PointMutation(changes=0.25), "strong": gp.PointMutation(changes=4)}
    return (
        select if options.select is None else options.select,
        crossover if options.crossover is None else options.crossover,
        mutate if options.mutate is None else options.mutate,
    )


def credit_rule(recipes: Sequence[object], options: SelfAGPOptions) -> gp.SuccessRates | bool:
    """How the recipes' probabilities adapt. `SuccessRates` keeps learning across all runs. True
    selects the paper's rule, which starts anew in each run, and False means no adaptation."""
    if not options.self_adjusting or options.self_adjusting == "paper":
        return bool(options.self_adjusting)
    return gp.SuccessRates(*(len(listed(role)) for role in recipes))


def starting_architectures(
    evaluator: ArchitectureEvaluator, turn: int, options: SelfAGPOptions
) -> list[Architecture]:
    """The architectures that run number `turn` starts from, besides random ones: a range of widths
    in the first run, and the Pareto front in the last. The paper's settings give none."""
    if turn == 0 and options.operators == "layers":
        return ladder(len(evaluator.columns), options.population_size)
    return evaluator.elite() if turn == options.n_runs and options.breed_from_front else []


def first_population(
    blueprints: Blueprints, known: Sequence[Architecture], options: SelfAGPOptions, rng: Generator
) -> gp.Forest:
    """The known architectures, and random trees in the places that are left."""
    grammar, known = blueprints.grammar, known[: options.population_size]
    count = options.population_size - len(known)
    if options.operators == "paper":
        trees = list(gp.ramped_half_and_half(grammar, count, rng))
    else:
        n_columns = len(blueprints.columns)
        trees = [blueprints.encode(random_architecture(n_columns, rng)) for _ in range(count)]
    return gp.Forest(grammar, [*map(blueprints.encode, known), *trees])


def fitness(
    candidates: Sequence[Candidate | None],
    ensemble_loss: Callable[[Candidate], float] | None = None,
) -> np.ndarray:
    """The criteria (candidates, 2 or 3), each as 1 / (1 + cost): the root of the error, the number
    of connections and, in stage 2, the root of the `ensemble_loss` with the candidate added."""
    costs = np.full((len(candidates), 3 if ensemble_loss else 2), np.inf)
    for row, candidate in zip(costs, candidates):
        if candidate:
            row[:2] = candidate.error**0.5, complexity(candidate)
            if ensemble_loss:
                row[2] = ensemble_loss(candidate) ** 0.5
    return 1 / (1 + costs)


def choose_members(
    favourites: Sequence[Candidate],
    evaluator: ArchitectureEvaluator,
    decision: Decision,
    options: SelfAGPOptions,
) -> list[Candidate]:
    """Choose the paper's favourites, or else greedily the networks that help the ensemble most."""
    count = options.n_members
    if options.member_selection == "vega":
        return list(dict.fromkeys([*favourites, *_sort_by_error(evaluator.candidates)]))[:count]
    train_finalists(evaluator, count)  # This adds improved versions of the best to the candidates.
    shortlist = np.array(_sort_by_error(evaluator.candidates)[: _SHORTLIST + count])

    # Each row of `mixes` (mixes, shortlist) is positive for the members of one trial ensemble.
    def losses(mixes: np.ndarray) -> list[float]:
        return [decision.loss(list(shortlist[mix > 0])) for mix in mixes]

    shares, _ = greedy_selection(losses, len(shortlist), count, repeats=False)
    return list(shortlist[shares > 0])


def _sort_by_error(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.error)
