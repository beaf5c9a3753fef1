"""What only the C export has."""

import ctypes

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
