"""The reports that every run leaves in its folder."""

from __future__ import annotations

from leakrepro.analysis.results import Report
from leakrepro.record.folder import REPORT_FILE, write_atomically
from leakrepro.record.run import Run


def write_reports(run: Run, report: Report) -> None:
    write_atomically(run.folder / REPORT_FILE, report.to_json() + "\n")
