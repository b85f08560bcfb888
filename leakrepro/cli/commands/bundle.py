"""`leakrepro bundle`."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

import click

from leakrepro.cli.streams import Forgiving

# GitHub's limit for a file that is attached to an issue.
_LARGEST_ATTACHMENT = 25 * 1000**2


@click.command(options_metavar="[OPTIONS]")
@click.argument("folders", nargs=-1, required=True, metavar="DIR...", type=Path)
@click.option("-o", "--output", metavar="FILE.zip", type=Path, help="[default: DIR's name, here]")
@click.option("--minimize", is_flag=True, help="Shrink the run's program to one small file first.")
@click.option("--no-verify", is_flag=True, help="Do not run the reproducer before bundling it.")
@click.option(
    "--not-secret", multiple=True, metavar="FILE:LINE", help="This line only looks like a secret."
)
@click.option(
    "--include",
    multiple=True,
    metavar="PATH",
    type=Path,
    help="Also take this file or folder, such as data.",
)
def bundle(
    folders: tuple[Path, ...],
    output: Path | None,
    minimize: bool,
    no_verify: bool,
    not_secret: tuple[str, ...],
    include: tuple[Path, ...],
) -> None:
    """Pack the folder of a run or a minimization, to attach to a bug report.

    Several folders are the nodes of one job.
    """
    from leakrepro import units
    from leakrepro.bundle.make import check_zip_path, make_bundle
    from leakrepro.record.minimization import is_minimization
    from leakrepro.report.control_characters import one_line
    from leakrepro.report.render.text import shortest

    stdout = Forgiving.around(sys.stdout)

    def say(line: str) -> None:
        print(one_line(line), file=stdout, flush=True)

    folder, *other_nodes = folders
    output = output or Path(f"{folder.resolve().name}.zip")
    check_zip_path(output)
    if minimize and not is_minimization(folder):
        folder, other_nodes = _minimized(*folders), []
        say(f"Minimized: {shortest(str(folder))}")
    made = make_bundle(
        folder,
        output,
        other_nodes=other_nodes,
        verify=not no_verify,
        harmless=not_secret,
        included=include,
        announce=say,
    )
    say(made.check)
    if made.reproducer and not (made.is_confirmed or no_verify):
        say("A maintainer may not see it either. If it needs a file, give --include PATH.")
    size = output.stat().st_size
    told = f" ({units.size(size)})" if size else ""  # a pipe has no size
    say(f"Bundle: {output}{told}. Paste its ISSUE.md, and attach the zip.")
    if size > _LARGEST_ATTACHMENT:
        say("It is larger than GitHub attaches; --minimize makes a smaller one.")


def _minimized(folder: Path, *other_nodes: Path) -> Path:
    """Minimizes into a folder that stays: it takes minutes, and the bundle may yet be refused."""
    from rich.console import Console

    from leakrepro.minimize.minimizer import Limits, minimize_run
    from leakrepro.minimize.output.folder import claim_folder
    from leakrepro.minimize.terminal import showing_progress
    from leakrepro.report.saved import reopen

    reopen(folder, *other_nodes)  # for its refusals
    out, limits = claim_folder(None, folder.resolve().name), Limits()
    try:
        with showing_progress(limits.status, Console(file=Forgiving.around(sys.stderr))):
            minimize_run(folder, out, limits)
    finally:
        with contextlib.suppress(OSError):
            out.rmdir()  # only if nothing came of it
    return out
