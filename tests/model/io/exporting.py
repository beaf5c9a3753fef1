"""Random models and columns, and running each export beside `predict`."""

import ctypes
import re
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from evoens import (
    GEMSClassifier,
)
from evoens.data.frames import Frame
from evoens.data.targets import Classes
from evoens.estimators.predictor import Member
from evoens.gems.language import Language
from evoens.losses import Link
from evoens.model.encoders import Embedding
from evoens.model.intervals import ResidualQuantiles
from evoens.model.member import BaggedMember
from evoens.model.mix import Mix
from evoens.model.model import Model
from evoens.model.results import Result
from evoens.nn.network import Network, uniform_layers
from evoens.stacking.transforms.encodings import encode, fit_lookups
from tests.support import numbers, quick

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Wfloat-conversion", "-Werror", "-fPIC", "-c"]
C99, FAST, CPP = ["cc", "-std=c99", "-O0"], ["cc", "-std=c99", "-Ofast"], ["c++", "-xc++", "-O0"]


def compiled(source, folder, compiler=C99):
    """Linked apart, or -Ofast would change the rounding of the process that loads it."""
    folder = Path(tempfile.mkdtemp(dir=folder))  # A path is loaded only once.
    (folder / "model.c").write_text(source)
    subprocess.run([*compiler, *STRICT, "model.c"], cwd=folder, check=True)
    subprocess.run(["cc", "-shared", "model.o", "-o", "model.so", "-lm"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "model.so"))
    for helper in "level", "time", "instant":
        if function := getattr(library, f"model_{helper}", None):
            function.restype = ctypes.c_double
    return library


def c_cell(library, schema, column, cell):
    """A cell as a C program passes it."""
    features = np.flatnonzero(schema.sources == column)
    if not len(features) or pd.isna(cell):
        return np.nan
    if column in [time.column for time in schema.times] and not isinstance(cell, int | float):
        return library.model_time(column, str(cell).encode())
    return library.model_level(column, str(cell).encode()) if schema.levels[features[0]] else cell


def exported(model):
    namespace = {}
    exec(model.export("python"), namespace)
    return namespace


def session(model, **options):
    graph = model.export("onnx", **options)
    onnx.checker.check_model(graph, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, settings, ["CPUExecutionProvider"])


def served(model, X, **options):
    """The graph's outputs by name, for times in seconds and levels in their usual spelling."""
    schema, frame, feed = model.model_.schema, Frame(X), {}
    times, table = {time.column: time for time in schema.times}, schema.read(frame)
    for index, column in frame.columns(np.unique(schema.sources)):
        feature = schema.sources.searchsorted(index)
        cells = times[index].seconds(column) if index in times else table[feature].copy()
        if index in times and column.is_numeric:
            cells = column.numbers()
        if levels := schema.levels[feature]:
            # A constrained category refuses a new level.
            unknown = np.where(np.arange(len(cells)) % 2 * (not schema.signs[feature]), -1, -2)
            codes = np.where(np.isnan(cells), unknown, cells).astype(int)
            cells = np.array([*levels, "", "never seen"], object)[codes]
        feed[schema.column_name(index)] = cells
    runner = session(model, **options)
    feed = {one.name: feed[one.name] for one in runner.get_inputs()}
    return dict(zip([output.name for output in runner.get_outputs()], runner.run(None, feed)))


def doubles(values):
    return np.ctypeslib.as_ctypes(np.asarray(values, float))


