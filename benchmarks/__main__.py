"""Runs the chosen benchmarks, and prints their figures as a Markdown table."""

from __future__ import annotations

import contextlib
import os
import tempfile

import click

from benchmarks import accuracy, commands, libraries, overhead, snapshots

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
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
def main(names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all. Exits 1 if a target is missed."""
    click.echo("| What | Target | leakrepro | Met | Beside |\n|---|---|---|---|---|")
    missed = False
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as leave:
            leave.callback(os.chdir, os.getcwd())
            os.chdir(scratch)
            for row in BENCHMARKS[name]():
                met = {True: "yes", False: "**no**", None: ""}[row.is_met]
                click.echo(f"| {row.what} | {row.target} | {row.measured} | {met} | {row.beside} |")
                missed |= row.is_met is False
    raise SystemExit(int(missed))


main(prog_name="scripts/benchmark")
