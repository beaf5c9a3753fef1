"""Exported Python and C read any text as `predict` does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from evoens import GEMSClassifier, GEMSRegressor, MLPRegressor, load
from tests.model.io.exporting import C99, CPP, FAST, compiled, doubles, exported
from tests.model.io.test_files import FIXTURES
from tests.stacking.text.corpus import FILLERS, reviews
from tests.support import outputs, quick

PIECES = (
    *"abéẞİıI،।×\u0307\ufe0fⴰΣς한글が好😀ǅﬁ\u212a7.-_@ \t\n\x1c\x85\xa0\u2003\u200b\u3000",
    *("AB", "e\u0301", "ss", "ไทย", "x@y.z", "nan", "q" * 64, "\u0651", "\u064e", "\u0323", "'"),
)


@pytest.mark.parametrize(
    ("kind", "compiler"), [(MLPRegressor, C99), (MLPRegressor, FAST), (GEMSClassifier, CPP)]
)
def test_python_and_c_agree_with_predict(kind, compiler, tmp_path):
    rng = np.random.default_rng(0)
    X, y = reviews(500)
    odd = ["".join(pieces) for pieces in rng.choice(PIECES, (700, 12))]
    X["review"] += odd[:500]
    ranks = rng.integers(2, size=500)
    X.insert(0, "title", [f"{['lower', 'upper'][k]} grade {rng.integers(50)}" for k in ranks])
    y = y + 2 * ranks
    model = quick(kind).fit(X, y if kind is MLPRegressor else np.digitize(y, [0, 2]))
    assert [text.is_category for text in model.model_.schema.texts] == [True, False]

    X = X[:210].assign(review=[*odd[500:], *X["review"][:5], "", " ", " nan ", "NaN a", None])
    X.loc[0, "title"] = "upper class"
    expected, slopes, module = outputs(model, X), model.jacobian(X), exported(model)
    assert_allclose(module[("predict_proba", "predict")[kind is MLPRegressor]](X), expected, 1e-9)
    assert_allclose(module["jacobian"](X), slopes, atol=1e-9)
    library = compiled(model.export("c"), tmp_path, compiler)
    for (title, x, review), wanted, own in zip(X.fillna("").to_numpy(), expected, slopes):
        row, out, jacobian = np.full(20, x), np.empty(np.size(wanted)), np.empty(own.shape)
        library.model_text(0, title.encode(), doubles(row))
        library.model_text(2, review.encode(), doubles(row))
        library.model_predict(doubles(row), doubles(out))
        library.model_jacobian(doubles(row), doubles(jacobian))
        assert_allclose(out, wanted, rtol=1e-8, atol=1e-10, err_msg=repr(review))
        assert_allclose(jacobian, own, atol=1e-8)


def test_an_evolved_feature_may_cross_the_category_of_a_text():
    rng = np.random.default_rng(1)
    jobs = np.where(rng.random(3000) < 0.75, *(rng.integers(n, size=3000) for n in (20, 400)))
    months, x = rng.integers(12, size=3000), rng.normal(size=3000)
    titles = [f"{['junior', 'senior'][job % 2]} {FILLERS[job // 2]}" for job in jobs]
    X = pd.DataFrame({"title": titles, "month": months, "x": x})
    y = rng.normal(2 * rng.normal(size=(400, 12))[jobs, months] + 3 * (jobs % 2) + x)
    model = GEMSRegressor(random_state=0).fit(X, y)
    assert model.model_.schema.texts[0].is_category
    assert {"title", "month"} in [{*feature.split(" & ")} for feature in model.evolved_features_]
    rows, module = X[:50], exported(model)
    assert_allclose(module["predict"](rows), model.predict(rows), atol=1e-8)
    assert not model.jacobian(rows)[..., 0].any() and not module["jacobian"](rows)[..., 0].any()


def test_onnx_names_the_column_that_it_cannot_read():
    with pytest.raises(ValueError, match="free text in column 'review'"):
        quick(MLPRegressor).fit(*reviews()).export("onnx")


def assert_exports_read_alike(model, cells, folder):
    expected = model.predict([[cell] for cell in cells])
    assert_allclose(exported(model)["predict"]([[cell] for cell in cells]), expected, 1e-9)
    library, row, out = compiled(model.export("c"), folder), np.zeros(9), np.empty(1)
    for cell, wanted in zip(cells, expected):
        library.model_text(0, cell, doubles(row))
        library.model_predict(doubles(row), doubles(out))
        assert_allclose(out, wanted, rtol=1e-8, err_msg=repr(cell))


def test_a_byte_that_is_not_utf8_ends_no_text(tmp_path):
    X, y = reviews()
    model = MLPRegressor(()).fit(X[["review"]].to_numpy(), y)
    strays = b"\xe0", b"\xc0\x80", b"\x80", b"\xe2\x82", b"\xff", b"\xf0\x9f\x98", b"\xe9t\xe9"
    assert_exports_read_alike(model, [b"a %b superb %b" % (s, s) for s in strays], tmp_path)


def test_a_text_without_a_known_word_is_a_blank_in_exports(tmp_path):
    X, y = reviews()
    model = MLPRegressor(()).fit(X[["review"]].to_numpy(), y)
    cells = [
        text.encode() for text in ("очень хорошо, спасибо!", "?!", "अच्छा।", "", "хорошо superb")
    ]
    assert_exports_read_alike(model, cells, tmp_path)


def test_a_version_3_model_is_exported_with_its_own_words(tmp_path):
    cells = [text.encode() for text in ("mavi kırık كبير،", "İyi masa صغير؟", "KIRIK iyi")]
    assert_exports_read_alike(load(FIXTURES / "v3-turkish-arabic.npz"), cells, tmp_path)
