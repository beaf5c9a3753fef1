"""Each quick way to predict gives what the plain way does."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from evoens import GEMSClassifier, GEMSRegressor
from evoens.data.frames import Frame
from evoens.model.encoders import Embedding
from evoens.model.member import BaggedMember
from evoens.nn.network import uniform_layers
from tests.support import mixed, outputs, quick

both = pytest.mark.parametrize("kind", [GEMSRegressor, GEMSClassifier])


@cache
def fitted(kind):
    """A model with its whole pool, and many new rows: some far out, some of unknown levels."""
    X, y = mixed(kind, 300)
    y = np.exp(y / 3) if kind is GEMSRegressor else y + (X["size"] > 1)
    new = mixed(kind, BaggedMember.many_rows + 13, seed=1)[0]
    new.loc[::7, "size"] *= 50
    new.loc[::11, "colour"] = "pink"
    return quick(kind, n_networks=13, keep_pool=True, evolve_features=False).fit(X, y), new


def pool_and_table(kind):
    model, X = fitted(kind)
    return model.result_.pool, model.model_.schema.read(Frame(X))


def one_by_one(member, table):
    encoders = member.encoders * (len(member.networks) // len(member.encoders))
    each = [member.link(net(encoder(table))) for encoder, net in zip(encoders, member.networks)]
    return np.mean(each, axis=0) + (member.trend.summed(table) if member.trend else 0)


@both
@pytest.mark.parametrize("n_rows", [1, 300, None])
def test_stacked_and_compiled_members_match_their_networks_one_by_one(kind, n_rows):
    pool, table = pool_and_table(kind)
    table = table[:, :n_rows]
    for member in pool:
        assert_allclose(member(table), one_by_one(member, table), atol=1e-10)
    assert sum(isinstance(m.encoder, Embedding) and bool(m._packed) for m in pool) > 4


def test_each_network_may_read_other_columns_and_other_layers_run_without_the_kernel():
    pool, table = pool_and_table(GEMSRegressor)
    wide = next(member for member in pool if isinstance(member.encoder, Embedding))
    first, second = wide.encoders
    turned = replace(wide, encoders=(first, replace(second, columns=second.columns[::-1])))
    hidden = uniform_layers(wide.networks[0].sizes[1:-1], "tanh")
    smooth = replace(wide, networks=tuple(replace(net, hidden=hidden) for net in wide.networks))
    for member in turned, smooth:
        assert_allclose(member(table), one_by_one(member, table), atol=1e-10)
    assert turned._packed and not smooth._packed


@pytest.mark.parametrize(
    "damage",
    [
        lambda e: replace(e, knots=e.knots[::-1]),
        lambda e: replace(e, starts=e.starts + 1),
        lambda e: replace(e, vectors=e.vectors[:-1]),
        lambda e: replace(e, columns=e.columns[:-1]),
    ],
)
def test_a_damaged_embedding_never_reaches_the_kernels_which_check_no_bounds(damage):
    wide = next(m for m in pool_and_table(GEMSRegressor)[0] if isinstance(m.encoder, Embedding))
    assert not replace(wide, encoders=tuple(map(damage, wide.encoders)))._packed


@both
@pytest.mark.parametrize(
    "container", [pd.DataFrame, pl.from_pandas, np.array, lambda X: X.to_dict("records")]
)
@pytest.mark.filterwarnings("ignore:X does not have")
def test_a_row_alone_gets_what_it_gets_in_a_batch(kind, container):
    model, X = fitted(kind)
    X = X.copy()
    X.loc[::5, "town"], X.loc[::3, "colour"] = None, " Red"
    alone = [outputs(model, container(X.iloc[[row]]))[0] for row in range(25)]
    assert_allclose(alone, outputs(model, X)[:25], atol=1e-10)


def test_the_python_export_takes_many_rows_without_the_kernels():
    (X, y), module, new = mixed(GEMSRegressor), {}, fitted(GEMSRegressor)[1]
    model = quick(GEMSRegressor, n_networks=3).fit(X, np.sign(y))
    exec(model.export("python"), module)
    assert "wide" in model.summary()
    assert_allclose(module["predict"](new), model.predict(new), atol=1e-10)
