"""Writes report.json and report.html into a run's folder."""

from __future__ import annotations

import contextlib
import html

from leakrepro.analysis.ranks import RankResult
from leakrepro.analysis.results import Report
from leakrepro.record.folder import PAGE_FILE, REPORT_FILE, write_atomically
from leakrepro.record.run import Run
from leakrepro.report.control_characters import one_line
from leakrepro.report.render.html_page import html_report


def write_reports(run: Run, report: Report, results: list[RankResult] | None = None) -> None:
    write_atomically(run.folder / REPORT_FILE, report.to_json() + "\n")
    try:
        page = html_report(run, report, results)
    except Exception as error:  # no fault in drawing may cost the verdict of a long run
        cause = html.escape(one_line(f"{type(error).__name__}: {error}"))
        page = (
            f'<!doctype html><meta charset="utf-8"><title>{report.verdict}</title>'
            f"<p>The verdict is {report.verdict}, and {REPORT_FILE} has it in full.</p>"
            f"<p>This page could not be drawn ({cause}). "
            "<code>leakrepro report FOLDER -o report.html</code> tries again.</p>\n"
        )
    with contextlib.suppress(OSError):
        write_atomically(run.folder / PAGE_FILE, page)
