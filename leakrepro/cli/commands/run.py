"""`leakrepro run`."""

from __future__ import annotations

import contextlib
import functools
import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from leakrepro.cli.launch_flags import launch_flags, read_flags
from leakrepro.cli.streams import Forgiving
from leakrepro.errors import UsageError
from leakrepro.report.control_characters import one_line

if TYPE_CHECKING:
    from leakrepro.launch.options import Options


@click.command(options_metavar="[OPTIONS]")
@click.argument("words", nargs=-1, metavar="TARGET [-- TARGET'S ARGS]")
@click.option("-m", "module", metavar="MODULE", help="Run a module, in place of TARGET.")
@launch_flags
@click.option("--out", metavar="DIR", help="The run folder.  [default: new, in leakrepro-runs/]")
@click.option("--json", "as_json", is_flag=True, help="Print the report alone, as JSON.")
@click.option("--graph", metavar="FILE", help="Draw what holds the top suspect (.dot, .svg, .png).")
@click.option("--show-output", is_flag=True, help="Stream the ranks' output to stderr.")
@click.option("--fixed", is_flag=True, help="For a case: run its fixed twin.")
@click.option("--device", metavar="auto|cpu|cuda", help="For a case.  [default: auto]")
@click.option("--yes", is_flag=True, help="For a bundle: run its code without asking.")
def run(
    words: tuple[str, ...],
    module: str | None,
    out: str | None,
    as_json: bool,
    graph: str | None,
    show_output: bool,
    fixed: bool,
    device: str | None,
    yes: bool,
    **flags: Any,
) -> int:
    """Run TARGET, a script, a case or a bundle's zip, and say which rank leaks.

    Exits with 0 if it is clean, 1 for a leak, 2 for bad input, 3 if the job crashed or was killed,
    and 4 if the run was inconclusive.
    """
    from rich.console import Console

    from leakrepro.case_library.targets import resolve_target
    from leakrepro.experiment.job import Job
    from leakrepro.report.live.progress import Progress
    from leakrepro.report.render.reference_graph import check_graph_path, draw_graph
    from leakrepro.report.render.text import print_report

    name, args = (None, words) if module or not words else (words[0], words[1:])
    is_bundle = name is not None and name.lower().endswith(".zip")
    if is_bundle and (args or fixed or device):
        raise UsageError("a bundle runs with its own arguments; unzip it to give it others")
    target = None if is_bundle else resolve_target(name, module, args, fixed, device)
    options = read_flags(**flags)
    if out == "":
        raise UsageError("--out is empty; give the path of a new folder")
    folder = None if out is None else Path(out)
    if graph is not None:
        check_graph_path(Path(graph), folder)
    stdout, stderr = (
        Console(file=Forgiving.around(s), highlight=False) for s in (sys.stdout, sys.stderr)
    )
    comparison: list[str] = []
    with contextlib.closing(Progress(stderr, show_output)) as progress:
        if target:
            report = Job(target, options).run(folder, progress)
        else:
            from leakrepro.bundle.replay import replay

            consents = functools.partial(_consents, stderr.file, yes)
            report, comparison = replay(Path(words[0]), _given(options), folder, consents, progress)
    if as_json:
        print(report.to_json(), file=stdout.file, flush=True)
    else:
        print_report(report, stdout, can_minimize=True)
    if comparison:
        text = "\n" + "\n  ".join(map(one_line, comparison))
        print(text, file=(stderr if as_json else stdout).file, flush=True)
    if graph is not None:
        print(one_line(draw_graph(report, Path(graph))), file=stderr.file, flush=True)
    return report.exit_code


def _given(options: Options) -> dict[str, Any]:
    """The options that the command line set, where the rest are to be a bundle's."""
    context = click.get_current_context()
    return {
        name: value
        for name, value in vars(options).items()
        if value != getattr(type(options)(), name)
        or context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }


def _consents(stderr: IO[str], yes: bool, warning: list[str]) -> bool:
    if yes:
        return True
    print(*map(one_line, warning), "Run it? [y/N] ", sep="\n", end="", file=stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not (answer and sys.stdin.isatty()):
        print(file=stderr, flush=True)
    return answer.strip().lower() in ("y", "yes")
