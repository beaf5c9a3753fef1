"""SelfAGP (Loseva, 2016): runs that each find one best network, then a run that finds their
partners. Self-adjusting genetic programming designs them, for low error and few connections."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.random import Generator

from evoens import gp
from evoens.data.folds import Fold, make_folds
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
from evoens.stacking.transforms.text import add_text_features
from evoens.stacking.transforms.trend import fit_trend

_SHORTLIST = 30
_BACKTEST_STEPS = 30


def fit(task: Task, options: SelfAGPOptions, run: Run, rng: Generator) -> Result:
    """The whole algorithm."""
    for name in listed(options.recombination) or [None]:
        choice("recombination", name, ("one_point", "asr"))
    if task.sample.schema.monotone and options.scheme != "mean":
        refuse("scheme", options.scheme, "'mean' with monotonic_cst: the others switch members")

    # 1. Split the rows, and score any text. The paper judges a network on its own training rows.
    sample, auto = task.sample, 3 if len(task.sample.used) <= 4500 else 0.25
    own = options.cv is None
    folds = (
        [Fold(sample.used, sample.used)]
        if own
        else make_folds(options.cv, sample, task.groups, rng, auto)
    )
    task = add_text_features(task, [] if own else folds, run)
    data = CVData.of(task, folds, rng, None if own else fit_trend(task.sample))

    # 2. Evolve architectures in two stages, and choose the members among them.
    evaluator = ArchitectureEvaluator(run, data, options, run.until(0.6))
    decision = Decision(options.scheme, data, evaluator.encoding, task.groups)
    favourites, history = evolve(evaluator, decision, options, rng)
    ensemble = choose(favourites, evaluator, decision, options)

    # 3. Refit. A member is the mean of all its folds' networks; the Pareto front has one of each.
    front, outputs = evaluator.front(), decision.outputs(ensemble)
    names = {c: f"net{i + 1}" for i, c in enumerate(dict.fromkeys([*ensemble, *front]))}
    bags = {name: candidate.fold_members(data) for candidate, name in names.items()}
    shares = {names[candidate]: 1 / len(ensemble) for candidate in ensemble}
    columns = column_report(data, bags, shares, run.deadline)
    every = range(len(folds))
    named = [(names[c], c, every) for c in ensemble] + [(names[c], c, every[-1:]) for c in front]
    finished = tuple(finish_members(run, data, named, options.refit))
    networks, combiner = finished[: len(ensemble)], decision.combiner(ensemble)
    result = Result(
        **ensemble_fields(
            task, data, networks, combiner, outputs, {"best network": front[-1].error}
        ),
        columns=columns,
        history=history,
        cut_short=run.cut_short,
        n_trained=evaluator.n_tried,
        front=finished[len(ensemble) :],
    )

    # 4. Prepare for rows beyond the training rows. Backtests cannot inherit, and so train longer.
    configs = [cast(LMConfig, candidate.learner) for candidate in ensemble]
    longer = [Candidate(config.longer((), _BACKTEST_STEPS)) for config in configs]
    return extrapolate(result, task, data, longer, outputs, run)


def evolve(
    evaluator: ArchitectureEvaluator, decision: Decision, options: SelfAGPOptions, rng: Generator
) -> tuple[list[Candidate], dict[str, np.ndarray]]:
    """The paper's choice of members, best first, and a history of each generation of each run."""
    history: dict[str, list] = defaultdict(list)
    best: list[Candidate] = []
    blueprints, recipes = evaluator.blueprints, operators(evaluator.blueprints, options)
    rule = credit_rule(recipes, options)

    def joined(candidate: Candidate) -> float:
        return decision.loss([*best, candidate])

    for turn in range(options.n_runs + 1):
        stage = 1 if turn < options.n_runs else 2
        parents = founders(evaluator, turn, options)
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
            architectures = [blueprints.decode(tree) for tree in evolution.ask()]
            population = evaluator.train(architectures, parents)
            generation = evolution.tell(fitness(population, joined if stage == 2 else None))
            parents = architectures
            if options.breed_from_front:
                parents = [blueprints.decode(tree) for tree in evolution.archive.trees]
            seen += filter(None, population)
            loss = evaluator.data.loss.reported(min((c.error for c in seen), default=np.inf))
            entry = {
                "run": turn,
                "stage": stage,
                "loss": loss,
                "mean_neurons": np.mean([sum(map(len, a.hidden)) for a in architectures]),
                "mean_layers": np.mean([len(a.hidden) for a in architectures]),
                "probabilities": generation.probabilities,
            }
            for name, value in entry.items():
                history[name].append(value)
            if evaluator.run.step(loss) or evaluator.deadline():
                break
        if stage == 1:
            best += _by_loss([candidate for candidate in seen if candidate not in best])[:1]
        if evaluator.deadline():
            break
    history["recipes"] = evolution.recipe_names

    last = [population[i] for i in gp.vega(gp.Tournament(), evolution.fitness, 100, rng)]
    favourites = [*_by_loss(best), *filter(None, last)]
    return favourites, {name: np.array(values) for name, values in history.items()}


