import io
import json

import pytest
from folders import KIB, Folder, found, per_step
from rich.console import Console

from leakrepro.analysis.ranks import read_ranks
from leakrepro.probe.resources import RESOURCES, ResourceSpec
from leakrepro.record.run import read_run
from leakrepro.report.charts.run_plots import plot_ranks
from leakrepro.report.render.text import print_report

MAPS = ResourceSpec("maps", "memory maps", "map", ("map_count",), 2.5, process_limit="map_limit")
LOCKED = ResourceSpec("locked", "locked memory", "byte", ("locked",))


def as_text(report):
    console = Console(file=io.StringIO(), width=200)
    print_report(report, console)
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("row", "rate", "headline"),
    [(MAPS, 2, "grows 2 maps/step"), (LOCKED, 8 * KIB, "grows 8 KiB/step of locked memory")],
)
def test_a_row_added_to_the_table_reaches_findings_reports_and_plots(
    monkeypatch, row, rate, headline
):
    monkeypatch.setitem(RESOURCES, row.name, row)
    folder = Folder(nproc=2)
    folder.rank(0, **{row.counters[0]: per_step(rate)})
    folder.rank(1, **{row.counters[0]: lambda step: 40})
    report = folder.report()

    assert found(report) == [(0, "main", row.name, "steady")]
    assert json.loads(report.to_json())["findings"][0]["per_step"] == pytest.approx(rate)
    assert f"rank 0 {headline}; rank 1 does not leak" in as_text(report)
    judged, counters = plot_ranks(read_ranks(read_run(folder.path))).ranks[0].rows[0]
    assert judged.title == row.label.capitalize()
    assert counters.curves[0].series.y[-1] == rate * folder.steps


def test_a_new_rows_limit_is_forecast(monkeypatch):
    monkeypatch.setitem(RESOURCES, MAPS.name, MAPS)
    folder = Folder()
    folder.rank(map_count=per_step(2), map_limit=lambda step: 1000)
    assert "the limit of memory maps (1,000) runs out near step 500" in as_text(folder.report())
