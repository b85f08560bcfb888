"""`leakrepro cases`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

import click

from leakrepro.errors import UsageError


@click.command()
@click.argument("words", nargs=-1, metavar="[NAME | DIR | new NAME]")
@click.option("--from", "minimized", metavar="DIR", help="For new: a folder that `minimize` wrote.")
@click.option("--dir", "folder", metavar="DIR", help="For new: where it goes.  [default: cases]")
def cases(words: tuple[str, ...], minimized: str | None, folder: str | None) -> None:
    """List the cases, print the one called NAME, or start a new one.

    Your own cases are the scripts in ./cases, or in DIR, that declare `CASE = {...}`. Each has
    a twin, which `run --fixed` starts, and which is expected to be clean.
    """
    if words[:1] == ("new",):
        if len(words) != 2:
            raise UsageError("give the new case one name, as in `leakrepro cases new my-leak`")
        _start(words[1], minimized, folder)
    elif len(words) > 1 or minimized is not None or folder is not None:
        raise UsageError("give one NAME or DIR; to start a case, `leakrepro cases new NAME`")
    else:
        _show(words[0] if words else "")


def _show(name: str) -> None:
    from leakrepro.case_library.cases import (
        OWN_FOLDER,
        find_case,
        library,
        library_folder,
        no_declaration,
        read_case,
    )
    from leakrepro.case_library.targets import means_a_file

    if not name:
        _list(library_folder())
        if OWN_FOLDER.resolve() != library_folder():
            _list(OWN_FOLDER, heading=f"\nYour own, in {OWN_FOLDER}/")
    elif os.path.isdir(name) and name not in library():
        if not _list(Path(name)):
            raise UsageError(f"{name} holds no case; `leakrepro cases new NAME --dir` starts one")
    elif case := read_case(Path(name)) if means_a_file(name) else find_case(name):
        click.echo(case.path.read_bytes(), nl=False)
    else:
        raise no_declaration(Path(name))


def _list(folder: Path, heading: str = "") -> bool:
    from leakrepro.case_library.cases import cases_in
    from leakrepro.report.control_characters import one_line

    found = cases_in(folder).values()
    if found and heading:
        click.echo(heading)
    for case in found:
        facts = ", ".join([case.framework, case.fidelity, *(f"needs {m}" for m in case.requires)])
        click.echo(f"{click.style(one_line(case.name), bold=True)}  ({one_line(facts)})")
        if case.summary:
            click.echo(f"    {one_line(case.summary)}")
        click.echo(f"    Expected: {one_line(case.expectation)}.")
    return bool(found)


def _start(name: str, minimized: str | None, folder: str | None) -> None:
    from leakrepro.case_library.cases import OWN_FOLDER
    from leakrepro.case_library.new_case import write_case
    from leakrepro.report.control_characters import one_line

    source = None if minimized is None else Path(minimized)
    path = write_case(name, Path(folder) if folder else OWN_FOLDER, source)
    todo = "Write its twin, under `case_args.fixed`" if source else "Put your leak in its loop"
    click.echo(one_line(f"Wrote {path}. {todo}, and then:"))
    click.echo(one_line(f"  leakrepro check {shlex.quote(str(path))}"))
