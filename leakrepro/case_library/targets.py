"""Works out what a TARGET names: a script, a module or a case."""

from __future__ import annotations

import os
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from leakrepro.case_library.cases import Case, find_case, read_case
from leakrepro.errors import UsageError
from leakrepro.launch.options import Target

DEVICES = ("auto", "cpu", "cuda")


def resolve_target(
    name: str | None, module: str | None, args: Sequence[str], fixed: bool, device: str | None
) -> Target:
    """The target that a command line names. Paths start in the working folder."""
    if bool(name) == bool(module):
        raise UsageError("give one target: a case's name, a script's path, or -m MODULE")
    if device not in (None, *DEVICES):
        raise UsageError(f"--device is {device!r}; give {', '.join(DEVICES)}")
    if name and not means_a_file(name):
        return case_target(find_case(name), fixed, device, args)

    script = find_script(name) if name else None
    if fixed or device:
        if script and (case := read_case(script)):
            return case_target(case, fixed, device, args)
        flag = "--fixed" if fixed else "--device"
        raise UsageError(
            f"{flag} is for cases, and {name or module} declares no CASE; "
            "to hand it to your own program, put it after --"
        )
    return Target(name or module or "", script=script, module=module or "", args=tuple(args))


def case_target(
    case: Case, fixed: bool = False, device: str | None = None, args: Sequence[str] = ()
) -> Target:
    flags = [*(["--device", device] if device else []), *(["--fixed"] if fixed else [])]
    return Target(case.name, script=case.path, args=(*flags, *args))


def means_a_file(name: str, folder: Path = Path()) -> bool:
    """Whether a word is a path from `folder`, rather than a case's name."""
    return os.sep in name or "." in name or os.path.isfile(folder / name)


def find_script(name: str, folder: Path = Path()) -> Path:
    """Checks that there is a readable file, and gives its path from `folder`."""
    script, path = Path(name), folder / name
    if os.path.isdir(path):
        raise UsageError(f"{name} is a folder; give the script in it, or -m MODULE")
    if not os.path.isfile(path):
        beside = path.parent.glob("*.py") if len(name) < 256 else ()
        siblings = [str(script.parent / other.name) for other in beside]
        nearest = get_close_matches(name, siblings, n=1, cutoff=0.75)
        mend = (
            f"did you mean {nearest[0]}?" if nearest else "check the path, or use -m for a module"
        )
        raise UsageError(f"there is no script at {name}; {mend}")
    if not os.access(path, os.R_OK):
        raise UsageError(f"{name} cannot be read; check its permissions")
    return script
