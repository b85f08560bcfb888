"""`leakrepro report`."""

from __future__ import annotations

import io
import sys
from pathlib import Path

import click

from leakrepro.cli.streams import Forgiving
from leakrepro.errors import UsageError

_BY_SUFFIX = {".json": "json", ".md": "markdown", ".html": "html", ".htm": "html"}
_NOT_TEXT = (".png", ".jpg", ".svg", ".pdf", ".zip")


@click.command(options_metavar="[OPTIONS]")
@click.argument("folders", nargs=-1, required=True, metavar="RUN_DIR...", type=Path)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "markdown", "html"]),
    help="[default: by the ending of FILE, else text]",
)
@click.option("-o", "--output", metavar="FILE", type=Path, help="Write here, not to stdout.")
def report(folders: tuple[Path, ...], form: str | None, output: Path | None) -> int:
    """Analyse a run's folder again, without running anything.

    Several folders are the nodes of one job. The exit code is the verdict's, as for `run`.
    """
    from rich.console import Console

    from leakrepro.record.folder import write_atomically
    from leakrepro.report.charts.export import DrawingError
    from leakrepro.report.render.html_page import html_report
    from leakrepro.report.render.markdown import markdown_report
    from leakrepro.report.render.text import print_report
    from leakrepro.report.saved import check_output, refusing_damage, reopen_with_ranks

    if output == Path("-"):
        output = None
    if output:
        check_output(output)
    suffix = output.suffix.lower() if output else ""
    if suffix in _NOT_TEXT and not form:
        raise UsageError(
            f"report writes no {suffix}; give -o a name that ends in .html, .md, .json or .txt. "
            "`leakrepro bundle` makes a zip, with a PNG in it"
        )
    form = form or _BY_SUFFIX.get(suffix, "text")
    run, ranks, result = reopen_with_ranks(*folders)
    text = io.StringIO()
    stdout = Forgiving.around(sys.stdout)
    with refusing_damage(*folders):
        if form == "text":
            console = Console(file=text if output else stdout, highlight=False)
            launch = run.node.header.launch
            is_whole = folders == (run.folder,) and not launch.args_masked
            print_report(result, console, is_whole and bool(launch.source))
        elif form == "json":
            text.write(result.to_json() + "\n")
        elif form == "markdown":
            text.write(markdown_report(run, result))
        else:
            try:
                text.write(html_report(run, result, ranks))
            except DrawingError as error:
                raise UsageError(f"{error}; reinstall it, or give another --format") from None
    if output is None:
        if form != "text" and isinstance(stdout, io.TextIOWrapper):
            stdout.reconfigure(encoding="utf-8")  # a document, whatever the terminal shows
        print(text.getvalue(), end="", file=stdout, flush=True)
        return result.exit_code
    try:
        write_atomically(output, text.getvalue())
    except OSError as error:
        raise UsageError(f"-o cannot write {output} ({error.strerror})") from None
    return result.exit_code
