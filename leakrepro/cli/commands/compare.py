"""`leakrepro compare`."""

from __future__ import annotations

import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from leakrepro.cli.launch_flags import launch_flags, read_flags
from leakrepro.cli.streams import Forgiving
from leakrepro.errors import UsageError

if TYPE_CHECKING:
    from leakrepro.experiment.job import Job

_FAILED, _INTERRUPTED = 3, 130
_OUTPUT_FLAGS = ("names", "out", "as_json", "markdown", "chart")


class _Sweep(click.Command):
    """Takes several targets, so the `--` that click would drop has to be found first."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        # Its own --nproc and --python, which take several values, replace those of a single run.
        self.params = list({param.name: param for param in self.params}.values())

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["args"] = args[cut + 1 :]
        return rest


@click.command(cls=_Sweep)
@click.argument("names", nargs=-1, metavar="RUN_FOLDER... | TARGET... [-- TARGETS' ARGS]")
@click.option("-m", "modules", multiple=True, metavar="MODULE", help="A module, as a target.")
@partial(launch_flags, nodes=False)
@click.option("--nproc", default="1", metavar="N,N...", help="Numbers of ranks.  [default: 1]")
@click.option("--python", multiple=True, metavar="PATH", help="An interpreter. Repeat it for more.")
@click.option("--vary", multiple=True, metavar="NAME=A,B", help="Pass --NAME A, then --NAME B.")
@click.option("--repeat", type=click.IntRange(1), default=1, metavar="N", help="Runs of each.")
@click.option("--twins", is_flag=True, help="For cases: run each one's fixed twin too.")
@click.option("--device", metavar="auto|cpu|cuda", help="For cases.  [default: auto]")
@click.option("--out", metavar="DIR", help="A new folder for the runs, the tables and the chart.")
@click.option("--json", "as_json", is_flag=True, help="Print the table as JSON.")
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
@click.option("--chart", metavar="FILE", help="Draw the runs' memory, overlaid (.html, .png).")
def compare(
    names: tuple[str, ...],
    out: str | None,
    as_json: bool,
    markdown: bool,
    chart: str | None,
    repeat: int,
    **sweep: Any,
) -> int:
    """Set finished runs side by side, or run targets over ranks, interpreters and arguments.

    Exits with 0 whatever the verdicts, 2 for bad input, and 3 if a run crashed, was killed or hung.
    """
    from rich.console import Console

    from leakrepro.compare.chart import check_chart_path
    from leakrepro.compare.comparison import make_rows, to_json
    from leakrepro.compare.measurements import read_groups
    from leakrepro.compare.output_files import write_files
    from leakrepro.compare.run_folders import find_runs
    from leakrepro.compare.sweep import run_sweep
    from leakrepro.compare.tables import print_table, to_markdown
    from leakrepro.record.folder import claim_empty
    from leakrepro.report.control_characters import one_line

    if as_json and markdown:
        raise UsageError("give --json or --markdown, not both; --out DIR writes each to a file")
    if out == "":
        raise UsageError("--out is empty; give the path of a new folder")
    folder, picture = (None if path is None else Path(path) for path in (out, chart))
    if picture:
        check_chart_path(picture, folder)
    stdout, stderr = Forgiving.around(sys.stdout), Forgiving.around(sys.stderr)

    def say(line: str) -> None:
        print(one_line(line), file=stderr, flush=True)

    finished = True
    if _are_folders(names, sweep):
        groups = read_groups([Path(name) for name in names])
        folder = folder and claim_empty(folder, "compare")
    else:
        jobs = _jobs(names, **sweep)
        folder = claim_empty(folder, "compare")
        finished = run_sweep(jobs, repeat, folder, say)
        if not find_runs(folder):
            raise click.Abort
        groups = read_groups([folder])

    rows = make_rows(groups)
    if as_json or markdown:
        print(to_json(rows) if as_json else to_markdown(rows), file=stdout, flush=True)
    else:
        print_table(rows, Console(file=stdout, highlight=False))
    for line in write_files(rows, folder, picture):
        say(line)
    if not finished:
        return _INTERRUPTED
    return _FAILED if any(run.failure for row in rows for run in row.runs) else 0


def _are_folders(names: tuple[str, ...], sweep: dict[str, Any]) -> bool:
    if not names and not sweep["modules"]:
        raise UsageError("give run folders to compare, or targets to run, like a.py b.py")
    for name in names:
        # Else it would be run as a script.
        if name.endswith((".json", ".jsonl", ".html", ".zip")) and not os.path.isdir(name):
            raise UsageError(f"{name} is no script; to compare a finished run, give its folder")
    folders = [name for name in names if os.path.isdir(name)]
    if not folders:
        return False
    if len(folders) < len(names):
        other = next(name for name in names if name not in folders)
        raise UsageError(f"{other} is no folder, as {folders[0]} is; give all runs or all targets")
    context = click.get_current_context()
    given = [
        param.opts[0]
        for param in context.command.params
        if param.name not in _OUTPUT_FLAGS
        and context.get_parameter_source(param.name or "") is ParameterSource.COMMANDLINE
    ]
    if given or sweep["args"]:
        flag = given[0] if given else "what follows --"
        raise UsageError(f"{flag} is for new runs, and {folders[0]} is a folder; leave it out")
    return True


def _jobs(
    names: tuple[str, ...],
    *,
    modules: tuple[str, ...],
    args: list[str],
    nproc: str,
    python: tuple[str, ...],
    vary: tuple[str, ...],
    twins: bool,
    device: str | None,
    **flags: Any,
) -> list[Job]:
    from leakrepro.case_library.targets import resolve_target
    from leakrepro.compare.sweep import make_jobs, read_rank_counts, vary_arguments

    named = [*((name, None) for name in names), *((None, module) for module in modules)]
    targets = [
        resolve_target(name, module, words, fixed, device)
        for name, module in named
        for fixed in ((False, True) if twins else (False,))
        for words in vary_arguments(args, vary)
    ]
    # A path may have a comma in it.
    pythons = [p for word in python for p in ([word] if os.path.exists(word) else word.split(","))]
    base = read_flags(nproc=1, python=None, **flags)
    return make_jobs(targets, pythons, read_rank_counts(nproc), base)
