"""The studies of Loseva (2016), with `paper()` and 95 % intervals over seeds."""

from collections import defaultdict

from bench.report import percent_error, show, with_interval
from bench.tables import paper_task
from evoens import SelfAGPRegressor


def one_seed(task: str, seed: int, generations: int) -> dict[str, float]:
    """Percent errors on held-out rows, and how the networks shrink."""
    X, X_test, y, y_test = paper_task(task, seed)

    def fitted(n_members: int = 5, **parameters: object) -> SelfAGPRegressor:
        return SelfAGPRegressor.paper(
            n_members, generations=generations, random_state=seed, **parameters
        ).fit(X, y)

    models = {f"ensemble of {size}": fitted(size) for size in range(2, 8)}
    models |= {
        f"ensemble of 5, {name} only": fitted(recombination=name) for name in ("asr", "one_point")
    }
    five = models["ensemble of 5"]
    results = {"best single network": percent_error(five.members_[0].predict(X_test), y_test)}
    results |= {
        name: percent_error(model.predict(X_test), y_test) for name, model in models.items()
    }
    results["ensemble of 5 minus single"] = (
        results["ensemble of 5"] - results["best single network"]
    )
    results["asr minus one_point"] = (
        results["ensemble of 5, asr only"] - results["ensemble of 5, one_point only"]
    )
    for part in "neurons", "layers":
        means = five.history_[f"mean_{part}"].reshape(-1, generations)
        results[f"fewer {part} at the end, %"] = 100 * (
            1 - means[:, -1].mean() / means[:, 0].mean()
        )
    return results


def run(quick: bool) -> None:
    tasks, cells = ["2-d hat"] if quick else ["2-d hat", "3-d hat", "concrete"], defaultdict(list)
    for task in tasks:
        seeds = [one_seed(task, seed, 2 if quick else 10) for seed in range(2 if quick else 20)]
        for study in seeds[0]:
            cells[study].append(with_interval([results[study] for results in seeds]))
    show("Percent error", ["", *tasks], ([study, *row] for study, row in cells.items()))
