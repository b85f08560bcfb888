"""Finds the files of the user's own that a program needs, by reading it."""

from __future__ import annotations

import ast
import contextlib
import itertools
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.launch.detection import imported_names, module_files
from leakrepro.launch.secrets import is_secret_name

MAX_FILES = 1000
MAX_SETTINGS_BYTES = 256 * 1024
_SETTINGS = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin")
# These may as well be data, so each must be named to be taken.
_NAMED_ONLY = (".json", ".txt", ".py")


@dataclass
class Project:
    # Each file's place in the copy.
    places: dict[Path, str] = field(default_factory=dict)
    # The top-level names of what it imports, beyond itself and the standard library.
    imports: set[str] = field(default_factory=set)


def find_project(
    entry: Path, base: Path, roots: list[Path], args: Iterable[str], companions: Iterable[str]
) -> Project:
    """`base` is the folder that the program runs in, and `roots` those that it imports from."""
    project = Project()
    named = [word.rpartition("=")[2] for word in args]
    # A minimization links to what was too large to copy.
    beside = (base / name for name in companions if not name.startswith("../"))
    copied = [path for path in beside if path.is_file() and not path.is_symlink()]
    waiting = [*copied, *_named_files(named, [base]), entry]
    while waiting:
        path = Path(os.path.abspath(waiting.pop()))
        if path in project.places:
            continue
        home = next((root for root in (base, *roots) if path.is_relative_to(root)), path.parent)
        project.places[path] = path.relative_to(home).as_posix()
        if len(project.places) > MAX_FILES:
            raise UsageError(f"{entry} needs over {MAX_FILES:,} files; shrink it with --minimize")
        if path.suffix == ".py" or path == entry:
            waiting += _needs(path, base, roots, project.imports)
    project.imports -= {*sys.stdlib_module_names, ""}
    return project


def parse(source: bytes) -> ast.Module | None:
    """None for syntax that is newer than this Python's."""
    with warnings.catch_warnings(), contextlib.suppress(SyntaxError, ValueError, RecursionError):
        warnings.simplefilter("ignore")
        return ast.parse(source)
    return None


def _needs(path: Path, base: Path, roots: list[Path], imports: set[str]) -> Iterator[Path]:
    tree = parse(path.read_bytes())
    constants = (n.value for n in ast.walk(tree) if isinstance(n, ast.Constant)) if tree else ()
    strings = {text for text in constants if isinstance(text, str) and 0 < len(text) < 200}
    for name in imported_names(path):
        package = name.partition(".")[0]
        own = (
            [] if package == "leakrepro" else list(module_files(name, path, [*roots, path.parent]))
        )
        yield from own
        if not own:
            imports.add(package)
    if path.name == "__init__.py" or b"import_module" in path.read_bytes():
        # A registry imports modules by names that it works out, mostly those around it.
        packages = [
            path.parent,
            *(root / text.partition(".")[0] for root in roots for text in strings),
        ]
        for folder in packages:
            if folder not in roots and os.path.isfile(folder / "__init__.py"):
                yield from (*folder.glob("*.py"), *folder.glob("*/__init__.py"))
    inside = (
        text for text in strings if not os.path.isabs(text) or Path(text).is_relative_to(base)
    )
    for named in _named_files(list(inside), [base, path.parent, path.parent.parent]):
        if any(Path(os.path.abspath(named)).is_relative_to(root) for root in (base, *roots)):
            yield named


def _named_files(names: list[str], folders: list[Path]) -> Iterator[Path]:
    for folder, name in itertools.product(folders, names):
        path = folder / name
        if os.path.isfile(path):
            found = [path] if path.suffix in (*_SETTINGS, *_NAMED_ONLY) else []
        elif os.path.isdir(path) and name.strip("./") and not os.path.isabs(name):
            within = itertools.islice(path.rglob("*.*"), MAX_FILES)  # it may be a data set
            found = [one for one in within if one.suffix in _SETTINGS or one.name in names]
        else:
            continue
        yield from filter(_may_travel, found)


def _may_travel(path: Path) -> bool:
    if path.name.startswith(".") or is_secret_name(path.stem.removesuffix("s")):
        return False
    is_text = path.suffix in (*_SETTINGS, *_NAMED_ONLY)
    return is_text and path.is_file() and path.stat().st_size <= MAX_SETTINGS_BYTES
