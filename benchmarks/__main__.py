"""Runs the chosen benchmarks, and prints their figures as a Markdown table."""

from __future__ import annotations

import contextlib
import os
import tempfile
from functools import partial

import click

from benchmarks import accuracy, commands, libraries, overhead, repositories, snapshots

BENCHMARKS = {
    "loop": overhead.loop_time,
    "run": commands.whole_run,
    "snapshot": snapshots.snapshot_time,
    "smallest": accuracy.smallest_leak,
    "false-leaks": accuracy.false_leaks,
    "false-cleans": accuracy.false_cleans,
    "growth": overhead.own_growth,
    "report": commands.large_report,
    "minimize": commands.minimize_time,
    "help": commands.help_time,
    "libraries": libraries.libraries,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice([*BENCHMARKS, "repositories"]))
@click.option(
    "--checkouts",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="The folder of public repositories, for `repositories`.",
)
def main(names: tuple[str, ...], checkouts: str | None) -> None:
    """Run the named benchmarks, or all. Exits 1 if a target is missed."""
    click.echo("| What | Target | leakrepro | Met | Beside |\n|---|---|---|---|---|")
    missed = False
    benchmarks = BENCHMARKS | {"repositories": partial(repositories.minimized, checkouts)}
    for name in names or benchmarks:
        with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as leave:
            leave.callback(os.chdir, os.getcwd())
            os.chdir(scratch)
            for row in benchmarks[name]():
                met = {True: "yes", False: "**no**", None: ""}[row.is_met]
                click.echo(f"| {row.what} | {row.target} | {row.measured} | {met} | {row.beside} |")
                missed |= row.is_met is False
    raise SystemExit(int(missed))


main(prog_name="scripts/benchmark")
