import json
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone
from sklearn.model_selection import KFold

from evoens import GEMSRegressor, MLPRegressor, SelfAGPRegressor, blend, load
from evoens.model.io import files
from tests.support import mixed, numbers, outputs, printed, python, quick

FIXTURES = Path(__file__).parents[2] / "fixtures"
RECORDED = json.loads((FIXTURES / "expected.json").read_text())


@pytest.fixture
def saved(tmp_path):
    quick(GEMSRegressor).fit(*numbers(GEMSRegressor)).save(tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewritten(path, change, sign=False):
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].tobytes())
    change(header, arrays)
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    if sign:
        del arrays["checksum"]
        arrays["checksum"] = files._checksum(arrays)
    np.savez(path, **arrays)


def of_kind(kind, arrays):
    return [array for array in arrays.values() if array.dtype.kind == kind]


def test_a_loaded_model_is_the_saved_one(kind, tmp_path):
    X, y = mixed(kind)
    model = quick(kind).fit(
        X, y if y.dtype == float else np.array(["né", "o'k\n"], dtype=object)[y]
    )
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert type(loaded) is kind and loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys() and loaded.summary() == model.summary()
    assert_equal(loaded.history_, model.history_)
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert_array_equal(outputs(loaded, X), outputs(model, X))


@pytest.mark.parametrize("name", RECORDED)
@pytest.mark.parametrize("saved_again", [False, True])
def test_files_of_every_released_format_open(name, saved_again, tmp_path):
    model, record = load(FIXTURES / name), RECORDED[name]
    if saved_again:
        model.save(tmp_path / name)
        model = load(tmp_path / name)
    assert_allclose(outputs(model, record["X"]), record["outputs"], rtol=1e-9)
    assert model.summary() and type(model).__name__ == record["kind"]
    if "interval" in record:
        assert_allclose(model.predict_interval(record["X"]), record["interval"], rtol=1e-9)
    if "jacobian" in record:
        assert_allclose(model.jacobian(record["X"]), record["jacobian"], rtol=1e-8, atol=1e-12)
    if "weights" in record:
        assert model.weights_ == record["weights"]
        assert model.evolved_features_ == record.get("features", [])
    if "front" in record:
        assert_allclose(
            [outputs(m, record["X"]) for m in model.pareto_front_], record["front"], rtol=1e-9
        )


def test_the_summary_of_a_version_3_file_names_the_rivals_of_its_forecast():
    assert "timeless 0.36" in load(FIXTURES / "v3-rivals.npz").summary()


def test_a_users_node_is_asked_for_by_name(tmp_path):
    y = np.random.default_rng(0).normal(size=50)
    members = {"low": np.minimum(y, 0), "high": np.where(y > 0, y, -9)}
    blend(members, y, nodes=[np.maximum], generations=5, random_state=0).save(tmp_path / "mix")
    with pytest.raises(ValueError, match=r"\['maximum'\].*nodes="):
        load(tmp_path / "mix")
    assert_array_equal(load(tmp_path / "mix", nodes=[np.maximum]).predict(members), y)


def test_a_parameter_that_was_code_must_be_given_again_before_a_new_fit(tmp_path):
    X, y = numbers(GEMSRegressor)
    quick(GEMSRegressor, cv=KFold(2)).fit(X, y).save(tmp_path / "model")
    assert load(tmp_path / "model").score(X, y) > 0.9
    with pytest.raises(ValueError, match=r"cv must be.*NotSaved.*KFold"):
        load(tmp_path / "model").fit(X, y)


def test_a_failed_save_leaves_the_old_file_whole(saved, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"PK half a file")
        raise OSError("No space left on device")

    before, model = saved.read_bytes(), load(saved)
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.npz"):
        model.save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    ("path", "failure"),
    [
        ("absent/price.npz", FileNotFoundError),
        ("model.npz/price.npz", NotADirectoryError),
        ("folder", IsADirectoryError),
    ],
)
def test_a_failed_save_names_the_users_path(saved, monkeypatch, path, failure):
    monkeypatch.chdir(saved.parent)
    Path("folder").mkdir()
    for model in load(saved), blend([[1, 2, 3.5], [1, 3, 3]], [1, 2, 3], generations=1):
        with pytest.raises(failure) as caught:
            model.save(path)
        assert caught.value.filename == path and "partial" not in str(caught.value)
    assert sorted(file.name for file in Path().iterdir()) == ["folder", "model.npz"]


def test_a_subclass_with_one_more_parameter_opens_as_the_class_that_it_extends(kind, tmp_path):
    parameters = quick(kind).get_params()

    @dataclass(eq=False, repr=False, kw_only=True)
    class WithField(kind):
        unit: str = "m"

    class WithKeywords(kind):
        def __init__(self, unit="m", **others):
            super().__init__(**others)
            self.unit = unit

    class WithSettingsFixed(kind):
        def __init__(self, unit="m"):
            super().__init__(**parameters)
            self.unit = unit

    X, y = numbers(kind, 40)
    for model in WithField(**parameters), WithKeywords("km", **parameters), WithSettingsFixed():
        model = clone(model).fit(X, y)
        model.save(tmp_path / "model")
        loaded = load(tmp_path / "model")
        assert type(loaded) is kind and loaded.get_params() == parameters
        assert_array_equal(outputs(loaded, X), outputs(model, X))


