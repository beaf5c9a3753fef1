"""Draws the README's picture: `python docs/picture.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from evoens import GEMSRegressor, plot
from evoens.datasets import premiums

model = GEMSRegressor(random_state=0).fit(*premiums(3000, random_state=0))
leader = max(model.members_, key=lambda member: model.weights_[member.name])
feature, new = model.evolved_features_[0], pd.DataFrame(premiums(1500, random_state=1)[0])

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), width_ratios=(5, 3))
plot.network(leader, left)
for smoker, rows in new.assign(age=40).groupby("smoker"):
    right.scatter(rows.eval(feature), model.predict(rows), 6, label=f"smoker: {smoker}")
right.set(xlabel=f"evolved feature: {feature}", ylabel="predicted premium at age 40")
right.spines[["top", "right"]].set_visible(False)
right.legend(frameon=False)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100, bbox_inches="tight")
