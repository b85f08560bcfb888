"""Finds the cases, and reads what each declares without running it."""

from __future__ import annotations

from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from leakrepro.case_library.declaration import Declaration, read_declaration
from leakrepro.errors import UsageError
from leakrepro.units import name_ranks

# A user's own cases are found by name in this folder, below the working one.
OWN_FOLDER = Path("cases")


@dataclass(frozen=True)
class Case(Declaration):
    """A script that declares what a run of it should find."""

    name: str
    path: Path
    # The first line of its docstring.
    summary: str

    @property
    def expectation(self) -> str:
        """What it declares, in words."""
        parts = [self.verdict]
        if self.verdict == "leak":
            who = "every rank" if self.ranks is None else name_ranks(self.ranks)
            what = "" if self.resource == "host" else f" of {self.resource}"
            where = "in the workers of" if self.process == "worker" else "on"
            parts = [f"{self.kind or 'a'} leak{what} {where} {who}"]
        if self.failure:
            rank = f" of rank {self.failure['rank']}" if "rank" in self.failure else ""
            victim = "a worker" if self.failure.get("process") == "worker" else "a process"
            parts.append(f"{victim}{rank} fails ({self.failure['kind']})")
        parts += [f"a {kind} note" for kind in self.notes]
        for words, bound in zip(("at least", "at most"), self.peak_to_twin):
            if bound:
                parts.append(f"a peak of {words} {bound:g} times its twin's")
        return ", and ".join(parts)


def read_case(path: Path) -> Case | None:
    """The case in a script, or None if it declares none. A bad declaration raises UsageError."""
    found = read_declaration(path)
    if found is None:
        return None
    docstring, fields = found
    return Case(name=_name(path), path=path, summary=docstring.partition("\n")[0], **fields)


def cases_in(folder: Path) -> dict[str, Case]:
    """A folder's cases, by name. Scripts that declare none, such as helpers, are passed over."""
    cases = (read_case(path) for path in _scripts(folder))
    return {case.name: case for case in cases if case}


def library() -> dict[str, Case]:
    return cases_in(library_folder())


def library_folder() -> Path:
    here = Path(__file__).resolve().parent
    # A wheel carries the cases inside the package; a clone has them at its top.
    return here / "library" if (here / "library").is_dir() else here.parents[1] / "cases"


def find_case(name: str, folder: Path = Path()) -> Case:
    """The case of that name among the user's own, below `folder`, or else in the library."""
    # Only files of that name are read, so that one bad declaration stops no other case.
    paths = [*_scripts(folder / OWN_FOLDER), *_scripts(library_folder())]
    named = [path for path in paths if _name(path) == name]
    for path in named:
        if case := read_case(path):
            return case
    if named:
        raise no_declaration(named[0])
    nearest = get_close_matches(name, [_name(path) for path in paths], n=1, cutoff=0.4)
    mend = f"did you mean {nearest[0]}?" if nearest else "`leakrepro cases` lists them"
    raise UsageError(f"there is no case or file named {name!r}; {mend}")


def no_declaration(path: Path) -> UsageError:
    return UsageError(f"{path} has no `CASE = {{...}}`; `leakrepro cases new NAME` writes one")


def _scripts(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.py") if path.is_file())


def _name(path: Path) -> str:
    return path.stem.replace("_", "-")