@pytest.mark.parametrize("scheme", ["mean", "ED1", "ED2"])
def test_predicting_does_not_enlarge_a_pickle(scheme):
    X, y = numbers(SelfAGPRegressor, 200)
    model = quick(SelfAGPRegressor, scheme=scheme, member_selection="vega").fit(X, y)
    before, predicted = pickle.dumps(model), model.predict(X)
    assert len(model.members_) == 2 and len(pickle.dumps(model)) == len(before)
    assert_array_equal(pickle.loads(before).predict(X), predicted)


def test_a_file_cut_short_or_with_a_flipped_byte_never_gives_another_model(saved):
    whole, X = saved.read_bytes(), numbers(GEMSRegressor)[0]
    expected, refused = load(saved).predict(X), 0
    for position in range(0, len(whole), len(whole) // 60):
        saved.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="Cannot load"):
            load(saved)
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            assert_array_equal(load(saved).predict(X), expected)
        except ValueError as error:
            assert "Cannot load" in str(error)
            refused += 1
    assert refused > 40


@pytest.mark.parametrize(
    ("change", "sign", "cause"),
    [
        (lambda header, arrays: header.update(version=files.VERSION + 1), False, "newer format"),
        (lambda header, arrays: [a.__imul__(2) for a in of_kind("f", arrays)], False, "altered"),
        (lambda header, arrays: header.update(kind="os.system"), True, "damaged"),
        (lambda header, arrays: [a.__iadd__(10**9) for a in of_kind("i", arrays)], True, "damaged"),
        (lambda header, arrays: header["state"].update(extra_={"eval": "1"}), True, "damaged"),
        (lambda header, arrays: header["state"].update(predict=1), True, "damaged"),
    ],
)
def test_an_altered_file_is_refused(saved, change, sign, cause):
    rewritten(saved, change, sign)
    with pytest.raises(ValueError, match=f"Cannot load.*{cause}"):
        load(saved)


def test_other_files_are_refused_and_no_pickle_is_run(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    rewritten(saved, lambda header, arrays: arrays.update(a0=np.array([Trap()])))
    (tmp_path / "pickle").write_bytes(pickle.dumps(Trap()))
    np.savez(tmp_path / "plain.npz", a=np.ones(3))
    with zipfile.ZipFile(tmp_path / "bomb", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.npy", bytes(10**7))
    for name in "model.npz", "pickle", "plain.npz", "bomb":
        with pytest.raises(ValueError, match="Cannot load"):
            load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_importing_loading_and_predicting_never_import_numba(tmp_path):
    X, y = numbers(MLPRegressor)
    for turn, model in enumerate(
        [quick(MLPRegressor), quick(GEMSRegressor), quick(SelfAGPRegressor, scheme="ED2")]
    ):
        model.fit(X, y).save(tmp_path / f"{turn}")
    blend([y, y + 1], y).save(tmp_path / "mix")
    code = """
import sys, evoens
models = [evoens.load(name) for name in "012"]
print([len(m.predict([[0, 0, 0]])) for m in models if m.summary() and m.export("c")])
print(evoens.load("mix").predict([[2], [3]]), "numba" in sys.modules)
"""
    assert printed(python(code, cwd=tmp_path)) == "[1, 1, 1]\n[2.] False"


def test_a_network_from_a_version_2_file_trains_on():
    X = RECORDED["v2-MLPRegressor.npz"]["X"][0]
    rows = [[size, size, *X[2:]] for size in np.linspace(4, 8, 60)]
    y = [10 + np.sin(row[0]) for row in rows]
    assert load(FIXTURES / "v2-MLPRegressor.npz").fit(rows, y).score(rows, y) > 0.95


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_a_models_limits_do_not_give_the_largest_target_away(loss):
    X, y = numbers(MLPRegressor, 200)
    limits = []
    for top in 20.0, 20.01, 20.02:
        model = MLPRegressor(2, loss=loss, max_iter=2).fit(X, np.append(top, 10 + y[1:])).model_
        limits.append(model.members[0].link.limits[1, 0])
    assert len(set(limits)) < 3


@pytest.mark.parametrize("container", [pd.Index, pd.Series, set, lambda x: dict.fromkeys(x).keys()])
def test_parameters_in_any_container_are_saved(container, tmp_path):
    X, y = mixed(MLPRegressor)
    options = {"categorical": container(["colour"]), "monotonic_cst": pd.Series({"size": 1})}
    quick(MLPRegressor, **options).fit(X, y).save(tmp_path / "model")
    loaded = load(tmp_path / "model").fit(X, y)
    assert loaded.categorical == ["colour"] and loaded.monotonic_cst == {"size": 1}
