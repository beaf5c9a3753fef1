"""Dates, times of day and durations."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evoens import MLPRegressor, load
from evoens.data.frames import Frame
from evoens.data.reading import Declared, read_sample
from tests.model.io.exporting import compiled, doubles, exported
from tests.support import outputs, quick, target

DAYS = pd.Series(pd.date_range("2018-01-01", periods=160, freq="5D"))
HOURS = pd.Series(pd.date_range("2018-01-01", periods=160, freq="6010min"))
MONTHS = pd.Series(pd.date_range("2012-01-01", periods=60, freq="MS"))
ZONED = HOURS.dt.tz_localize("UTC").dt.tz_convert("America/New_York")


def table(column):
    if isinstance(column, pl.Series):
        return pl.DataFrame({"when": column})
    if isinstance(column, pa.Array):
        return pa.table({"when": column})
    if isinstance(column, np.ndarray):
        return column[:, None]
    return [[cell] for cell in column] if isinstance(column, list) else column.to_frame("when")


def fitted(column, **options):
    return read_sample(table(column), np.arange(len(column)), declared=Declared(**options))


def read(sample, column):
    return sample.schema.read(Frame(table(column)))


def forms(series):
    """The same cells in every container, each with a gap."""
    series = series.mask(series.index == 3)
    arrow = pa.array(series)
    return series, [
        arrow,
        arrow.dictionary_encode(),
        pc.run_end_encode(arrow),
        pl.from_arrow(arrow),
        series.astype(pd.ArrowDtype(arrow.type)),
        series.astype(object),
        series.astype("category"),
        series.tolist(),
        arrow.to_pylist(),
    ]


def assert_read_alike(real, other):
    first, second = fitted(real), fitted(other)
    assert len(first.schema.times) == 1 and first.schema.levels == second.schema.levels
    for values in second.table, read(first, other), read(second, real):
        assert_array_equal(values, first.table)


def test_the_parts_of_a_date_have_their_values():
    sample = fitted(HOURS)
    seconds, sine, cosine, weekday, hour, hour_sine, hour_cosine = read(
        sample, ["2024-04-01 06:00"]
    )[:, 0]
    assert seconds == 1_711_951_200 and sample.schema.levels[3][int(weekday)] == "Monday"
    assert_allclose([sine, cosine, hour, hour_sine, hour_cosine], [1, 0, 6, 1, 0], atol=1e-12)
    assert sample.schema.sources.tolist() == [0] * 7 and sample.schema.n_columns == 1
    assert sample.schema.feature_name(3) == "when (weekday)"


@pytest.mark.parametrize(
    ("periods", "step", "parts"),
    [
        (20, "30min", {"seconds"}),
        (100, "h", {"seconds", "hour"}),
        (200, "D", {"seconds", "weekday"}),
        (365, "D", {"seconds", "weekday", "season"}),
        (104, "W", {"seconds", "season"}),
        (48, "MS", {"seconds", "season"}),
        (40, "YS", {"seconds"}),
    ],
)
def test_a_cycle_is_used_only_where_training_shows_a_whole_turn(periods, step, parts):
    [time] = fitted(pd.Series(pd.date_range("2018-01-01", periods=periods, freq=step))).schema.times
    assert {part.split()[0] for part in time.parts} == parts


@pytest.mark.parametrize(
    "series",
    [HOURS, ZONED, DAYS.dt.date, HOURS.dt.time, HOURS - HOURS[50]],
    ids=["naive", "zoned", "days", "clock", "duration"],
)
def test_every_container_gives_the_same_table(series):
    series, others = forms(series)
    for other in others:
        assert_read_alike(series, other)


@pytest.mark.parametrize(
    ("real", "form"),
    [
        *((DAYS, form) for form in ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d-%b-%y", "%d%b%Y")),
        *((DAYS, form) for form in ("%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%A, %B %d, %Y")),
        *((MONTHS, form) for form in ("%b-%Y", "%Y-%m", "%m/%Y", "%B %Y", "%b-%y")),
        *((HOURS, form) for form in ("%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %I:%M %p", "%c")),
        (HOURS, "%H:%M ^%b %d %Y"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_is_read_as_real_dates_are(real, form):
    text = real.dt.strftime(form.replace("^", ""))
    assert_read_alike(real, text.str.upper() if "^" in form else text)


def test_periods_units_and_text_of_times():
    assert_read_alike(MONTHS, MONTHS.dt.to_period("M"))
    assert_read_alike(MONTHS, MONTHS.dt.to_period("M").tolist())
    assert_read_alike(MONTHS[::3], MONTHS[::3].dt.to_period("Q").astype(str))
    assert_read_alike(MONTHS, MONTHS.to_numpy().astype("M8[M]"))
    assert_read_alike(HOURS, HOURS.to_numpy().astype("M8[ns]"))
    assert_read_alike(HOURS.dt.time, HOURS.dt.strftime("%I:%M %p"))
    assert_read_alike(HOURS - HOURS[9], (HOURS - HOURS[9]).astype(str))
    lengths = ["PT1H30M", "36:00:00", "-1 day, 23:00:00", "2 days", "-0:00:01.5"]
    assert fitted(lengths).table.tolist() == [[5400, 129_600, -3600, 172_800, -1.5]]


def test_the_hour_is_local_and_one_instant_is_the_same_in_any_zone(tmp_path):
    sample = fitted(ZONED)
    assert_allclose(sample.table[4], ZONED.dt.hour + ZONED.dt.minute / 60)
    tokyo = ZONED.dt.tz_convert("Asia/Tokyo")
    for other in tokyo, tokyo.astype(str), tokyo.tolist(), ZONED.dt.tz_localize(None):
        assert_array_equal(read(sample, other), sample.table)
    assert_read_alike(ZONED, ZONED.astype(str))
    model = MLPRegressor(()).fit(table(ZONED), ZONED.dt.hour)
    model.save(tmp_path / "model")
    assert_allclose(load(tmp_path / "model").predict(table(tokyo)), ZONED.dt.hour, atol=1)


def test_two_readings_are_refused_and_the_one_of_training_is_kept():
    with pytest.raises(ValueError, match=r"'when'.*2012-02-01 with the day.*2012-01-02 with the m"):
        fitted(MONTHS.dt.strftime("%d/%m/%Y"))
    with pytest.raises(ValueError, match="year first"):
        fitted(DAYS.dt.strftime("%y-%m-%d"))
    for form, day in ("%d/%m/%Y", "2019-02-01"), ("%m/%d/%Y", "2019-01-02"):
        sample = fitted(DAYS.dt.strftime(form))
        assert_array_equal(read(sample, ["01/02/2019"]), read(sample, [day]))
    with pytest.raises(ValueError, match=r"month first, but row 1 holds '31/01/2019'"):
        read(sample, ["?", "31/01/2019"])
    with pytest.raises(ValueError, match="two ways"):
        read(fitted(DAYS), ["01/02/2019"])


@pytest.mark.parametrize("cell", ["soon", "2018-02-30", 17.5, datetime.timedelta(1)])
def test_a_cell_that_is_no_date_is_named(cell):
    with pytest.raises(ValueError, match="Column 0 is read as dates, but row 160 holds"):
        fitted([*DAYS.astype(str), cell])
    with pytest.raises(ValueError, match="row 0 holds"):
        read(fitted(DAYS), [cell])


def test_placeholders_and_a_totals_row_are_gaps():
    sample = fitted([*DAYS.astype(str), "?", "n/a", "North Subtotal"])
    assert_array_equal(sample.table[:, :-3], fitted(DAYS).table)
    assert np.isnan(sample.table[:, -3:]).all()


def test_listed_dates_are_categories_and_dates_are_no_numbers():
    three = pd.concat([DAYS[:3]] * 5)
    for column in three, three.dt.strftime("%d/%m/%Y"):
        assert len(fitted(column, categorical=[0]).schema.levels[0]) == 3
    with pytest.raises(ValueError, match="where numbers are expected"):
        read(fitted(np.arange(9.0)), DAYS)


def test_every_estimator_learns_the_season_and_the_weekday(kind):
    when = pd.Series(pd.date_range("2018-01-01", periods=400, freq="3D")).sample(
        frac=1, random_state=0
    )
    y = target(kind, np.sin(when.dt.dayofyear / 58.1) + (when.dt.weekday > 4))
    X = table(when)
    model = quick(kind).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.85
    assert_array_equal(outputs(model, X.astype(str)), outputs(model, X))


@pytest.mark.parametrize(
    "names",
    [("08:00-12:00", "08:00-16:00"), ("30 days", "60 days", "prepaid"), ("1.2.10", "1.3.11")],
)
def test_names_that_resemble_times_are_categories(names):
    assert fitted(list(names) * 5).schema.levels == (names,)


@pytest.mark.parametrize(
    ("real", "form"),
    [(DAYS, "%Y%m%d"), *((HOURS, f"%Y%m%d{t}") for t in ("%H%M", "%H%M%S", "T%H%M", "-%H%M%S"))],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_compact_timestamps_are_dates_as_text_and_as_numbers(real, form):
    real = real.mask(real.index == 3)
    text = real.dt.strftime(form)
    assert_read_alike(real, text)
    if text[0].isdigit():
        for number in text.astype(float), text.astype("Int64"), text.to_numpy(float):
            assert_read_alike(real, number)


def test_numbers_and_codes_that_only_begin_like_dates_are_none():
    for running in np.arange(20_240_101, 20_240_141), np.arange(20_240_101, 20_240_120) + 0.25:
        for column in running, running.astype(str).tolist():
            assert_array_equal(fitted(column).table[0], running)
    with pytest.warns(UserWarning, match="Left out"):
        fitted([f"20240131-{k:04}" for k in range(80)])


def test_a_day_with_a_running_number_or_among_names_is_no_date():
    orders = [f"{day}-{k:04}" for day in DAYS.dt.strftime("%Y%m%d")[:30] for k in range(1, 6)]
    with pytest.warns(UserWarning, match="Left out"):
        assert not fitted(orders).schema.times
    assert not fitted([int(order.replace("-", "")) for order in orders]).schema.times
    assert not fitted(["20230101", "20230601", "20240101", "legacy"] * 9).schema.times


def test_compact_dates_in_single_precision_are_refused():
    days = DAYS.dt.strftime("%Y%m%d").to_numpy(float)[:, None]
    with pytest.raises(ValueError, match="float32 loses"):
        read_sample(days, range(len(days))).schema.read(Frame(days.astype("f4")))


def test_hours_with_the_same_sine_get_exactly_the_same():
    hours = pd.Series(pd.date_range("2020-01-01", periods=48, freq="h"))
    assert [len(np.unique(wave)) for wave in fitted(hours).table[-2:]] == [13, 13]


@pytest.mark.parametrize(("zone", "hours"), [("+01", 1), ("-0330", -3.5), ("UTC", 0)])
def test_arrow_zones_that_need_no_database(zone, hours, monkeypatch):
    monkeypatch.setattr("evoens.data.frames.ZoneInfo", None)
    X = pa.table({"t": pa.array(np.arange(20) * 1000, pa.timestamp("s", zone))})
    assert read_sample(X, range(20)).table[0, 0] == 3600 * hours


def test_an_open_end_in_a_zone_is_explained():
    ends = pa.array([*range(0, 10**7, 10**6), 253_402_300_799], pa.timestamp("s", "Asia/Tokyo"))
    X = pa.table({"until": ends})
    why = MLPRegressor(()).fit(X, range(11)).explain(X)
    assert why.data[-1, 0].year == 9999 and np.isfinite(why.numbers).all()


def test_a_placeholder_gives_no_season():
    days = pd.Series(pd.date_range("2018-01-01", periods=90))
    [time] = fitted(days.mask(days.index < 9, pd.Timestamp("2099-12-31"))).schema.times
    assert time.parts == ("seconds", "weekday")


def test_a_named_time_of_years_and_months_is_read_as_months(tmp_path):
    numbers = 100 * MONTHS.dt.year + MONTHS.dt.month
    for column in numbers, numbers.astype(str), numbers.to_numpy(float):
        assert_array_equal(fitted(column, time=0).table, fitted(MONTHS).table)
    assert_array_equal(fitted(numbers).table[0], numbers)
    model = MLPRegressor((), time="when").fit(table(numbers), np.arange(60))
    assert_allclose(model.predict({"when": [201612, 201701]}), [59, 60], atol=0.1)
    assert_allclose(exported(model)["predict"](table(numbers)), np.arange(60), atol=0.1)
    library, out = compiled(model.export("c"), tmp_path), np.empty(1)
    for cell in 201701, library.model_time(0, b"201701"):
        library.model_predict(doubles(np.array([cell], float)), doubles(out))
        assert_allclose(out, 60, atol=0.1)


@pytest.mark.parametrize("numbers", [[202151, 202152, 202201], [20213, 20214, 20221]])
def test_a_named_time_of_weeks_or_quarters_is_refused_with_the_remedy(numbers):
    with pytest.raises(ValueError, match=r"jump at each new year.*2024-W09"):
        fitted(numbers * 5, time=0)
