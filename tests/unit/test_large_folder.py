from functools import partial
from pathlib import Path

from benchmarks.large_folder import generate
from leakrepro.record import run
from leakrepro.record.journal_reader import SampleCache
from leakrepro.report.build import build_report


def test_the_leaking_ranks_are_named_also_where_the_samples_do_not_all_fit(monkeypatch):
    generate(Path("run"), ranks=9, steps=7000, leaking={2, 8})
    report = build_report(run.read_run(Path("run")))
    found = sorted((one.rank, one.resource, one.suspects[0].path) for one in report.findings)
    assert found == [(2, "host", "history[*]"), (8, "host", "history[*]")]
    assert (len(report.ranks), report.advice, report.failure) == (9, [], None)

    monkeypatch.setattr(run, "SampleCache", partial(SampleCache, room=2 * 1024**2))
    assert build_report(run.read_run(Path("run"))) == report
