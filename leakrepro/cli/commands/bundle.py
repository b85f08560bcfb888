"""`leakrepro bundle`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from leakrepro.cli.streams import Forgiving

# GitHub's limit for a file that is attached to an issue.
_LARGEST_ATTACHMENT = 25 * 1000**2


@click.command(options_metavar="[OPTIONS]")
@click.argument("folder", metavar="DIR", type=Path)
@click.option("-o", "--output", metavar="FILE.zip", type=Path, help="[default: DIR's name, here]")
@click.option("--no-verify", is_flag=True, help="Do not run the reproducer before bundling it.")
@click.option(
    "--not-secret", multiple=True, metavar="FILE:LINE", help="This line only looks like a secret."
)
def bundle(folder: Path, output: Path | None, no_verify: bool, not_secret: tuple[str, ...]) -> None:
    """Pack the folder of a run or a minimization, to attach to a bug report."""
    from leakrepro import units
    from leakrepro.bundle.make import make_bundle
    from leakrepro.report.plain import one_line

    stdout = Forgiving.around(sys.stdout)

    def say(line: str) -> None:
        print(one_line(line), file=stdout, flush=True)

    output = output or Path(f"{folder.resolve().name}.zip")
    made = make_bundle(folder, output, verify=not no_verify, harmless=not_secret, announce=say)
    say(made.check)
    if reproducer := made.reproducer:
        if not (made.is_confirmed or no_verify):
            say(
                "A maintainer may not see it either. Does it need data or a file that is not below?"
            )
        say("Source in the bundle; check that you may share it:")
        for name, content in reproducer.files.items():
            say(f"  {name}  ({len(content.splitlines()):,} lines)")
        if reproducer.scrubbed:
            say(f"Paths or names were replaced at {', '.join(reproducer.scrubbed)}")
        if reproducer.newer:
            say(f"Edited since the run: {', '.join(reproducer.newer)}")
    size = output.stat().st_size
    say(f"Bundle: {output} ({units.size(size)}). Paste its ISSUE.md, and attach the zip.")
    if size > _LARGEST_ATTACHMENT:
        say("It is larger than GitHub attaches; --minimize makes a smaller one.")
