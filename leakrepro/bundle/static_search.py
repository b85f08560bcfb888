"""Finds what a program imports and names by reading its source."""

from __future__ import annotations

import ast
import contextlib
import itertools
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from leakrepro.launch.detection import imported_names, module_files


def parse(source: bytes) -> ast.Module | None:
    """A file's syntax tree. None for syntax that is newer than this Python's."""
    with warnings.catch_warnings(), contextlib.suppress(SyntaxError, ValueError, RecursionError):
        warnings.simplefilter("ignore")
        return ast.parse(source)
    return None


def packages_imported(source: Path, roots: list[Path]) -> set[str]:
    """The third-party packages that these files import."""
    outside = (name for name in imported_names(source) if not _own_modules(name, source, roots))
    return {name.partition(".")[0] for name in outside} - {*sys.stdlib_module_names, ""}


def files_needed(sources: list[Path], base: Path, roots: list[Path]) -> Iterator[Path]:
    """The files that a program imports or names, for a run that did not list what it read."""
    seen, waiting = set(sources), list(sources)
    while waiting:
        for path in _needs(waiting.pop(), base, roots):
            path = Path(os.path.abspath(path))
            if path not in seen and any(map(path.is_relative_to, (base, *roots))):
                seen.add(path)
                waiting += [path] if path.suffix == ".py" else []
                yield path


def named_files(names: Iterable[str], folders: list[Path]) -> Iterator[Path]:
    for name, folder in itertools.product(names, folders):
        if os.path.isfile(folder / name):
            yield Path(os.path.abspath(folder / name))


def _own_modules(name: str, source: Path, roots: list[Path]) -> list[Path]:
    if name.partition(".")[0] == "leakrepro":
        return []
    return list(module_files(name, source, [*roots, source.parent]))


def texts_in(source: Path) -> set[str]:
    """The literals that could name a file or a module."""
    tree = parse(source.read_bytes())
    constants = (n.value for n in ast.walk(tree) if isinstance(n, ast.Constant)) if tree else ()
    return {text for text in constants if isinstance(text, str) and 0 < len(text) < 200}


def _needs(source: Path, base: Path, roots: list[Path]) -> Iterator[Path]:
    strings = texts_in(source)
    for name in imported_names(source):
        yield from _own_modules(name, source, roots)
    if source.name == "__init__.py" or b"import_module" in source.read_bytes():
        # A registry imports modules by names that it works out, mostly those around it.
        named = (root / text.partition(".")[0] for root in roots for text in strings)
        for folder in (source.parent, *named):
            if folder not in roots and os.path.isfile(folder / "__init__.py"):
                yield from (*folder.glob("*.py"), *folder.glob("*/__init__.py"))
    yield from named_files(strings, [base, source.parent, source.parent.parent])
