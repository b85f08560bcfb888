"""A report, as one page that needs no network."""

from __future__ import annotations

from leakrepro.analysis.ranks import RankResult, read_ranks
from leakrepro.analysis.results import Report
from leakrepro.record.run import Run
from leakrepro.report import wording
from leakrepro.report.charts import plot_ranks
from leakrepro.report.drawing import render
from leakrepro.report.environment import command_of, environment_facts
from leakrepro.report.suspects import leaks, links
from leakrepro.report.table import distinct_stacks, make_table, remarks


def html_report(run: Run, report: Report, results: list[RankResult] | None = None) -> str:
    """`results` saves reading the ranks again, for a caller that has them."""
    return render(
        "report.html",
        title=f"{report.verdict}: {report.target}",
        report=report,
        headline=wording.headline(report),
        failure=report.failure and wording.failure_line(report.failure),
        command=command_of(run),
        date=run.node.header.get("date", "")[:16].replace("T", " "),
        remarks=remarks(report),
        table=make_table(report),
        plots=plot_ranks(results or read_ranks(run), report.failure),
        leaks=leaks(report),
        links=links,
        stacks=distinct_stacks(report),
        notes=wording.note_lines(report.notes),
        environment=environment_facts(run, report.framework),
    )
