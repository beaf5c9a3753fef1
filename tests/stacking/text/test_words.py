"""The words of a text, and the linear algebra on them, against slow and obvious versions."""

from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator

from evoens.data.cells import Column
from evoens.data.folds import Fold
from evoens.data.text import Documents, is_wordy
from evoens.data.words import terms_of, tokenise
from evoens.stacking.transforms import text_scores as ridge
from evoens.stacking.transforms.bag_of_words import BagOfWords


def words_of(text):
    words, codes = tokenise([text])
    return [words[code] for code in codes[:-1]]


def naive_terms(text):
    words = words_of(text)
    pairs = [f" {a} {b} " for a, b in zip(["", *words], [*words, ""])]
    return [term for word in words for term in terms_of(word)] + pairs * bool(words)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't BUY:\u00a0XK-200!", ["don", "'", "t", "buy", ":", "xk", "-", "200", "!"]),
        ("很好😀ok", ["很", "好", "😀", "ok"]),
        ("Straße Café", ["strasse", "cafe\u0301"]),
        ("كبير،سيء؟ बढ़िया।", ["كبير", "،", "سيء", "؟", "बढ़िया", "।"]),
        ("İYİ iyi i\u0307yi KIRIK kırık", ["iyi", "iyi", "iyi", "kirik", "kirik"]),
        ("ⴰⵣⵓⵍ 2×3 ❤\ufe0fok", ["ⴰⵣⵓⵍ", "2", "×", "3", "❤", "\ufe0f", "ok"]),
        ("garcía@müller.de o'brien@x.ie", ["@", "@"]),
        ("ask (a.b@example.org) or @me", ["ask", "(", "@", ")", "or", "@", "me"]),
    ],
)
def test_words(text, words):
    assert words_of(text) == words


def test_terms_are_the_word_and_its_fragments():
    assert terms_of("a") == [" a "]
    assert terms_of("cat") == [" cat ", " ca", "cat", "at ", " cat", "cat "]


@given(st.lists(st.text("ab é好", max_size=9), min_size=1, max_size=30), st.integers(0, 9))
def test_a_bag_and_its_scorer_are_tf_idf_of_the_terms_that_five_rows_share(texts, seed):
    rng = np.random.default_rng(seed)
    cells = rng.choice(np.array(texts, object), 60)
    bag = BagOfWords.of(Documents.of(0, Column("", cells)), np.arange(50), 1, 1e6)
    terms = list(map(naive_terms, cells))
    shared = {t for own in terms for t in own if sum(t in row for row in terms[:50]) >= 5}
    assert sorted(bag.terms) == sorted(shared)

    counts, idf = np.array([[own.count(t) for t in bag.terms] for own in terms]), bag.idf * 1.0
    matrix = counts * idf / np.sqrt(counts @ idf.astype(float) ** 2 + 1e-300)[:, None]
    assert_allclose((bag.counts @ bag.spelling).toarray(), matrix, rtol=1e-5)

    coefficients = rng.normal(size=(1, len(shared)))
    text = bag.fitted(coefficients, np.array([[-99, 99]]))
    expected = bag.features(coefficients @ matrix.T)
    assert_allclose(text.read(Column("", cells)), expected, atol=0.01)


def test_the_commonest_terms_fill_the_room():
    cells = np.array([f"usual {k % 7}{k % 7}" for k in range(70)], object)
    bag = BagOfWords.of(Documents.of(0, Column("", cells)), np.arange(70), 1, 60)
    assert 50 < sum(len(term) + 5 for term in bag.terms) <= 60
    assert all(term.strip() in "usual" for term in bag.terms)


def test_each_fold_solves_its_own_weighted_ridge_regression(monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", (9.0, 3.0))
    monkeypatch.setattr(ridge, "_explained_variance", Mock(side_effect=[1, 2]))
    rng, rows = np.random.default_rng(0), np.arange(90)
    X, weights = rng.normal(size=(90, 4)), rng.uniform(0.5, 2, 90)
    y = (X * [1, 1, 5, 5] @ rng.normal(size=(4, 7))).T + 3
    folds = [Fold(rows[rows % 3 != k], rows[k::3]) for k in range(3)]
    design = aslinearoperator(csr_array(X))
    found, scores = ridge.cross_fit_ridge(
        design, y, weights, [Fold(rows, rows), *folds], lambda: False
    )

    def exact(train):
        centred = X - np.average(X[train], 0, weights[train])
        weighted = centred[train].T * weights[train]
        gram = weighted @ centred[train] + 3 * np.eye(4)
        return centred, np.linalg.solve(gram, weighted @ y[:, train].T)

    assert_allclose(found.T, exact(rows)[1], atol=1e-3)
    level = np.average(X @ exact(rows)[1], 0, weights)
    for train, test in folds:
        centred, solution = exact(train)
        assert_allclose(scores.T[test], centred[test] @ solution + level, atol=1e-3)


@pytest.mark.parametrize(
    "words",
    [
        "red blue green bag hat cup",
        "लाल नीला हरा थैला टोपी पंखा",
        "লাল নীল কালো জুতো টুপি ছাতা",
        "ఎరుపు నీలం పసుపు సంచి టోపీ బల్ల",
        "சிவப்பு நீலம் பச்சை பை தொப்பி மேசை",
        "أَحْمَر أَزْرَق كَبِير صَغِير قَلَم بَاب",
        "빨강 파랑 초록 가방 모자 컵",
        "红色 蓝色 绿色 书包 帽子 杯子",
    ],
)
def test_three_words_are_text_in_any_script_and_one_word_is_not(words):
    drawn = np.random.default_rng(0).choice(words.split(), (100, 3))
    assert is_wordy(Column("", np.array([" ".join(row) for row in drawn])))
    assert not is_wordy(Column("", np.array([f"{row[0]} {k}" for k, row in enumerate(drawn)])))
