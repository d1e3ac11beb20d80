import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from agents.learning.disturbances.filters import MEMORY_DAYS, code_filter, residual_filter
from cosim.core.errors import InputError
from cosim.core.random_streams import factor
from cosim.training.disturbances.plain_methods import PlainMethods
from cosim.training.disturbances.records import read_records
from cosim.training.disturbances.scores import energy_score
from cosim.training.disturbances.training import train


def meters(days=35, count=3, freq="h", start="2023-05-01", **options):
    times = pd.date_range(start, pd.Timestamp(start) + pd.Timedelta(days=days), freq=freq, inclusive="left", **options)
    values = np.random.default_rng(0).integers(100, 3000, (len(times), count)) / 1000
    return pd.DataFrame(values, times.rename("Time"), [f"Home {k} (kW)" for k in range(count)])


@pytest.fixture
def read(tmp_path):
    def from_frames(*frames, **keys):
        for number, frame in enumerate(frames):
            frame.to_csv(tmp_path / f"{number}.csv")
        return read_records([str(tmp_path / f"{number}.csv") for number in range(len(frames))], keys)

    return from_frames


def as_kw(records):
    return 1000 * records.values[records.whole.any(axis=1)].transpose(0, 2, 1).reshape(-1, records.values.shape[1])


def test_every_layout_of_the_same_meters_gives_the_same_days(read, tmp_path):
    frame = meters()
    rows = frame.melt(var_name="Meter", value_name="Power (kW)", ignore_index=False)
    (tmp_path / "de.csv").write_text("Lastgang\n\n" + frame.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"))
    for records in (
        read(frame),
        read(rows, by="meter"),
        read(*(frame[[name]].set_axis(["Power (kW)"], axis=1) for name in frame)),
        read(frame[:400], frame[400:]),
        read(frame.tz_localize("Europe/Berlin").tz_convert("UTC")),
        read_records([str(tmp_path / "de.csv")], {}),
    ):
        np.testing.assert_allclose(as_kw(records), frame)
        assert str(records.days[records.whole.any(axis=1)][0].astype("datetime64[D]")) == "2023-05-01"


def test_short_steps_are_averaged_and_a_gap_stays_a_gap(read):
    frame = meters(freq="5min")
    frame.iloc[1000, 1] = np.nan
    records = read(frame)
    np.testing.assert_allclose(as_kw(records), frame.resample("15min").agg(lambda x: x.to_numpy().mean()))
    assert "The values are averaged over 15min." in records.notes


def test_a_model_follows_the_scenarios_clock_only_if_the_data_have_a_local_one(read):
    in_utc = meters(tz="America/Denver").tz_convert("UTC")
    zones = read(meters()).zone, read(in_utc).zone, read(meters(), zone="UTC+1").zone
    assert zones == (None, "Europe/Berlin", "UTC+01:00")
    records = read(in_utc, zone="America/Denver")
    assert records.zone is None
    np.testing.assert_allclose(as_kw(records), in_utc)


def test_series_that_show_nothing_are_left_out_by_name(read):
    frame = meters(count=5)
    frame.iloc[:, 0], frame.iloc[240:, 1] = 0.0, np.nan
    records = read(frame)
    np.testing.assert_allclose(as_kw(records), frame.iloc[:, 2:])
    assert records.notes[-2:] == [
        'Left out for fewer than 28 whole days: "Home 1 (kW)".',
        'Left out for a constant value: "Home 0 (kW)".',
    ]


@pytest.mark.parametrize(
    ("frame", "keys", "cause"),
    [
        (meters(27, 50), {}, "too little data: no series has more than 27 whole days, and training needs 28"),
        (meters(60, 1), {}, "too little data: .* 60 whole days together, and training needs 90"),
        (meters() * 0, {}, "too little data: the series that vary have 0 whole days"),
        (meters(200, freq="D"), {}, "a value every 1d does not show the course of a day"),
        (meters() - 1, {}, '"Home 0 .kW.", .* has negative values, as a net meter has'),
        (meters().set_axis(list("xyz"), axis=1), {}, "(?s)states no known unit; add `unit`.*--set KEY=VALUE"),
        (meters().melt(value_name="kW", ignore_index=False), {}, "--set by=COLUMN"),
        (meters(), {"by": "Meter"}, 'no column is called "Meter"'),
        (meters(), {"target": "price"}, "--set target: cannot be 'price'"),
        (meters(), {"fill": "zero"}, "--set fill: has no meaning"),
        (meters(), {"colum": "Home"}, "colum: unknown key; did you mean"),
    ],
)
def test_data_that_cannot_be_learned_from_are_refused_and_nothing_is_written(tmp_path, frame, keys, cause):
    frame.to_csv(tmp_path / "meters.csv")
    with pytest.raises(InputError, match=cause):
        train([str(tmp_path / "meters.csv")], tmp_path / "homes.onnx", keys)
    assert [path.name for path in tmp_path.iterdir()] == ["meters.csv"]


def test_the_energy_score_of_one_number_is_the_known_crps_of_a_normal_distribution():
    random = np.random.default_rng(0)
    scores = [energy_score(random.normal(size=(4, 1)), np.zeros(1)) for _ in range(5000)]
    assert np.mean(scores) == pytest.approx((np.sqrt(2) - 1) / np.sqrt(np.pi), abs=0.008)


def correlated(times, series, memory, correlation):
    random = np.random.default_rng(0)
    shocks = correlation**0.5 * random.normal(size=(times, 1)) + (1 - correlation) ** 0.5 * random.normal(
        size=(times, series)
    )
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0)


def test_the_fitted_noise_recovers_the_settings_of_a_load_noise():
    values = factor(correlated(24 * 300, 10, 0.6, 0.3), 0.4).reshape(300, 24, 10).transpose(0, 2, 1)
    plain = PlainMethods(values * np.linspace(1, 3, 24), np.arange(300), additive=False)
    assert (plain.sigma, plain.memory, plain.correlation) == pytest.approx((0.4, 0.6, 0.3), abs=0.02)
    drawn = plain.noise(0, 2000, np.random.default_rng(0)) / plain.profile[0]
    assert (drawn.mean(), drawn.std()) == pytest.approx((1, 0.4), abs=0.02)


def test_the_filters_give_white_noise_the_shared_and_the_own_covariance_of_their_data():
    values = correlated(24 * 400, 10, 0.7, 0.3)
    by_lag = 0.7 ** np.abs(np.arange(24)[:, None] - np.arange(24))
    shared, own = np.split(residual_filter(values.reshape(400, 24, 10).transpose(0, 2, 1), False), 2)
    np.testing.assert_allclose([shared.T @ shared, own.T @ own], [0.3 * by_lag, 0.7 * by_lag], atol=0.03)
    # The second number is the first one of the day before, which only a predictor of the right direction gives.
    shared, own = np.split(code_filter(np.stack([values[1:], 0.6 * values[:-1] + 0.8 * values[::-1][1:]], 2), False), 2)
    assert len(shared) == 2 * (MEMORY_DAYS + 2)
    covariance = shared.T @ shared + own.T @ own
    np.testing.assert_allclose(covariance[2:4, :2], [[0.7, 0.6 * 0.49], [0.6, 0.7]], atol=0.04)
    assert (shared.T @ shared)[0, 0] == pytest.approx(0.3, abs=0.03)
