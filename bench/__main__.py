"""The one entry point: `python -m bench [--quick] [NAME ...]`."""

import argparse
import importlib

from threadpoolctl import threadpool_limits

from bench.report import describe_machine

BENCHMARKS = {
    "accuracy": "default GEMS and MLP against CatBoost and others on 16 tables",
    "untuned": "the same on 8 tables that took no part in choosing the defaults",
    "medium": "default GEMS against CatBoost on 16 tables of thousands of rows",
    "medium_untuned": "the same on 16 tables that took no part in choosing the defaults",
    "large": "the same on three tables at their full size",
    "hard": "the same on generated tables that networks usually lose",
    "automl": "default GEMS against AutoGluon on 16 more tables that were not tuned on",
    "features": "default GEMS with evolved features and without",
    "feature_search": "evolution against random trees and all pairs, also on planted features",
    "openfe": "evolved features against OpenFE's",
    "effort": "effort=10 against the default",
    "ablation": "the loss and the failing tests with each heuristic switched off in turn",
    "sweep": "what is refused or altered in R's data sets",
    "external": "GEMS with LightGBM in its pool, against each alone",
    "intervals": "coverage and interval score against conformalised quantile regression",
    "uncertainty": "blank cells, and clusters of rows that training lacks",
    "future": "loss and coverage on rows that are later than the training rows",
    "text": "free text against CatBoost's text_features and a scikit-learn pipeline",
    "monotone": "monotonic_cst against monotone LightGBM and CatBoost",
    "losses": "quantile and Poisson losses against LightGBM's and CatBoost's",
    "portfolio": "derive the default pool's learners",
    "combiners": "the evolved tree against greedy selection",
    "remedies": "the GEMS paper's remedies for overfitting against cross-fitting",
    "gems_paper": "the GEMS paper's experiment",
    "search_speed": "the 500 x 500 search against DEAP",
    "micro": "each tree operator and fitness kernel",
    "symbolic": "symbolic regression: the evaluator against its peers, selections, and tuning",
    "formulas": "SymbolicRegressor against Operon, on textbook laws and real tables",
    "iteration": "one training iteration against bare linear algebra, and its scaling",
    "wide_step": "a wide network's training step against the peak of float32 products",
    "trainers": "time to the same loss against other trainers",
    "functions": "error on noise-free functions",
    "selfagp": "default SelfAGP against CatBoost and GEMS",
    "selfagp_paper": "the SelfAGP paper's studies",
    "hypervolume": "SelfAGP's search against random search",
    "explain": "explanations against exact Shapley values and shap; the cost of importances",
    "interfaces": "every feature through every interface, beside a peer or a floor",
    "parallel": "two threads, two processes, and a cluster of two workers",
    "limits": "how closely max_time and Ctrl-C are obeyed",
    "scaling": "default GEMS from a thousand to a million rows",
    "growth": "time and memory at ten times the rows, columns, classes or levels",
}


def main() -> None:
    """Run the named benchmarks one after the other, with one BLAS thread."""
    parser = argparse.ArgumentParser(
        "python -m bench",
        epilog="\n".join(f"{name:15}{about}" for name, about in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--quick", action="store_true", help="fewer tables, runs and rows")
    arguments = parser.parse_args()
    for name in set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"{name} is not one of {', '.join(BENCHMARKS)}")
    for name in arguments.names or BENCHMARKS:
        benchmark = importlib.import_module(f"bench.{name}")
        print(f"\n## {name}{' (quick)' * arguments.quick}: {BENCHMARKS[name]}", flush=True)
        with threadpool_limits(1):
            benchmark.run(arguments.quick)
    describe_machine()


if __name__ == "__main__":
    main()