def assert_exports_match(model, X, folder, compiler=C99):
    classify = isinstance(model.model_.target, Classes)
    method, tolerance = "predict_proba" if classify else "predict", {"rtol": 1e-9, "atol": 1e-11}
    expected, namespace = getattr(model, method)(X), exported(model)
    rows = np.asarray(X, dtype=object).tolist()
    assert_allclose(namespace[method](X), expected, **tolerance)
    assert_allclose(namespace[method](rows), expected, **tolerance)

    slopes, graph = model.jacobian(X), served(model, X)
    size = abs(slopes).max(axis=(0, 1)) + 1e-300
    assert_allclose(namespace["jacobian"](X) / size, slopes / size, atol=1e-12)
    assert_allclose(graph["probabilities" if classify else "prediction"], expected, **tolerance)
    if classify:
        assert list(map(str, graph["label"])) == list(map(str, model.predict(X)))

    library = compiled(model.export("c"), folder, compiler)
    schema = model.model_.schema
    xs = [doubles([c_cell(library, schema, *pair) for pair in enumerate(row)]) for row in rows]
    for x, wanted, own in zip(xs, expected.reshape(len(rows), -1), slopes):
        best = library.model_predict(x, doubles(out := np.empty(len(wanted))))
        assert_allclose(out, wanted, **tolerance)
        assert best == (wanted.argmax() if classify else 0)
        out = np.empty(own.shape)
        assert library.model_jacobian(x, doubles(out)) == 0
        assert_allclose(out / size, own / size, atol=1e-8)

    if (intervals := model.model_.intervals) is None:
        assert "lower" not in graph
        assert library.model_predict_quantiles(xs[0], doubles([0.5]), 1, None) == -2
        with pytest.raises(ValueError, match="held-out rows"):
            namespace["predict_interval"](X)
        return namespace, library
    levels, coverage = np.array([0.05, 0.95, 0.5, 0.123]), ctypes.c_double(0.9)
    quantiles = model.model_.with_quantiles(X, levels)[1]
    ends = np.moveaxis(quantiles[:, :2], 1, 0)
    assert_allclose(namespace["predict_quantiles"](X, levels), quantiles, **tolerance)
    assert_allclose(namespace["predict_interval"](X), ends, **tolerance)
    assert_allclose([graph["lower"], graph["upper"]], ends, **tolerance)
    for x, wanted in zip(xs, quantiles.reshape(len(rows), len(levels), -1)):
        out, pair = np.empty(wanted.shape), np.empty(wanted[:2].shape)
        assert library.model_predict_quantiles(x, doubles(levels), len(levels), doubles(out)) == 0
        assert library.model_predict_interval(x, coverage, *map(doubles, pair)) == 0
        assert_allclose([*out, *pair], [*wanted, *wanted[:2]], **tolerance)
    for wrong in (1 + intervals.widest) / 2, 0.0, np.nan:
        assert library.model_predict_interval(xs[0], ctypes.c_double(wrong), None, None) == -2
        with pytest.raises(ValueError, match="coverage must be") as refusal:
            intervals.interval_levels(wrong)
        with pytest.raises(ValueError, match="coverage must be"):
            namespace["predict_interval"](X, wrong)
        with pytest.raises(ValueError, match=re.escape(str(refusal.value))):
            model.export("onnx", coverage=wrong)
    return namespace, library


def random_embedding(sample, width, dtype, rng):
    knots = []
    for values, levels in zip(sample.table, sample.schema.levels):
        seen = np.arange(len(levels)) if levels else np.unique(values[~np.isnan(values)])[::7]
        knots.append([0.0, *(seen if len(seen) else [0.0])])
    starts = np.cumsum([0, *map(len, knots)])
    vectors = rng.normal(size=(starts[-1], width)).astype(dtype)
    return Embedding(np.arange(len(knots)), starts, np.concatenate(knots), vectors)


def random_intervals(sample, rng):
    n_outputs, levels = len(sample.targets), np.linspace(0.01, 0.99, 9)
    knots = np.sort(rng.normal(size=(n_outputs, 4)))[:, [0, 0, 1, 2, 2, 3]]
    residuals = np.sort(rng.normal(size=(*knots.shape, len(levels))))
    log_scale = random_embedding(sample, n_outputs, np.float64, rng)
    log_scale = replace(log_scale, vectors=log_scale.vectors / 9)
    return ResidualQuantiles(levels, knots, residuals, log_scale, sample.target.floor, 30.0)


