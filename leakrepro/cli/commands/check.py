"""`leakrepro check`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from leakrepro.cli.streams import Forgiving
from leakrepro.errors import UsageError

if TYPE_CHECKING:
    from leakrepro.check.suite_entries import Entry
    from leakrepro.check.suite_runner import SuiteRunner

_FILE, _FOLDER = click.Path(dir_okay=False), click.Path(file_okay=False)
_WORDS = {
    "passed": ("PASS", "green"),
    "failed": ("FAIL", "bold red"),
    "skipped": ("SKIP", "yellow"),
}


@click.command()
@click.argument("words", nargs=-1, metavar="[CASE|PATH...]")
@click.option("--list", "only_list", is_flag=True, help="Say what would be run, and run nothing.")
@click.option("--strict", is_flag=True, help="Fail, not skip, where a requirement is missing.")
@click.option("--baseline", type=_FILE, help="Fail on a slope or peak worse than in FILE.")
@click.option("--update-baseline", is_flag=True, help="Write --baseline, in place of reading it.")
@click.option("--accept", multiple=True, metavar="FINGERPRINT", help="Let this known leak pass.")
@click.option("--history", type=_FOLDER, metavar="DIR", help="Keep and draw each check's figures.")
@click.option("--junit", type=_FILE, help="Write the outcomes as JUnit XML.")
@click.option(
    "--out",
    type=_FOLDER,
    metavar="DIR",
    default="leakrepro-runs",
    show_default=True,
    help="Where each check makes its folder of runs and bundles.",
)
@click.option("--timeout", metavar="TIME", help="Fail a run that takes longer.  [default: 30m]")
@click.option("--python", metavar="PATH", help="Every target's interpreter.")
@click.option("--nproc", type=int, metavar="N", help="For a plain script.  [default: 1]")
@click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="For cases.  [default: cpu]"
)
def check(
    words: tuple[str, ...],
    only_list: bool,
    accept: tuple[str, ...],
    timeout: str | None,
    python: str | None,
    nproc: int | None,
    device: str,
    strict: bool,
    update_baseline: bool,
    **paths: str | None,
) -> int:
    """Run targets, and fail if one does not do what is expected of it.

    Without arguments, this runs the suite in leakrepro.toml or [tool.leakrepro], or else every
    case and its twin. An argument is a case, a target of the suite, a script, a folder of cases, or
    a suite's file. Exits with 0 if all passed, 1 if any failed or none ran, and 2 for bad input.
    """
    from leakrepro.check.config import with_settings
    from leakrepro.check.config_keys import SuiteKeys, read_table
    from leakrepro.check.selection import select
    from leakrepro.check.suite_runner import CheckOptions, SuiteRunner
    from leakrepro.check.wording import plan_line
    from leakrepro.launch.interpreter import question

    if "" in (*words, *paths.values()):
        raise UsageError("an argument is empty; check the shell variable that it came from")
    if any(word.startswith("-") for word in words):
        raise UsageError("check hands no arguments on; give them as `args` in leakrepro.toml")
    if python:
        python = question(python, [], None, "").executable  # absolute: a suite runs in its folder
    given = {"accept": list(accept), "timeout": timeout, "python": python}
    flags = read_table({k: v for k, v in given.items() if v is not None}, SuiteKeys, "--")
    entries = [with_settings(entry, flags) for entry in select(words, device, nproc)]
    if only_list:
        print(*map(plan_line, entries), sep="\n", file=Forgiving.around(sys.stdout), flush=True)
        return 0

    paths["summary"] = os.environ.get("GITHUB_STEP_SUMMARY")
    places = {name: Path(path) for name, path in paths.items() if path}
    runner = SuiteRunner(CheckOptions(strict, update_baseline, **places))
    _run_aloud(runner, entries)
    if runner.was_interrupted:
        raise click.Abort
    return int(any(outcome.problems for outcome in runner.outcomes))


def _run_aloud(runner: SuiteRunner, entries: list[Entry]) -> None:
    from rich.console import Console
    from rich.text import Text

    from leakrepro.check.wording import detail_lines, figures_line, tally
    from leakrepro.report.control_characters import one_line
    from leakrepro.report.render.text import shortest

    console = Console(file=Forgiving.around(sys.stdout), highlight=False, soft_wrap=True)
    width = max(len(entry.name) for entry in entries)
    with console.status("") as status:

        def begin(entry: Entry) -> None:
            place = f"{len(runner.outcomes) + 1} of {len(entries)}"
            status.update(Text(one_line(f"{entry.name} ({place})")))

        for outcome in runner.run(entries, begin):
            line = one_line(f"  {outcome.name:{width}}  {figures_line(outcome)}").rstrip()
            console.print(Text.assemble(_WORDS[outcome.status], line))
            for detail in detail_lines(outcome):
                console.print(Text(f"      {detail}"))
    console.print(Text(f"\n{tally(runner.outcomes)}", "bold"))
    runs = [f"Runs: {shortest(str(runner.folder))}"] if runner.folder.exists() else []
    for line in runs + runner.write():
        console.print(Text(one_line(line)))
