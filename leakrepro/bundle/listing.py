"""Tells the user what a bundle is going to hold, before it is written."""

from __future__ import annotations

from collections.abc import Iterator

from leakrepro import units
from leakrepro.bundle.reproducer import Reproducer
from leakrepro.bundle.sources import is_binary
from leakrepro.report.render.text import shortest

_MAX_LEFT_OUT = 10


def listing(reproducer: Reproducer | None) -> Iterator[str]:
    yield "The bundle gets the report, the samples and the versions, and no logs."
    if reproducer is None:
        return
    yield "It also gets these files; check that you may share them:"
    for name, content in reproducer.files.items():
        lines = f"{len(content.splitlines()):,} lines"
        yield f"  {name}  ({units.size(len(content)) if is_binary(content) else lines})"
    if reproducer.scrubbed:
        yield f"Secrets, paths or names were replaced at {', '.join(reproducer.scrubbed)}"
    if reproducer.newer:
        yield f"Edited since the run: {', '.join(reproducer.newer)}"
    if left_out := list(reproducer.left_out.items()):
        yield "The program uses these too. They stay out, unless you give --include PATH:"
        for path, reason in left_out[:_MAX_LEFT_OUT]:
            yield f"  {shortest(str(path))}  ({reason})"
        if left_out[_MAX_LEFT_OUT:]:
            yield f"  and {len(left_out) - _MAX_LEFT_OUT:,} more"
