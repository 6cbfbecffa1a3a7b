"""Forecasts, their files, and the watch on a file."""

import time
from datetime import UTC, datetime

import pytest

from towline_core.errors import InputError
from towline_core.forecast import Forecast, Supply
from towline_core.forecast_file import parse_forecast, read_forecast
from towline_core.forecast_reading import MOST_ROWS, ForecastWatch, Reading

HOUR = 3600.0
NINE = datetime(2031, 5, 4, 9, tzinfo=UTC).timestamp()
TWO_ROWS = Forecast((NINE, NINE + 6 * HOUR), (480.5, 60.0))


@pytest.fixture
def zone(monkeypatch):
    def choose(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    choose("UTC")
    yield choose
    monkeypatch.undo()
    time.tzset()


def parse(text, now=NINE):
    return parse_forecast(text, "grid.csv", now)


def test_means_weigh_each_row_by_how_long_it_holds():
    forecast = Forecast((0.0, 10.0, 40.0), (100.0, 200.0, 50.0), renewable=(0.0, 30.0, 0.0))
    assert forecast.mean(5, 45) == pytest.approx(Supply(168.75, None, 22.5))
    assert forecast.mean(10, 10) == forecast.at(39.9) == Supply(200, None, 30)
    assert [(start, end, each.carbon) for start, end, each in forecast.spans(5, 45)] == [
        *((5, 10, 100), (10, 40, 200), (40, 45, 50))
    ]


@pytest.mark.parametrize(("gap", "holds"), [(10, 6 * HOUR), (12 * HOUR, 12 * HOUR), (900 * HOUR, 24 * HOUR)])
def test_the_last_row_holds_for_a_while(gap, holds):
    forecast = Forecast((NINE - gap, NINE), (480.0, 60.0))
    moments = (NINE - gap - HOUR, NINE - gap - 1, NINE + holds - 1, NINE + holds)
    assert list(map(forecast.covers, moments)) == [False, True, True, False]


def test_a_newer_forecast_keeps_the_past_unless_there_is_a_gap():
    assert Forecast((NINE + HOUR,), (5.0,)).after(TWO_ROWS) == Forecast((NINE, NINE + HOUR), (480.5, 5.0))
    for start in (NINE - HOUR, NINE + 100 * HOUR):
        assert Forecast((start,), (5.0,)).after(TWO_ROWS) == Forecast((start,), (5.0,))


@pytest.mark.usefixtures("zone")
@pytest.mark.parametrize(
    "text",
    [
        "time,carbon\n2031-05-04T11:00+02:00,480.5\n2031-05-04T15:00:00Z,60",
        "Carbon (gCO₂eq/kWh),Note,Time\n60,,2031-05-04 15:00\n\n480.5,windy,2031-05-04 9:00\n,,\n",
        "sep=;\nTIME;CARBON;;\n04.05.2031 09:00;480,5;;\n04.05.2031 15:00:00;60;;\n04.05.2031 16:00;;;\n",
        'Grid, "north\n\ntime\tcarbon [kg/kWh]\n5/4/31 9:00 AM\t0.4805\n# noon\n5/4/31 3:00 PM\t0.06\n',
        'date,time,carbon_intensity\n04/05/2031,09:00,"480,5"\n04/05/2031,15:00,60 g/kWh\n',
        "time,carbon,renewable (%)\n47972.375,480.5,3\n47972.625,6E1,80\n47972.625,60,80\nTotal,600.5",
        "timestamp|co2\n04-May-2031 09:00|480.5\nMay 4, 2031 3:00 pm|60",
    ],
)
def test_the_ways_in_which_a_table_is_saved(text):
    assert parse(text) == TWO_ROWS


def test_utf_16_with_windows_line_ends(tmp_path):
    text = "time\tcarbon\r\n2031-05-04T09:00Z\t480.5\r\n2031-05-04T15:00Z\t60\r\n"
    (tmp_path / "grid.csv").write_bytes(text.encode("utf-16"))
    assert read_forecast(tmp_path / "grid.csv") == TWO_ROWS


@pytest.mark.parametrize(("encoding", "remark"), [("cp1252", "bewölkt"), ("cp1250", "Ťažké mraky"), ("cp932", "曇り")])
def test_excels_plain_csv_is_in_the_machines_code_page(tmp_path, encoding, remark):
    text = f"time,carbon,weather\r\n2031-05-04T09:00Z,480.5,{remark}\r\n2031-05-04T15:00Z,60,\r\n"
    (tmp_path / "grid.csv").write_bytes(text.encode(encoding))
    assert read_forecast(tmp_path / "grid.csv") == TWO_ROWS


def test_a_euro_sign_and_a_hard_space_in_windows_encoding(tmp_path):
    text = "time;carbon;price (€/MWh)\r\n2031-05-04T09:00Z;480;1\u00a0250,5 €\r\n"
    (tmp_path / "grid.csv").write_bytes(text.encode("cp1252"))
    assert read_forecast(tmp_path / "grid.csv").price == pytest.approx((1.2505,))


def test_a_workbook_is_no_forecast(tmp_path):
    (tmp_path / "grid.xlsx").write_bytes(b"PK\x03\x04\x14\x00\x06\x00\xe9\xff")
    with pytest.raises(InputError, match="not a text file"):
        read_forecast(tmp_path / "grid.xlsx")


def test_prices_and_supply_in_other_units_and_with_blanks():
    rows = "2031-05-04T09:00Z;1.200,5;(12,5 €);\n2031-05-04T10:00Z;1.200;;14\n"
    found = parse(f"time;carbon (kg/MWh);Price (€/MWh);renewable_kw\n{rows}")
    assert (found.carbon, found.price, found.renewable) == ((1200.5, 1200), (-0.0125, -0.0125), (0, 14000))


def test_local_times_and_the_hour_that_comes_twice(zone):
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    times = parse("time,carbon\n2031-10-26 01:00,1\n2031-10-26 02:00,2\n2031-10-26 02:00,3\n2031-10-26 03:00,4").times
    assert [each - times[0] for each in times] == [0, HOUR, 2 * HOUR, 3 * HOUR]
    assert parse("time,carbon\n2031-05-04 11:00,1").times == parse("time (UTC),carbon\n2031-05-04 09:00,1").times


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", None, "is empty"),
        ("time,carbon\n", 1, "has no rows"),
        ("2031-05-04T09:00Z,480\n", 1, "no column is headed time or carbon"),
        ("A title\ntime,karbon\n", 2, "no column is headed carbon"),
        ("time,carbon,CO2\n", 1, "could be the column carbon"),
        ("time,carbon (furlongs)\n2031-05-04,1", 1, "unit that is not known"),
        ("time,carbon\n2031-05-04,1\nnoon,2", 3, "'noon' is not a date"),
        ("time,carbon\n2031-02-30T09:00,1", 2, "is not a date"),
        ("time,carbon\n1/2/2020 9:00,1", 2, "day or the month first"),
        ("time,carbon\n2031-05-04,low", 2, "'low' is not a number"),
        ("time,carbon\n2031-05-04,nan", 2, "'nan' is not a number"),
        ("time,carbon\n2031-05-04,-3", 2, "out of range"),
        ("time,carbon\n2031-05-04,1e999", 2, "out of range"),
        ('time,carbon\n2031-05-04,"1,200"', 2, "a thousand times"),
        ("time,carbon\n2031-05-04,480,5", 2, "more cells than the header"),
        ("time,carbon\n2031-05-04,\n2031-05-05,1", 2, "has no carbon"),
        ("time,carbon\n2031-05-04T09:00Z,1\n2031-05-04T09:00Z,2", 3, "also the time of line 2"),
        ('time,carbon\n"2031-05-04,1', 2, "not valid CSV"),
    ],
)
def test_mistakes_name_their_line_and_a_fix(text, line, cause):
    with pytest.raises(InputError) as caught:
        parse(text)
    error = caught.value
    assert (error.place.file, error.place.line, cause in error.cause, bool(error.fix)) == ("grid.csv", line, True, True)


