import numpy as np
import pytest
from shapes import CLEAN, KIB, LEAKING, MIB, draw

from leakrepro.analysis.trends.order_statistics import median, running
from leakrepro.analysis.trends.series import Series
from leakrepro.analysis.trends.slope import fit_line, steepest_fit
from leakrepro.analysis.trends.trend import Bar, Shape, find_growth, find_trend

STEPS = np.arange(1.0, 401.0)
SEEDS = range(150)


def trend_of(values, bar=None):
    noise = np.random.default_rng(0).normal(0, 300, len(STEPS)) * (bar is None)
    return find_trend(Series(STEPS, values + noise), bar or Bar(KIB))


@pytest.mark.parametrize(
    ("values", "shape"),
    [
        (5 * KIB * STEPS, Shape.STEADY),
        (50 * STEPS**2, Shape.STEADY),
        (8 * MIB * (STEPS // 40), Shape.PERIODIC),
        (0 * STEPS, Shape.FLAT),
        (32 * STEPS, Shape.SMALL),
        (20 * MIB * (1 - np.exp(-STEPS / 8)), Shape.WARM_UP),
        (100 * KIB * np.minimum(STEPS, 340), Shape.PLATEAU),
        (8 * MIB * np.minimum(STEPS // 40, 5), Shape.PLATEAU),
        (19.0 * MIB * (STEPS > 310), Shape.ONE_STEP),
        (500 * KIB * (STEPS % 90), Shape.SAWTOOTH),
        (500 * KIB * (STEPS % 230), Shape.SAWTOOTH),
        (500 * KIB * (STEPS % 5), Shape.SAWTOOTH),
        (300.0 * MIB * (STEPS == 200), Shape.SPIKE),
        (50 * MIB * (1 - np.exp(-STEPS / 200)), Shape.SLOWING),
        (500 * KIB * (STEPS % 40) * (1 + STEPS // 40 / 20), Shape.STEADY),
        (8 * MIB * (STEPS // 150), Shape.UNSETTLED),
        (100 * KIB * np.maximum(STEPS - 320, 0), Shape.UNSETTLED),
    ],
    ids=lambda value: value.value if isinstance(value, Shape) else "",
)
def test_each_shape_gets_its_name(values, shape):
    assert trend_of(values).shape is shape


def test_a_staircase_gives_its_size_and_period_wherever_the_run_ends():
    trend = trend_of(8 * MIB * (STEPS // 101))
    assert (trend.size, trend.period) == pytest.approx((8 * MIB, 101), rel=0.01)
    assert trend.line.slope == pytest.approx(8 * MIB / 101, rel=0.01)


def test_a_long_warm_up_is_found_and_left_out_of_the_slope():
    trend = trend_of(MIB * np.minimum(STEPS, 150) + 4 * KIB * STEPS)
    assert trend.shape is Shape.STEADY
    assert trend.line.start >= 145
    assert trend.line.slope == pytest.approx(4 * KIB, rel=0.02)


def test_one_large_step_does_not_bend_a_small_slope():
    trend = trend_of(50.0 * MIB * (STEPS > 300) + 4 * KIB * STEPS)
    assert trend.shape is Shape.STEADY
    assert trend.line.slope == pytest.approx(4 * KIB, rel=0.02)


def test_a_count_leaks_at_any_sustained_rate_but_a_filling_pool_does_not():
    assert trend_of(STEPS // 100, Bar(0, 2.5)).is_sustained
    assert not trend_of(np.minimum(STEPS // 10, 8), Bar(0, 2.5)).is_sustained


def test_a_handful_of_samples_has_no_trend():
    assert find_trend(Series(STEPS[:8], MIB * STEPS[:8]), Bar(KIB)) is None


@pytest.fixture(scope="module")
def trials():
    def trial(name, seed):
        series, rate = draw(name, seed)
        return find_trend(series, Bar(KIB)), rate

    return {name: [trial(name, seed) for seed in SEEDS] for name in [*CLEAN, *LEAKING]}


@pytest.mark.parametrize("name", CLEAN)
def test_at_most_one_in_a_hundred_clean_series_is_called_a_leak(trials, name):
    assert np.mean([trend.is_sustained for trend, _ in trials[name]]) <= 0.01


@pytest.mark.parametrize("name", LEAKING)
def test_leaks_are_found(trials, name):
    assert np.mean([trend.is_sustained for trend, _ in trials[name]]) >= 0.95


@pytest.mark.parametrize("name", [*CLEAN, *LEAKING])
def test_the_interval_covers_the_true_slope_nine_times_in_ten(trials, name):
    assert np.mean([abs(t.line.slope - rate) <= t.line.margin for t, rate in trials[name]]) >= 0.9


@pytest.mark.parametrize("name", LEAKING)
def test_the_interval_is_narrow_enough_to_mean_something(trials, name):
    assert np.median([trend.line.margin / rate for trend, rate in trials[name]]) <= 0.1


@pytest.mark.parametrize("name", [*CLEAN, *LEAKING])
def test_the_quick_search_for_growth_finds_what_the_full_one_does(name):
    for seed in range(12):
        series = draw(name, seed)[0]
        for bar in (Bar(), Bar(KIB, 4 * MIB), Bar(100 * KIB)):
            trend = find_trend(series, bar)
            assert find_growth(series, bar) == (trend if trend.rises else None)


def test_no_fit_is_steeper_than_its_bound():
    rng = np.random.default_rng(0)
    for count in rng.integers(5, 60, 300):
        x = np.cumsum(rng.exponential(1, count))
        window = Series(x, 1.0 * (x > rng.uniform(x[0], x[-1])))
        line = fit_line(window)
        assert line is None or line.slope <= steepest_fit(window)


@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 33, 50])
def test_the_order_statistics_are_numpys(width):
    values = np.random.default_rng(width).normal(size=50)
    windows = np.lib.stride_tricks.sliding_window_view(values, width)
    np.testing.assert_equal(running(np.minimum, values, width), windows.min(axis=1))
    assert median(values[:width]) == np.median(values[:width])
