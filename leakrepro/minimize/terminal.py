"""A minimization in the terminal: its progress, and what came of it."""

from __future__ import annotations

import contextlib
import os
import shlex
import threading
from collections.abc import Iterator
from time import monotonic

from rich.console import Console
from rich.live import Live
from rich.text import Text

from leakrepro.experiment.workspace import is_refusal
from leakrepro.minimize.minimizer import MinimizeResult
from leakrepro.minimize.output.folder import ORIGINAL_RUN
from leakrepro.minimize.output.header import command_of, needs_lines
from leakrepro.minimize.session import Status
from leakrepro.record.minimization import REPRO_FILE, Minimization
from leakrepro.report.control_characters import inert, one_line
from leakrepro.report.sections import headlines
from leakrepro.report.sections.suspects import suspect_blocks

CRASHED, NO_LEAK, INTERRUPTED = 3, 4, 130
_LONGEST_SHOWN = 60
_MOST_NAMED_PATHS = 3
_AFTER_CRASH = (
    "mend that first, or, if it fails only here, give --writable the folders it writes to"
)
_LIVE_SECONDS, _PLAIN_SECONDS = 0.25, 5.0


@contextlib.contextmanager
def showing_progress(status: Status, console: Console) -> Iterator[None]:
    started, is_over = monotonic(), threading.Event()
    status.say = lambda text: console.print(Text(one_line(f"leakrepro: {text}")), soft_wrap=True)

    def line() -> Text:
        lines = status.lines()
        size = f"{lines:,} lines left, " if lines else ""
        return Text(
            f"[{monotonic() - started:.0f} s] {size}{status.trials():,} trials: {status.stage}"
        )

    def show() -> None:
        if not console.is_interactive:
            while not is_over.wait(_PLAIN_SECONDS):
                console.print(line(), soft_wrap=True)
            return
        with Live(console=console, auto_refresh=False, transient=True) as live:
            while not is_over.wait(_LIVE_SECONDS):
                live.update(line(), refresh=True)

    shower = threading.Thread(target=show, daemon=True)
    shower.start()
    try:
        yield
    finally:
        is_over.set()
        shower.join()


def print_outcome(outcome: MinimizeResult, stdout: Console, stderr: Console) -> int:
    """Prints the result, and gives the exit code."""
    folder = min(str(outcome.folder), os.path.relpath(outcome.folder), key=len)
    if outcome.summary:
        _print_reproducer(outcome, outcome.summary, folder, stdout)
        return 0
    code, reason = _why_not(outcome)
    where = f" The first run is in {folder}/{ORIGINAL_RUN}." if outcome.original else ""
    stderr.print(Text(one_line(f"leakrepro: {reason}.{where}")), soft_wrap=True)
    return code


def _why_not(outcome: MinimizeResult) -> tuple[int, str]:
    report = outcome.original
    if outcome.ran_out_of_time:
        return NO_LEAK, "the budget ran out before there was a reproducer; give a larger --budget"
    if report is None:
        return INTERRUPTED, "stopped before there was a reproducer"
    if outcome.why_not:
        refused = is_refusal(outcome.why_not)
        mend = (
            "give --writable its folder" if refused else "`leakrepro bundle` takes the run as it is"
        )
        return (
            NO_LEAK,
            f"{report.target} does not leak in a trial ({outcome.why_not}); {mend}",
        )
    if report.findings:
        return NO_LEAK, f"{report.target} leaks, but no steps were seen; name one with --step-at"
    if report.failure:
        failure = headlines.failure_line(report.failure)
        return (
            CRASHED,
            f"{report.target} failed before it showed a leak ({failure}); {_AFTER_CRASH}",
        )
    if report.verdict == "clean":
        stopped = " as far as it was run" if report.stopped_by else ""
        return NO_LEAK, f"{report.target} does not leak{stopped}, so there is nothing to minimize"
    return NO_LEAK, f"the run was inconclusive, so there is nothing to minimize: {report.advice[0]}"


def _print_reproducer(
    outcome: MinimizeResult, summary: Minimization, folder: str, out: Console
) -> None:
    def say(text: str = "", indent: int = 2) -> None:
        out.print(Text(" " * indent + one_line(text) if text else ""), soft_wrap=True)

    sizes = f"{summary.original_lines:,} lines to {summary.lines:,}, in {summary.trials:,} trials"
    path = one_line(os.path.join(folder, REPRO_FILE))
    out.print(Text.assemble(("MINIMIZED", "bold green"), f"  {path}: {sizes}"), soft_wrap=True)
    say()
    if summary.lines <= _LONGEST_SHOWN:
        for text in inert(
            (outcome.folder / summary.script).read_text(encoding="utf-8")
        ).splitlines():
            say(text, indent=4)
    else:
        for text in (f"Run it with: {command_of(summary)}", *needs_lines(summary)):
            say(text)
    say()
    if outcome.setback:
        say(outcome.setback)
    if outcome.verified:
        say(f"Verified in fresh processes: {headlines.headline(outcome.verified)}")
        for _, lines in list(suspect_blocks(outcome.verified))[:1]:
            for text in lines:
                say(text, indent=4)
    elif not outcome.setback:
        say("It leaks in a trial, and was not verified in fresh processes.")
    else:
        say("It leaks in a trial, but no version has shown that leak in fresh processes.")
    if warning := _warning_of_writes(outcome, summary):
        say(warning)
    if not summary.finished:
        say(f"It may shrink further: leakrepro minimize {shlex.quote(folder)} --resume")
    say(f"Next: leakrepro bundle {shlex.quote(folder)} -o leak.zip")


def _warning_of_writes(outcome: MinimizeResult, summary: Minimization) -> str | None:
    if paths := outcome.writes_outside:
        more = f" and {len(paths) - _MOST_NAMED_PATHS:,} more" * (len(paths) > _MOST_NAMED_PATHS)
        return f"Take care: run by itself, it changes {', '.join(paths[:_MOST_NAMED_PATHS])}{more}."
    if not (summary.finished and outcome.verified):
        return "Take care: it may still write where your program does, and nothing then stops it."
    return None
