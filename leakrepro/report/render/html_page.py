"""Renders a report as one HTML page that needs no network."""

from __future__ import annotations

from leakrepro.analysis.ranks import RankResult, read_ranks
from leakrepro.analysis.results import Report
from leakrepro.record.run import Run
from leakrepro.report.charts.export import render
from leakrepro.report.charts.run_plots import plot_ranks
from leakrepro.report.sections import headlines
from leakrepro.report.sections.environment import command_of, environment_facts
from leakrepro.report.sections.series_table import make_table
from leakrepro.report.sections.summary import distinct_stacks, note_lines, summary_lines
from leakrepro.report.sections.suspects import TYPE_TITLES, leaks, links, other_paths


def html_report(run: Run, report: Report, results: list[RankResult] | None = None) -> str:
    """The page's text. A caller that has read the ranks passes `results`, to save time."""
    return render(
        "report.html",
        title=f"{report.verdict}: {report.target}",
        report=report,
        headline=headlines.headline(report),
        failure=report.failure and headlines.failure_line(report.failure),
        command=command_of(run),
        date=run.node.header.date[:16].replace("T", " "),
        summary=summary_lines(report),
        table=make_table(report),
        plots=plot_ranks(results or read_ranks(run), report.failure),
        leaks=leaks(report),
        links=links,
        other_paths=other_paths,
        type_titles=TYPE_TITLES,
        stacks=distinct_stacks(report),
        notes=note_lines(report.notes),
        environment=environment_facts(run, report.framework),
    )
