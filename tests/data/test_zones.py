"""One instant gets one answer, and summer time keeps the local hour, in the model and its
exports."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from evoens import MLPRegressor, load
from tests.model.io.exporting import compiled, exported

PLACES = ["Europe/Berlin", "America/New_York", "Australia/Sydney", "Europe/London", "Africa/Lagos"]
FORMS = {
    "offsets": lambda times: times.astype(str),
    "names": lambda times: times.strftime("%Y-%m-%d %H:%M %Z"),
    "objects": lambda times: pd.Index(map(pd.Timestamp, times.astype(str)), dtype=object),
}


def stamps(zone, first="2022-11-10", last="2023-02-20"):
    return pd.date_range(first, last, freq="17h", tz=zone)


def fitted(cells):
    return MLPRegressor((), time=False).fit(pd.DataFrame({"t": cells}), np.arange(len(cells)) % 5)


def hours(model, cells):
    schema = model.model_.schema
    table = schema.read(schema.frame(pd.DataFrame({"t": cells}), ""))
    return table[schema.times[0].parts.index("hour")]


@pytest.mark.parametrize("form", FORMS.values(), ids=list(FORMS))
@pytest.mark.parametrize("zone", PLACES)
def test_after_one_season_the_local_hour_holds_and_utc_is_converted_or_refused(zone, form):
    if (zone, form) == ("Europe/London", FORMS["objects"]):
        zone = "UTC"  # pandas parses +00:00 as UTC, and a named zone is believed.
    model, year = fitted(form(stamps(zone))), stamps(zone, last="2023-11-10")
    assert_array_equal(hours(model, form(year)), year.hour)
    for month in 1, 7:
        local = year[year.month == month]
        try:
            assert_array_equal(hours(model, local.tz_convert("Asia/Tokyo").astype(str)), local.hour)
        except ValueError as error:
            assert "Pass local times" in str(error) and (month == 7 or zone == "Africa/Lagos")


@pytest.mark.parametrize("zone", [*PLACES, "Asia/Kolkata", "UTC"])
def test_after_a_whole_year_every_offset_is_converted(zone):
    model = fitted(stamps(zone, last="2023-11-20").astype(str))
    later = stamps(zone, "2024-01-01", "2025-01-01")
    for other in "UTC", "America/Los_Angeles", "Etc/GMT-1":
        for cells in later.tz_convert(other), later.tz_convert(other).astype(str):
            assert_array_equal(hours(model, cells), later.hour)


def test_a_fixed_offset_in_a_dtype_is_read_as_its_text_is():
    summer = stamps("Europe/Berlin", "2023-06-01", "2023-07-01")
    model = fitted(pd.to_datetime(stamps("Europe/Berlin").astype(str)))
    assert_array_equal(hours(model, pd.to_datetime(summer.astype(str))), summer.hour)


def test_text_in_utc_is_never_taken_for_london():
    model = fitted(stamps("UTC").strftime("%Y-%m-%dT%H:%MZ"))
    assert_array_equal(hours(model, ["2023-07-01 12:00+01:00", "2023-07-01 07:00 EDT"]), [11, 11])


def test_several_places_keep_their_own_clocks():
    cells = [*stamps("Asia/Tokyo").astype(str), *stamps("America/Denver").astype(str)]
    model = fitted(cells)
    assert_array_equal(hours(model, ["2023-07-01 09:00-06:00", "2023-07-01 09:00+09:00"]), [9, 9])
    with pytest.raises(ValueError, match=r"in UTC\+0, and had UTC-7, UTC\+9"):
        hours(model, ["2023-07-01 09:00Z"])


@pytest.mark.parametrize("name", ["", " IST", " AMT", " PMST"])
def test_training_without_a_known_offset_refuses_one(name):
    times = stamps(None)
    model = fitted(times.strftime("%Y-%m-%d %H:%M") + name)
    assert_array_equal(hours(model, times.strftime("%Y-%m-%d %H:%M") + name), times.hour)
    for cells in ["2023-01-01 09:00Z"], times.tz_localize("Asia/Tokyo"):
        with pytest.raises(ValueError, match="does not tell their local hour"):
            hours(model, cells)


def test_days_without_an_hour_take_any_offset():
    model = fitted(pd.date_range("2023-01-01", periods=50))
    assert np.ptp(model.predict({"t": ["2023-01-09", "2023-01-09T00:00:00Z"]})) == 0


@pytest.mark.parametrize(
    "training",
    [
        stamps("America/New_York").astype(str),
        stamps("America/New_York", last="2024-01-01").astype(str),
        stamps(None),
        stamps(None).strftime("%Y-%m-%d %H:%M IST"),
        [*stamps("Asia/Tokyo").astype(str), *stamps("America/Denver").astype(str)],
    ],
    ids=["winter", "year", "no offset", "unknown name", "two places"],
)
def test_files_and_exports_convert_and_refuse_alike(training, tmp_path):
    fitted(training).save(tmp_path / "model")
    model = load(tmp_path / "model")
    module, library = exported(model), compiled(model.export("c"), tmp_path)
    schema = model.model_.schema
    for day in "2023-01-20", "2023-07-20":
        for zone in "", "Z", " UTC", " EST", " EDT", " PST", " CEST", " IST", "-05:00", "-04:00":
            row = {"t": f"{day} 06:00{zone}"}
            in_c = library.model_time(0, row["t"].encode())
            if np.isinf(in_c):
                for predict in model.predict, module["predict"]:
                    with pytest.raises(ValueError, match="local hour"):
                        predict(row)
            else:
                assert in_c == schema.read(schema.frame(row, ""))[0, 0]
                assert_allclose(module["predict"](row), model.predict(row))
