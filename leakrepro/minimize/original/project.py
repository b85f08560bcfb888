"""The user's script and modules, as the first run imported them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from leakrepro.analysis.results import Suspect
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS
from leakrepro.launch.plan import Plan
from leakrepro.minimize.output.meter import METER_COMMENT
from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.flatten import MAIN, Unit, flatten
from leakrepro.minimize.syntax.program import STATEMENTS, Program
from leakrepro.minimize.syntax.tidy import tidy
from leakrepro.minimize.syntax.tree import Node, rewrite, walk
from leakrepro.probe.user_code import installed_path, is_library_file

_NEVER_OWN = {"leakrepro", "_leakrepro_probe", "sitecustomize", "usercustomize", *FRAMEWORKS}


@dataclass(frozen=True)
class Project:
    script: Path
    # The package of a `-m` target.
    package: str
    # The project's own modules, in the order of their import. A folder is a namespace package.
    modules: dict[str, Path]
    libraries: list[str]
    # Where the first run's copy lay.
    home: Path

    @classmethod
    def of_run(
        cls, plan: Plan, script: Path, home: Path, imported: Mapping[str, str | None]
    ) -> Project:
        standard = [path for path in plan.interpreter.search_path if (path / "os.py").exists()]
        own_package = plan.target.module.partition(".")[0]
        modules, libraries = {}, []
        for name, origin in imported.items():
            path, top = Path(origin or ""), name.partition(".")[0]
            # An installed package that was run with -m is the user's own.
            is_run = top == own_package and installed_path(path) is not None
            if not path.is_absolute() or (is_library_file(path, standard) and not is_run):
                libraries.append(name)
            elif top in _NEVER_OWN:
                libraries += [name] if top in FRAMEWORKS else []
            elif (path.suffix == ".py" or path.is_dir()) and path.resolve() != script.resolve():
                modules[name] = path
        module = plan.target.module
        package = module if script.stem == "__main__" else module.rpartition(".")[0]
        return cls(script, package, modules, libraries, home)

    @property
    def lines(self) -> int:
        paths = [self.script, *self.modules.values()]
        return sum(
            count_lines(path.read_text(errors="replace")) for path in paths if path.is_file()
        )

    def place_of(self, name: str) -> str:
        """Where a module must lie to be imported from the working folder."""
        path, parts = self.modules[name], name.split(".")
        if path.is_dir():
            return "/".join(parts)
        return "/".join(
            [*parts, path.name] if path.stem == "__init__" else [*parts[:-1], path.name]
        )

    def place_of_site(self, site: str | None) -> tuple[str, int] | None:
        """A report's FILE:LINE as a path in the first run's copy, if it is one."""
        name, _, line = (site or "").rpartition(":")
        own = {self.shown(path) for path in (self.script, *self.modules.values())}
        return (name, int(line)) if name in own and not os.path.isabs(name) else None

    def read_script(self, suspect: Suspect | None) -> Program:
        return _read(self.script, suspect)

    def joined(self, args: tuple[str, ...], suspect: Suspect | None, inline: bool) -> Program:
        return flatten(self._units(self.read_script(suspect), suspect, inline), args)

    def joined_to(self, script: Program, suspect: Suspect | None) -> Program:
        """Another script, with those of the modules that it imports by name."""
        return flatten(self._units(script, suspect, inline=True), (), with_dynamic=False)

    def shown(self, path: Path) -> str:
        return os.path.relpath(path, self.home) if self.home in path.parents else str(path)

    def _units(self, script: Program, suspect: Suspect | None, inline: bool) -> dict[str, Unit]:
        units = {MAIN: Unit(script, self.package, self.shown(self.script))}
        for name, path in self.modules.items() if inline else ():
            is_package = path.is_dir() or path.stem == "__init__"
            package = name if is_package else name.rpartition(".")[0]
            units[name] = Unit(_read(path, suspect), package, self.shown(path))
        return units


def count_lines(code: str) -> int:
    """Those with code, but for a reproducer's meter."""
    texts = map(str.strip, code.splitlines())
    return sum(1 for text in texts if text and text[0] != "#" and not text.endswith(METER_COMMENT))


def _read(path: Path, suspect: Suspect | None) -> Program:
    try:
        module = cst.parse_module(path.read_bytes() if path.is_file() else b"")
    except (cst.ParserSyntaxError, SyntaxError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise UsageError(f"libcst cannot read {path.name} ({reason}); upgrade libcst") from None
    lines = _marked_lines(path, suspect) if suspect else {}
    return Program(tidy(with_marks(module, lines) if lines else module))


def _marked_lines(path: Path, suspect: Suspect) -> dict[int, str]:
    sites = dict.fromkeys(suspect.sites, marks.PATH)
    origin = suspect.origin.site if suspect.origin else None
    if suspect.kept_at:
        sites[suspect.kept_at] = marks.KEEPER
        # A graph is made all over the model, and no one of those lines matters.
        origin = suspect.kept_at if suspect.mechanism == "autograd" else origin
    sites |= {origin: marks.ORIGIN} if origin else {}
    lines = {}
    for site, mark in sites.items():
        found = re.fullmatch(r"(.+):(\d+)", site)
        parts = PurePath(found[1]).parts if found else ()
        if found and path.parts[-len(parts) :] == parts:
            lines[int(found[2])] = mark
    return lines


def with_marks(module: cst.Module, lines: Mapping[int, str]) -> cst.Module:
    """Marks the innermost statement that has each of these lines."""
    spans = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    statements = [one for one in walk(module) if isinstance(one, STATEMENTS)]
    chosen: dict[Node, set[str]] = {}
    for number, mark in lines.items():
        around = [s for s in statements if spans[s].start.line <= number <= spans[s].end.line]
        if around:
            chosen.setdefault(around[-1], set()).add(mark)

    def change(original: Node, updated: Node) -> Node:
        return marks.also_marked(updated, chosen[original]) if original in chosen else updated

    return cst.ensure_type(rewrite(module, change), cst.Module)