def operators(blueprints: Blueprints, options: SelfAGPOptions) -> tuple[Any, Any, Any]:
    """Selections, crossovers and mutations: the user's, or those of the paper's eight recipes."""
    select = {"tournament": gp.Tournament(), "proportional": gp.proportional}
    known = {"one_point": gp.one_point_crossover, "asr": asr(blueprints)}
    crossover = {name: known[name] for name in map(str, listed(options.recombination))}
    mutate = {"weak": edits(blueprints, 1), "strong": edits(blueprints, 3)}
    if options.operators == "paper":
        mutate = {"weak": gp.PointMutation(changes=0.25), "strong": gp.PointMutation(changes=4)}
    return (
        select if options.select is None else options.select,
        crossover if options.crossover is None else options.crossover,
        mutate if options.mutate is None else options.mutate,
    )


def credit_rule(recipes: Sequence[object], options: SelfAGPOptions) -> gp.SuccessRates | bool:
    """Our rule learns through all runs. The paper's, which is the engine's own, starts anew."""
    if not options.self_adjusting or options.self_adjusting == "paper":
        return bool(options.self_adjusting)
    return gp.SuccessRates(*(len(listed(role)) for role in recipes))


def founders(
    evaluator: ArchitectureEvaluator, turn: int, options: SelfAGPOptions
) -> list[Architecture]:
    """What a run starts from besides random trees. With the paper's settings, nothing."""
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
    candidates: Sequence[Candidate | None], joined: Callable[[Candidate], float] | None = None
) -> np.ndarray:
    """1 / (1 + x) of the error and the complexity; in stage 2, also of the ensemble's error."""
    costs = np.full((len(candidates), 2 + bool(joined)), np.inf)
    for row, candidate in zip(costs, candidates):
        if candidate:
            row[:2] = candidate.error**0.5, complexity(candidate)
            row[2:] = joined(candidate) ** 0.5 if joined else 0.0
    return 1 / (1 + costs)


def choose(
    favourites: Sequence[Candidate],
    evaluator: ArchitectureEvaluator,
    decision: Decision,
    options: SelfAGPOptions,
) -> list[Candidate]:
    """The members: the paper's favourites, or those that lower the ensemble's loss most."""
    count = options.n_members
    if options.member_selection == "vega":
        return list(dict.fromkeys([*favourites, *_by_loss(evaluator.candidates)]))[:count]
    train_finalists(evaluator, count)
    shortlist = np.array(_by_loss(evaluator.candidates)[: _SHORTLIST + count])
    shares, _ = greedy_selection(
        lambda mixes: (decision.loss(list(shortlist[mix > 0])) for mix in mixes),
        len(shortlist),
        count,
        repeats=False,
    )
    return list(shortlist[shares > 0])


def _by_loss(candidates: Sequence[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.error)
