"""`python -m evoens`: let evolution find the body mass index, and score the model on new rows."""

import argparse
import time

import numpy as np

from evoens import GEMSRegressor
from evoens.datasets import premiums
from evoens.estimators.summary import table


def main() -> None:
    """Fit with evolved features and without, and report on other applicants."""
    parser = argparse.ArgumentParser("python -m evoens", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the table and of the fit")
    seed = abs(parser.parse_args().seed)

    (X, y), (new, truth) = premiums(3000, seed), premiums(3000, seed + 1)
    print(f"What does an insurer charge? {len(y):,} made-up applicants, with {', '.join(X)}.")
    print("The first run also compiles the kernels, once.\n", flush=True)
    started = time.perf_counter()
    model = GEMSRegressor(random_state=seed).fit(X, y)
    print(f"Fitted in {time.perf_counter() - started:.1f} s.\n\n{model.summary()}\n", flush=True)

    plain = GEMSRegressor(evolve_features=False, random_state=seed).fit(X, y)
    rows = [
        (name, float(np.sqrt(np.mean((own.predict(new) - truth) ** 2))))
        for name, own in (("with evolved features", model), ("without", plain))
    ]
    print("The tariff has bands of the body mass index, weight / height^2, which is no column.")
    print(f"On {len(truth):,} new applicants:", *table(("", "RMSE"), rows), sep="\n")


if __name__ == "__main__":
    main()
