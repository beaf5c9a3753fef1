"""What only the C export has."""

import ctypes
import re
import subprocess

import numpy as np
import pandas as pd
import pytest

from evoens import (
    MLPRegressor,
)
from evoens.data.reading import read_sample
from tests.model.io.exporting import COLUMNS, FAST, compiled, random_model
from tests.support import numbers, quick


def test_two_models_link_into_one_program(tmp_path):
    model = quick(MLPRegressor).fit(*numbers(MLPRegressor))
    library = compiled(model.export("c") + model.export("c", name="other"), tmp_path)
    assert library.other_predict((ctypes.c_double * 3)(0, np.inf, 0), None) == -1


@pytest.mark.parametrize("name", ["PRICE_MODEL", "model_model", "M"])
def test_any_identifier_is_a_name(name, tmp_path):
    X, y = numbers(MLPRegressor)
    model, out = random_model(read_sample(X, y), np.random.default_rng(0)), ctypes.c_double()
    predict = getattr(compiled(model.export("c", name=name), tmp_path), f"{name}_predict")
    predict((ctypes.c_double * 3)(*X[0]), ctypes.byref(out))
    assert out.value == pytest.approx(model.predict(X)[0])


def test_c_reads_times_and_refuses_what_it_cannot_read(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: COLUMNS[name](rng, 50) for name in ("zoned", "%d.%m.%Y", "dose")})
    source = random_model(read_sample(X, np.arange(50)), rng).export("c")
    library = compiled(source, tmp_path, FAST)
    noon = pd.Timestamp("2021-07-13 12:00").timestamp()
    assert library.model_instant(0, ctypes.c_double(noon)) == noon + 7200
    assert library.model_time(0, b"2021-07-13T10:00Z") == noon
    assert library.model_time(0, b"7/13/2021 12:00") == noon
    assert library.model_time(1, b"01.07.2021 12:00") == noon - 12 * 86400
    for text in b"01.07.2021", b"2021-02-30", b"soon 1", b"2021-07-13 99:00":
        assert library.model_time(0, text) == np.inf
    assert np.isnan(library.model_time(0, b"n/a"))
    assert library.model_level(2, b"+70e-2") == library.model_level(2, b"0.7") == 1
    assert np.isnan(library.model_level(2, b"0,7"))
    assert library.model_predict((ctypes.c_double * 3)(np.inf, 0, 0), None) == -1
    assert not any(
        call in source for call in ("strtod", "ctype.h", "scanf")
    )  # They use the locale.


def test_the_header_states_the_stack_and_it_does_not_grow_with_the_networks(tmp_path):
    sample, stated = read_sample(*numbers(MLPRegressor)), []
    for n_networks in 2, 12:
        options = {"hidden": (96, 96), "n_networks": n_networks}
        source = random_model(sample, np.random.default_rng(0), **options).export("c")
        (tmp_path / "model.c").write_text(source)
        subprocess.run(["cc", "-O1", "-fstack-usage", "-c", "model.c"], cwd=tmp_path, check=True)
        frames = re.findall(r"model_(\w+)\t(\d+)", (tmp_path / "model.su").read_text())
        used = {name: int(size) for name, size in frames}
        stated.append([1000 * int(size) for size in re.findall(r"up to (\d+) kB", source)])
        assert used["predict"] + used.get("evaluate", 0) <= stated[-1][0]
        assert used["jacobian"] + used.get("gradient", 0) <= stated[-1][1]
    assert stated[0][0] == stated[1][0] < 10_000
