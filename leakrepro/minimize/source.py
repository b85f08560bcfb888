"""Writes a program out as a person would have: formatted, and without the minimizer's marks."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from typing import Any

import libcst as cst
from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Program, is_clock
from leakrepro.minimize.syntax.tree import Node, Replacement, body_of, rewrite, small
from leakrepro.report.plain import one_line

ORIGIN_COMMENT = "# What is retained is made here."
_RUFF = (
    ("check", "--select=I", "--fix-only"),
    ("format", "--config=format.skip-magic-trailing-comma=true"),
)
# What a library's import may depend on.
_SETS_UP_IMPORTS = ("environ", "sys.path", "sys.modules", "putenv")


def finished_source(program: Program, header: Sequence[str] = ()) -> str:
    body = list(rewrite(program.module, _without_marks).body)
    if not any(word in program.code for word in _SETS_UP_IMPORTS):
        body.sort(key=lambda one: not isinstance(small(one), (cst.Import, cst.ImportFrom)))
    comments = "".join(f"# {one_line(text)}".rstrip() + "\n" for text in header)
    return comments + "\n" * bool(header) + _formatted(cst.Module(body).code)


def _without_marks(original: Node, updated: Any) -> Replacement:
    if is_clock(original):
        return None
    if isinstance(updated, cst.If) and isinstance(updated.orelse, cst.Else):
        inner = body_of(updated.orelse)
        if len(inner) == 1 and isinstance(inner[0], cst.If):
            updated = updated.with_changes(orelse=inner[0])
    if marks.marks_of(original):
        makes = marks.ORIGIN in marks.marks_of(original)
        comments = [cst.EmptyLine(comment=cst.Comment(ORIGIN_COMMENT))] * makes
        updated = updated.with_changes(leading_lines=comments)
    return updated  # type: ignore[no-any-return]


def _formatted(code: str) -> str:
    for arguments in _RUFF:
        done = subprocess.run(
            [find_ruff_bin(), *arguments, "--isolated", "--no-cache", "--line-length=100", "-"],
            input=code.encode(),
            capture_output=True,
            check=False,
        )
        code = done.stdout.decode() if done.returncode == 0 and done.stdout else code
    return code