def random_model(sample, rng, dtype=np.float16, link="identity", hidden=(4, 3), n_networks=2):
    """Two members with random weights: one with embeddings and a trend, one with an encoder."""
    n_outputs, layers = len(sample.targets), uniform_layers(hidden, "gated")

    def network(n_inputs):
        drawn = Network.random(layers, n_inputs, np.zeros(n_outputs), rng)
        return Network(layers, tuple(layer.astype(dtype) for layer in drawn.layers))

    link = (
        Link("softmax")
        if sample.classify
        else Link(
            link, -rng.uniform(1, 2, n_outputs), np.outer([-0.1, 0.1], rng.uniform(1, 2, n_outputs))
        )
    )
    wide = BaggedMember(
        tuple(random_embedding(sample, 2, dtype, rng) for _ in range(n_networks)),
        tuple(network(2 * len(sample.table)) for _ in range(n_networks)),
        link,
        None if sample.classify else random_embedding(sample, n_outputs, np.float64, rng),
    )
    encoder = encode(sample, "robust", fit_lookups(sample)).encoder
    small = BaggedMember((encoder,), (network(len(encoder.columns)),), link)
    model, mix = Member(), Mix(np.array([0.7, 0.3]))
    intervals = None if sample.classify else random_intervals(sample, rng)
    whole = Model(sample.schema, sample.target, (wide, small), mix, intervals=intervals)
    model.result_ = Result(model=whole)
    return model


def moments(rng, n):
    return pd.Series(pd.to_datetime(rng.integers(0, 9e7, n) + 15 * 10**8, unit="s"))


def written(form):
    return lambda rng, n: moments(rng, n).dt.strftime(form)


COLUMNS = {
    "number": lambda rng, n: rng.lognormal(0, 2, n),
    "count": lambda rng, n: pd.array(rng.integers(5, size=n), "Int64"),
    "truth": lambda rng, n: rng.random(n) < 0.5,
    "empty": lambda rng, n: np.full(n, np.nan),
    "word": lambda rng, n: rng.choice(
        ["red", "blé", " RED", "Aa", "aa"], n, p=[0.4, 0.2, 0.04, 0.2, 0.16]
    ),
    "town": lambda rng, n: rng.choice(
        ["Le Mans", "Le\xa0Mans", "\ufeffLe  Mans", "LeMans", "Le", "Le\u200b "], n
    ),
    "dose": lambda rng, n: pd.Categorical(rng.choice(np.float32([0.1, 0.7, 2, 1e-5]), n)),
    "name": lambda rng, n: [f"p{k}" for k in rng.integers(10**9, size=n)],
    "moment": moments,
    "zoned": lambda rng, n: moments(rng, n).dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"),
    "old": lambda rng, n: (moments(rng, n) - pd.Timedelta(days=43_000)).dt.date,
    "month": lambda rng, n: moments(rng, n).dt.to_period("M"),
    "quarter": lambda rng, n: moments(rng, n).dt.to_period("Q").astype(str),
    "clock": lambda rng, n: moments(rng, n).dt.time,
    "duration": lambda rng, n: pd.to_timedelta(rng.integers(-(10**9), 10**9, n), "ms"),
    "iso duration": lambda rng, n: [f"P{k % 3}DT{k}M1.5S" for k in rng.integers(99, size=n)],
    **{
        form: written(form)
        for form in (
            *("%d.%m.%Y", "%m/%d/%y %I:%M %p", "%b-%Y", "%a, %d %B %Y %H:%M:%S -0330", "%c"),
            *("%Y-%m-%dT%H:%M:%S.25Z", "%G-W%V", "%Y%m%d", "%Y%m%dT%H%M", "%Y%m%d_%H%M%S"),
            *("%Y%m%dT%H%M%S.5+0100", "%Y%m%d %H:%M", "%Y-%m-%d %H:%M AMST"),
        )
    },
    "day key": lambda rng, n: written("%Y%m%d")(rng, n).astype(int),
    "minute key": lambda rng, n: written("%Y%m%d%H%M")(rng, n).astype(int),
    "second key": lambda rng, n: written("%Y%m%d%H%M%S")(rng, n).astype(int),
    "section": lambda rng, n: [*rng.choice(["1.1", "1.10", "1.2"], n - 2), "1.20", "1.100"],
}


def with_tree(expression, nodes):
    model = quick(GEMSClassifier, n_networks=3, keep_pool=True).fit(*numbers(GEMSClassifier))
    mix = Language(["a", "b", "c"], nodes).parse(expression)
    model.result_ = Result(model=replace(model.model_, members=model.result_.pool, combiner=mix))
    return model
