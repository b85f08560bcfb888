"""Tells a target's framework from its imports, following those of the project's own modules."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from leakrepro.launch.frameworks import FRAMEWORKS, PLAIN, Framework

MAX_FILES = 300
_SELF_LAUNCH = re.compile(
    rb"^[^#\n]*(\bspawn\([^)]*nprocs|\b(mp|multiprocessing)\.spawn\(|\bstart_processes\("
    rb"|MASTER_PORT.\]\s*=[^=])",
    re.MULTILINE,
)


def detect_framework(source: Path, roots: list[Path]) -> Framework:
    """The framework imported nearest to `source`. `roots` are the project's import folders."""
    level, seen = [source], {source}
    while level and len(seen) <= MAX_FILES:
        imports = [(path, name) for path in level for name in imported_names(path)]
        packages = {name.partition(".")[0] for _, name in imports}
        for framework in FRAMEWORKS.values():
            if framework.signs & packages:
                return framework
        level = sorted(
            {f for path, name in imports for f in module_files(name, path, roots)} - seen
        )
        seen.update(level)
    return PLAIN


def launches_itself(source: Path) -> bool:
    """Whether it spawns its own ranks or picks its own port, and would hang under a launcher."""
    return bool(_SELF_LAUNCH.search(source.read_bytes()))


def imported_names(path: Path) -> Iterator[str]:
    try:
        source = path.read_bytes()
    except OSError:
        return
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # perhaps syntax newer than this Python's
        text = source.decode(errors="replace")
        yield from re.findall(r"^\s*(?:from|import)\s+([\w.]+)", text, re.MULTILINE)
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module + "." if node.module else "")
            yield from (base + alias.name for alias in node.names)


def module_files(name: str, importer: Path, roots: list[Path]) -> Iterator[Path]:
    absolute = name.lstrip(".")
    if absolute != name:
        roots = list(importer.parents)[len(name) - len(absolute) - 1 :][:1]
    for folder in roots:
        for part in absolute.split("."):
            for path in (folder / f"{part}.py", folder / part / "__init__.py"):
                if path.is_file():
                    yield path
            folder = folder / part
