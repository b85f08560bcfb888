"""`leakrepro watch`."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from leakrepro.cli.launch_flags import measuring_flags, read_flags
from leakrepro.cli.streams import Forgiving
from leakrepro.errors import UsageError
from leakrepro.report.control_characters import one_line

if TYPE_CHECKING:
    from leakrepro.analysis.results import Report
    from leakrepro.launch.watched_command import WatchedCommand

_SIGNAL_BASE = 128


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
@click.option("--pid", type=int, help="In place of COMMAND: sample a running job from outside.")
@click.option("--duration", metavar="TIME", help="With --pid: leave after this long, such as 10m.")
@measuring_flags
@click.option("--out", metavar="DIR", help="The run folder.  [default: new, in leakrepro-runs/]")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, on stdout.")
@click.option("--fail-on-leak", is_flag=True, help="Exit with 1 if the job succeeds but leaks.")
def watch(
    command: tuple[str, ...],
    pid: int | None,
    out: str | None,
    as_json: bool,
    fail_on_leak: bool,
    **flags: Any,
) -> int:
    """Run the COMMAND that starts your job, unchanged, and say which rank leaks.

    The job keeps its settings, output, signals and exit code, and goes on if leakrepro dies. The
    report goes to stderr and to the run folder.
    """
    _check_usage(command, pid, out, flags)
    stdout, stderr = Forgiving.around(sys.stdout), Forgiving.around(sys.stderr)

    def say(text: str) -> None:
        print(f"leakrepro: {one_line(text)}", file=stderr, flush=True)

    where = None if out is None else Path(out)
    if pid is None:
        from leakrepro.launch.watched_command import WatchedCommand

        with contextlib.closing(WatchedCommand()) as relay:
            folder, code = _wrap(relay, command, flags, where, say)
    else:
        folder, code = _attach(pid, flags, where, say), 0
    report = _report(folder, say)
    if report and as_json:
        print(report.to_json(), file=stdout, flush=True)
    elif report:
        from rich.console import Console

        from leakrepro.report.render.text import print_report

        print_report(report, Console(file=stderr if command else stdout, highlight=False))
    if code:
        return code if code > 0 else _SIGNAL_BASE - code
    return int(fail_on_leak and report is not None and report.verdict == "leak")


def _check_usage(
    command: Sequence[str], pid: int | None, out: str | None, flags: dict[str, Any]
) -> None:
    if sys.platform != "linux":
        raise UsageError("leakrepro reads Linux's memory counters; run it on Linux, or in WSL 2")
    if bool(command) == (pid is not None):
        raise UsageError(
            "give either the job's command, as in `leakrepro watch -- torchrun train.py`, "
            "or the --pid of a running job"
        )
    if out == "":
        raise UsageError("--out is empty; give the path of a new folder")
    if command and flags["duration"] is not None:
        raise UsageError("watch stays until the job ends; --duration goes with --pid, or with run")
    for name in () if command else ("step_at", "hang_timeout"):
        if flags[name] is not None:
            raise UsageError(
                f"--{name.replace('_', '-')} needs steps, which --pid cannot see; "
                "start the job under `leakrepro watch --`"
            )


def _wrap(
    relay: WatchedCommand,
    command: Sequence[str],
    flags: dict[str, Any],
    out: Path | None,
    say: Callable[[str], None],
) -> tuple[Path, int]:
    from dataclasses import replace

    from leakrepro.launch.plan import step_line
    from leakrepro.launch.watch import watch_command
    from leakrepro.launch.watched_command import check_command
    from leakrepro.record.folder import claim
    from leakrepro.report.live.alerts import Alerts

    options = replace(read_flags(**flags), guards_machine=False)
    check_command(command)
    step_at = step_line(options.step_at, Path.cwd())
    folder = claim(out, _name(command), shared=True)
    say(f"recording in {folder}")
    with contextlib.closing(Alerts(say)) as alerts:
        return folder, watch_command(command, options, step_at, folder, relay, alerts, say)


def _attach(pid: int, flags: dict[str, Any], out: Path | None, say: Callable[[str], None]) -> Path:
    from dataclasses import replace

    from leakrepro.launch.interrupts import catching_interrupts
    from leakrepro.launch.watch import describe_process, watch_process
    from leakrepro.record.folder import claim
    from leakrepro.report.live.alerts import Alerts

    options = replace(read_flags(**flags), guards_machine=False, inspect=False)
    folder = claim(out, _name(describe_process(pid)))
    with catching_interrupts() as interrupted, contextlib.closing(Alerts(say)) as alerts:
        say(f"recording in {folder}; Ctrl-C gives the report, and leaves the job running")
        watch_process(pid, options, folder, interrupted, alerts)
    return folder


def _name(command: Sequence[str]) -> str:
    scripts = (word for word in command if word.endswith((".py", ".sh")) and "=" not in word)
    return Path(next(scripts, command[0])).stem[:64] or "job"


def _report(folder: Path, say: Callable[[str], None]) -> Report | None:
    """Makes the report, and never raises: the job's exit code must still be passed on."""
    from leakrepro.experiment.job import report_on
    from leakrepro.record.run import read_run
    from leakrepro.report.build import build_report

    try:
        try:
            return report_on(folder)
        except OSError as error:
            say(f"the report could not be saved ({error.strerror})")
            return build_report(read_run(folder), whole_job=False)
    except Exception as error:
        say(f"no report could be made ({type(error).__name__}: {error})")
        return None
