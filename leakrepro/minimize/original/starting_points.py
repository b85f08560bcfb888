"""Lists the forms of the project from which to start, the smallest first."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import libcst as cst

from leakrepro.experiment.project_files import Files, ProjectFile
from leakrepro.minimize.oracle.trial_runner import Placement, TrialRunner
from leakrepro.minimize.original.carving import carved_programs
from leakrepro.minimize.original.first_leak import Original
from leakrepro.minimize.original.project import Project
from leakrepro.minimize.reduction.leak_conditions import Simplification
from leakrepro.minimize.syntax.program import Program
from leakrepro.record.reads import files_read


class StartingPoints:
    def __init__(
        self, runner: TrialRunner, project: Project, original: Original, files: Files
    ) -> None:
        self._runner = runner
        self._project = project
        self._original = original
        self._files = files
        self._nproc = runner.plan.options.nproc

    def carved(self) -> Iterator[Simplification]:
        """Plain loops in place of a trainer. Whether they leak as the original did is open."""
        if 0 in self._original.ranks and self._original.has_objects:
            whole = Placement(self._nproc, self._files)
            for program in carved_programs(self._runner, self._project, self._original, whole):
                yield Simplification(program, Placement(1), self._original.finding.resource)

    def whole(self) -> list[Simplification]:
        """The whole program: as one file with the files that it used, then ever more as it is."""
        project, files, used = self._project, self._files, self._used
        script = project.shown(project.script)
        own = {script, *map(project.shown, project.modules.values())}
        data = {name: entry for name, entry in used.items() if name not in own}
        folders = _emptied_folders(used, data)
        named = {name: entry for name, entry in folders.items() if f"{name}/" in self.joined.code}
        at_the_top = Placement(self._nproc, {**named, **data})
        starts = [(self.joined, at_the_top)]
        # A script may look for files from where it lies, in ways that no edit can follow.
        stays = "/" in script and script in files and not project.package
        in_place = Placement(self._nproc, script=script) if stays else Placement(self._nproc)
        modules = {
            project.place_of(name): ProjectFile(self._users_file(path), True)
            for name, path in project.modules.items()
            if not stays
        }
        alone = project.joined(self._args, self._original.suspect, inline=False)
        for program in [self.joined, *([alone] if project.modules else [])]:
            for chosen in (used, files):
                beside = {name: one for name, one in chosen.items() if name != in_place.script}
                beside |= modules if program is alone else {}
                starts.append((program, replace(in_place, companions=beside)))
        resource = self._original.finding.resource
        variants = [Simplification(program, placement, resource) for program, placement in starts]
        return [one for number, one in enumerate(variants) if one not in variants[:number]]

    @cached_property
    def joined(self) -> Program:
        return self._project.joined(self._args, self._original.suspect, inline=True)

    @property
    def _args(self) -> tuple[str, ...]:
        return self._runner.plan.target.args

    @cached_property
    def _used(self) -> Files:
        """What the first run read or imported, and the hidden markers that its source names."""
        project = self._project
        read = [*files_read(Path(self._original.report.folder)), *project.modules.values()]
        names = {os.path.relpath(path, project.home) for path in [*read, project.script]}
        texts = (one.evaluated_value for one in self.joined.all(cst.SimpleString))
        names |= {text for text in texts if isinstance(text, str) and text.startswith(".")}
        # A large folder is one entry, which is a link.
        names |= {str(folder) for name in names for folder in Path(name).parents}
        return {name: entry for name, entry in self._files.items() if name in names}

    def _users_file(self, path: Path) -> Path:
        """The user's own file, of which `path` may be a scratch copy."""
        entry = self._files.get(self._project.shown(path))
        return entry.source if entry else path.resolve()


def _emptied_folders(files: Files, kept: Files) -> Files:
    """The folders that held only inlined code.

    A path such as `scripts/../settings.json` still needs them.
    """
    folders = {os.path.dirname(name): entry for name, entry in files.items() if name not in kept}
    return {name: ProjectFile(entry.source.parent, True) for name, entry in folders.items() if name}
