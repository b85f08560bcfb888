"""Writes a program out as a person would have: formatted, and without the minimizer's marks."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from typing import Any

import libcst as cst
from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.program import Program, is_clock
from leakrepro.minimize.syntax.scopes import bound_name
from leakrepro.minimize.syntax.tree import Node, Replacement, body_of, code_of, rewrite, small
from leakrepro.report.control_characters import one_line

ORIGIN_COMMENT = "# What is retained is made here."
# The second is the most that ruff allows.
WIDTH, WIDEST = 100, 320
_SORT_IMPORTS = ("check", "--select=I", "--fix-only")
_FORMAT = ("format", "--config=format.skip-magic-trailing-comma=true")
# What a library's import may depend on.
_SETS_UP_IMPORTS = ("environ", "sys.path", "sys.modules", "putenv")


def finished_source(program: Program, header: Sequence[str] = (), width: int = WIDTH) -> str:
    body = list(rewrite(program.module, _without_marks).body)
    may_sort = not _imports_compete(program)
    if may_sort and not any(word in program.code for word in _SETS_UP_IMPORTS):
        body.sort(key=lambda one: not isinstance(small(one), (cst.Import, cst.ImportFrom)))
    comments = "".join(f"# {one_line(text)}".rstrip() + "\n" for text in header)
    steps = [_SORT_IMPORTS, _FORMAT] if may_sort else [_FORMAT]
    return comments + "\n" * bool(header) + _through_ruff(cst.Module(body).code, steps, width)


def _imports_compete(program: Program) -> bool:
    """Whether two imports may bind one name, so that their order matters."""
    sources: dict[str, set[str]] = {}
    for said in map(small, program.module.body):
        if isinstance(said, (cst.Import, cst.ImportFrom)):
            if isinstance(said.names, cst.ImportStar):
                return True
            alias = said.names[0]
            is_bare = isinstance(said, cst.Import) and not alias.asname
            sources.setdefault(bound_name(alias).value, set()).add("" if is_bare else code_of(said))
    return any(len(found) > 1 for found in sources.values())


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


def _through_ruff(code: str, steps: Sequence[Sequence[str]], width: int) -> str:
    for arguments in steps:
        done = subprocess.run(
            [
                find_ruff_bin(),
                *arguments,
                "--isolated",
                "--no-cache",
                f"--line-length={width}",
                "-",
            ],
            input=code.encode(),
            capture_output=True,
            check=False,
        )
        code = done.stdout.decode() if done.returncode == 0 and done.stdout else code
    return code
