"""Finds the cases, and reads what each declares without running it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from leakrepro.errors import UsageError


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    summary: str
    framework: str
    # Whether it is the real bug, or a re-creation of the mechanism.
    fidelity: str
    verdict: str
    # None stands for every rank.
    ranks: list[int] | None
    kind: str | None = None
    process: str = "main"
    resource: str = "host"
    nproc: int = 2
    # Modules that it imports, other than its framework.
    requires: list[str] = field(default_factory=list)
    # The `kind`, `rank` and `process` of the failure that it ends in.
    failure: dict[str, object] | None = None
    # Kinds of note that its report has.
    notes: list[str] = field(default_factory=list)
    # The lowest and highest that its peak may be, as a multiple of its twin's. None is no bound.
    peak_to_twin: tuple[float | None, float | None] = (None, None)


def library() -> dict[str, Case]:
    here = Path(__file__).resolve().parent
    # A wheel carries the cases inside the package; a clone has them at its top.
    folder = here / "library" if (here / "library").is_dir() else here.parents[1] / "cases"
    cases = (_read(path) for path in sorted(folder.glob("*.py")))
    return {case.name: case for case in cases}


def find_case(name: str) -> Case:
    cases = library()
    if name in cases:
        return cases[name]
    nearest = get_close_matches(name, cases, n=1, cutoff=0.4)
    mend = f"did you mean {nearest[0]}?" if nearest else "`leakrepro cases` lists them"
    raise UsageError(f"there is no case or file named {name!r}; {mend}")


def _read(path: Path) -> Case:
    tree = ast.parse(path.read_bytes())
    declaration = next(
        node.value
        for node in tree.body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "CASE"
    )
    return Case(
        name=path.stem.replace("_", "-"),
        path=path,
        summary=(ast.get_docstring(tree) or "").partition("\n")[0],
        **ast.literal_eval(declaration),
    )
