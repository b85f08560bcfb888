"""What is plotted, on scripted numbers."""

import json

import numpy as np
import pytest
from folders import GIB, KIB, MIB, Folder, per_step, really_leaking

from leakrepro.analysis.ranks import read_ranks
from leakrepro.analysis.results import Failure, LastMemory
from leakrepro.analysis.trends.series import Series
from leakrepro.record.run import read_run
from leakrepro.report.charts.plot import CELLS, thinned
from leakrepro.report.charts.run_plots import plot_ranks


def plots_of(folder):
    return plot_ranks(read_ranks(read_run(folder.path)))


def names(plot):
    return [part.name for part in (*plot.bands, *plot.curves)]


def test_the_fit_and_the_warm_up_that_are_drawn_are_those_reported():
    folder = Folder()
    folder.rank(heap=lambda step: 2 * MIB * min(step, 25) + 50 * KIB * step)
    report = folder.report()
    judged = plots_of(folder).ranks[0].rows[0][0]
    samples, fit = (curve.series for curve in judged.curves)
    assert np.ptp(fit.y) / fit.span == pytest.approx(report.findings[0].per_step)
    assert judged.warm_up == fit.start == report.ranks[0].series[0].warm_up_ends > 25
    assert fit.y[-1] == pytest.approx(samples.y[-1], abs=KIB)


def test_each_counter_is_a_series_and_workers_lie_under_their_rank():
    folder = Folder(steps=100)
    on_gpu = {"cuda0.allocated": per_step(20 * MIB), "cuda0.reserved": per_step(21 * MIB)}
    folder.rank(**on_gpu).event("device", index=0, uuid="GPU-a", total=8 * GIB)
    folder.outside(**{"GPU-a.driver": per_step(22 * MIB)})
    folder.worker(7, **really_leaking(MIB))
    folder.machine()
    plots = plots_of(folder)
    gpu, workers, host, step_time = (row[-1] for row in plots.ranks[0].rows)
    assert (names(gpu), gpu.limit) == (["GPU allocated", "GPU reserved", "GPU driver"], 8 * GIB)
    assert names(workers) == ["heap", "RSS", "cache (mapped files)", "USS"]
    assert (host.limit, host.subtitle) == (None, "limit 16 GiB, far above")
    assert step_time.curves[0].series.y == pytest.approx(0.1)
    assert names(plots.machine) == ["in use, without cache", "page cache"]


@pytest.mark.parametrize(
    ("usual", "drawn"),
    [
        (0, ["14 ranks: no leak", "rank 3: one-step", "rank 9: 1 MiB/step", "fit of rank 9"]),
        (90 * KIB, ["14 ranks: leak", "rank 3: one-step", "rank 9: 1 MiB/step", "fit of rank 9"]),
    ],
)
def test_a_crowd_is_a_band_and_each_odd_one_a_line(usual, drawn):
    folder = Folder(nproc=16, steps=60)
    odd = {3: lambda step: 30 * MIB * (step > 30), 9: per_step(MIB)}
    for rank in range(16):
        folder.rank(rank, heap=odd.get(rank, per_step(usual)))
    plots = plots_of(folder)
    assert names(plots.overviews[0]) == drawn
    assert sorted(rank.number for rank in plots.ranks) == [0, 3, 9]


def test_the_process_that_died_is_drawn_up_to_its_last_sample():
    folder = Folder(steps=50)
    folder.rank()
    folder.worker(7, anon=lambda step: GIB * (step == 50))
    death = Failure("killed", 0, "worker", "", pid=7, memory=LastMemory(GIB, 0, "spike"))
    plot = plot_ranks(read_ranks(read_run(folder.path)), death).digest()[0]
    assert plot.title == "A worker of rank 0, until it failed"
    assert list(np.diff(plot.curves[0].series.y)[-2:]) == [0, GIB]


def test_a_long_series_is_thinned_without_losing_a_spike():
    values = np.zeros(100_000)
    values[[777, 55_555]] = 9, -9
    few = thinned(Series(np.arange(100_000.0), values))
    assert len(few) <= 2 * CELLS + 2
    assert (few.y.max(), few.y.min(), few.end) == (9, -9, 99_999)


@pytest.mark.parametrize("steps", [1, 2, 10])
def test_a_run_that_is_too_short_to_judge_can_still_be_drawn(steps):
    folder = Folder(steps=steps)
    folder.rank()
    charts = [plot.chart() for plot in plots_of(folder).digest()]
    assert json.dumps(charts, allow_nan=False).count("Counters of rank 0") == (steps > 1)
