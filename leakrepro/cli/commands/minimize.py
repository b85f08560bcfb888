"""`leakrepro minimize`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from leakrepro.cli.streams import Forgiving
from leakrepro.errors import UsageError

if TYPE_CHECKING:
    from leakrepro.minimize.minimizer import Limits, MinimizeResult


@click.command(options_metavar="[OPTIONS]")
@click.argument("words", nargs=-1, metavar="TARGET|RUN_DIR [-- TARGET'S ARGS]")
@click.option("-m", "module", metavar="MODULE", help="Minimize a module, in place of TARGET.")
@click.option("--nproc", type=int, help="Number of ranks.  [default: 1, or the run's]")
@click.option("--python", metavar="PATH", help="The job's interpreter. It needs no leakrepro.")
@click.option("--out", metavar="DIR", help="An empty folder.  [default: new, in leakrepro-runs/]")
@click.option("--budget", metavar="TIME", default="10m", show_default=True, help="Time to spend.")
@click.option("--resume", is_flag=True, help="Go on from the best file in DIR.")
@click.option("--framework", metavar="torch|oneflow|none", help="[default: from the imports]")
@click.option("--steps", type=int, metavar="N", help="Stop the first run after N steps.")
@click.option("--duration", metavar="TIME", help="Or after this long.  [default: budget / 2]")
@click.option("--step-at", metavar="FILE:LINE", help="Count a step whenever this line runs.")
@click.option("--threshold", metavar="SIZE", help="Least leak, per step.  [default: 1KiB]")
@click.option("--writable", metavar="DIR", multiple=True, help="Let the job really write here.")
def minimize(
    words: tuple[str, ...],
    module: str | None,
    out: str | None,
    budget: str,
    resume: bool,
    writable: tuple[str, ...],
    **flags: Any,
) -> int:
    """Shrink a leaking TARGET, or the job of a finished run, to one small repro.py.

    Exits with 0 if there is a reproducer, 2 for bad input, 3 if the job crashed before it leaked,
    and 4 if there is no leak to be had.
    """
    from rich.console import Console

    from leakrepro.minimize.minimizer import Limits
    from leakrepro.minimize.terminal import print_outcome, showing_progress
    from leakrepro.units import parse_duration

    limits = Limits(parse_duration(budget), [str(Path(one).absolute()) for one in writable])
    if limits.budget <= 0:
        raise UsageError(f"--budget is {budget}; give a time above zero, like 10m")
    if out == "":
        raise UsageError("--out is empty; give the path of a new folder")
    settings = [name for name, value in {"module": module, **flags}.items() if value is not None]
    if resume and settings:
        flag = "-m" if module else "--" + settings[0].replace("_", "-")
        raise UsageError(f"--resume keeps the settings that it had; leave out {flag}")
    stdout, stderr = (
        Console(file=Forgiving.around(s), highlight=False) for s in (sys.stdout, sys.stderr)
    )
    with showing_progress(limits.status, stderr):
        if resume:
            outcome = _resume(out or next(iter(words), None), limits)
        else:
            outcome = _start(words, module, Path(out).absolute() if out else None, limits, flags)
    return print_outcome(outcome, stdout, stderr)


def _resume(folder: str | None, limits: Limits) -> MinimizeResult:
    from leakrepro.minimize.minimizer import resume
    from leakrepro.record.minimization import is_minimization

    if folder is None:
        raise UsageError("--resume needs a folder; give the one that has its repro.py")
    if not is_minimization(Path(folder)):
        raise UsageError(
            f"{folder} holds no minimization to resume; "
            "give the folder that has its repro.py, or leave out --resume"
        )
    return resume(Path(folder), limits)


def _start(
    words: tuple[str, ...], module: str | None, out: Path | None, limits: Limits, flags: Any
) -> MinimizeResult:
    from leakrepro.case_library.targets import resolve_target
    from leakrepro.experiment.job import Job
    from leakrepro.launch.interpreter import find_executable
    from leakrepro.launch.options import Options
    from leakrepro.minimize import minimizer
    from leakrepro.minimize.original.recorded_job import recorded_job
    from leakrepro.record.folder import NODE_FOLDER
    from leakrepro.record.minimization import is_minimization
    from leakrepro.units import parse_duration, parse_size

    parsers: dict[str, Any] = {
        "duration": parse_duration,
        "threshold": parse_size,
        "python": find_executable,
    }
    given: dict[str, Any] = {
        name: parsers[name](value) if name in parsers else value
        for name, value in flags.items()
        if value is not None
    }
    name, args = (None, words) if module or not words else (words[0], words[1:])
    if name and is_minimization(Path(name)):
        raise UsageError(f"{name} holds a minimization; give --resume to go on with it")
    if not (name and Path(name, NODE_FOLDER).is_dir()):
        target = resolve_target(name, module, args, False, None)
        return minimizer.minimize(Job(target, Options(**given)), out, limits)
    return minimizer.minimize(recorded_job(Path(name), args).with_options(**given), out, limits)