@pytest.mark.parametrize(
    "rows",
    [
        {"times": [], "carbon": []},
        {"times": [2, 1], "carbon": [1, 1]},
        {"times": [1], "carbon": [1], "price": [1, 2]},
        {"times": [1], "carbon": [-1]},
        {"times": ["noon"], "carbon": [1]},
    ],
)
def test_rows_that_no_file_could_give_are_refused(rows):
    with pytest.raises(InputError, match="not a forecast"):
        Reading.from_dict({"forecast": rows})


def test_a_long_forecast_is_cut_from_now_on():
    times = tuple(NINE + 10.0 * step for step in range(-MOST_ROWS, 2 * MOST_ROWS))
    kept = Reading.from_dict(Reading.of(Forecast(times, (1.0,) * len(times)), NINE).to_dict()).forecast
    assert (kept.times[0], len(kept.times)) == (NINE, MOST_ROWS)


def test_a_watch_tells_of_each_change_once_and_not_of_a_rewrite_in_progress(tmp_path):
    path, clock = tmp_path / "grid.csv", [0.0]

    def look_after(seconds):
        clock[0] += seconds
        return watch.look()

    path.write_text("time,carbon\n2131-05-04,1\n")
    watch = ForecastWatch(path, lambda: clock[0])
    assert (look_after(0).forecast.carbon, look_after(9999)) == ((1,), None)
    path.write_text("")
    assert look_after(1) is look_after(1) is None
    path.write_text("time,carbon\n2131-05-04,22\n")
    assert (look_after(1), look_after(1).forecast.carbon) == (None, (22,))
    path.unlink()
    assert (look_after(1), "there is no file" in look_after(5).problem, look_after(5)) == (None, True, None)
