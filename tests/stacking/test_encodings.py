import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from evoens.data.folds import Fold
from evoens.data.reading import Declared, read_sample
from evoens.model.encoders import Embedding
from evoens.stacking.transforms.encodings import encode, fit_lookups

NAMES = st.sampled_from(["standard", "robust", "bins"])
CELLS = st.floats(-1e12, 1e12) | st.sampled_from([0.0, 1.0, np.nan])
TABLES = arrays(float, st.tuples(st.integers(2, 40), st.integers(1, 3)), elements=CELLS)


def encoder_of(X, name):
    return encode(read_sample(X, np.arange(len(X))), name, []).encoder


@given(TABLES, NAMES, st.floats(allow_infinity=False))
def test_inputs_are_centred_finite_and_never_fall_as_a_cell_rises(X, name, cell):
    encoder = encoder_of(X, name)
    assert_allclose(encoder(X.T).mean(axis=1), 0, atol=1e-6)
    rising = np.sort(np.append(np.nan_to_num(X), cell))
    inputs = encoder(np.tile(rising, (X.shape[1], 1)))
    assert np.isfinite(inputs).all() and (np.diff(inputs) >= 0).all()


@given(arrays(np.int8, st.tuples(st.integers(2, 40), st.just(2))), NAMES, st.integers(-40, 40))
def test_inputs_do_not_depend_on_units_or_on_the_order_of_rows(X, name, power):
    changed = (X + 1000.0) * 2.0**power
    assert_allclose(
        encoder_of(changed[::-1], name)(changed.T), encoder_of(X * 1.0, name)(X.T * 1.0), atol=1e-9
    )


def test_a_long_table_is_not_sampled_in_step_with_an_alternating_column():
    X = (np.arange(40_000) % 2)[:, None] * 1.0
    assert_allclose(encoder_of(X, "robust")(X[:2].T), [[-1, 1]], atol=0.02)


@given(st.integers(0, 2**32))
def test_a_rows_level_effects_do_not_follow_its_own_target(seed):
    rng = np.random.default_rng(seed)
    X, y = np.column_stack([np.arange(400) % 80, rng.normal(size=400)]), rng.normal(size=400)
    sample, rows = read_sample(X, y, declared=Declared(categorical=[0])), rng.permutation(400)
    [(_, lookup), *_] = fit_lookups(sample, [Fold(rows[100:], rows[:100])])
    own = lookup.values[1:][sample.table[0].astype(int)]
    assert np.corrcoef(lookup.held_out.rows, y)[0, 1] < np.corrcoef(own, y)[0, 1] - 0.2


def test_no_lookup_holds_the_target_of_a_lone_row():
    codes = np.append(np.arange(300) % 50, np.nan)
    y = np.append(np.arange(300) % 50, 77.0)
    lookups = fit_lookups(read_sample(codes[:, None], y, declared=Declared(categorical=[0])))
    assert_array_equal([lookup.values[0] for _, lookup in lookups], [0])


@given(
    st.lists(
        st.lists(st.floats(-9, 9).map(lambda x: round(x, 2)), min_size=1, unique=True),
        min_size=1,
        max_size=4,
    )
)
def test_an_embedding_interpolates_as_numpy_does(knots):
    rng, knots = np.random.default_rng(0), [[0.0, *sorted(own)] for own in knots]
    starts = np.cumsum([0, *map(len, knots)])
    vectors, table = rng.normal(size=(starts[-1], 2)), rng.uniform(-10, 10, (len(knots), 9))
    table[:, 0], table[:, 1] = np.nan, [own[-1] for own in knots]
    expected = [
        np.where(np.isnan(x), values[0], np.interp(x, own[1:], values[1:]))
        for x, own, block in zip(table, knots, np.split(vectors, starts[1:-1]))
        for values in block.T
    ]
    embedding = Embedding(np.arange(len(knots)), starts, np.concatenate(knots), vectors)
    assert_allclose(embedding(table), expected, atol=1e-12)
