"""A scratch folder for one run of an edited program, outside which it cannot write."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from leakrepro.experiment.project_files import Files, is_behind_a_link, working_copy
from leakrepro.launch.frameworks import CACHE_VARIABLES
from leakrepro.launch.options import Surroundings
from leakrepro.probe.trial.messages import Guard, Orders
from leakrepro.probe.write_guard import landlock
from leakrepro.probe.write_guard.overlay import REFUSAL, changes_in, make_shadow

NO_LANDLOCK = (
    "This system has no Landlock (Linux 5.13), so only Python's writes are held back: native code "
    "and child processes can still write to any absolute path. They do not see files too large to "
    "copy, unless --writable names their folder."
)
SHADOW = "shadow"
_TEMPORARY_VARIABLES = ("TMPDIR", *CACHE_VARIABLES)
# A child's own words may have been captured, so any failed child counts.
_REFUSED = re.compile(
    rf"{REFUSAL}|permission denied|cross-device link|read-?only database|CalledProcessError",
    re.IGNORECASE,
)


class Workspace:
    def __init__(self, folder: Path, also_writable: Iterable[str | Path] = ()) -> None:
        """`folder` exists, and is this workspace's alone."""
        self.folder = folder.resolve()
        (self.folder / "tmp").mkdir(exist_ok=True)
        make_shadow(shadow := str(self.folder / SHADOW))
        writable = [os.path.realpath(one) for one in (self.folder, *also_writable)]
        self.guard = Guard(writable, shadow, landlock.version() > 0)

    def copy_in(self, files: Files, edited: Mapping[str, bytes] | None = None) -> Path:
        """Lays out a project, with the `edited` files in place of its own. Gives its folder."""
        work = working_copy(self.folder, files, self.guard)
        for name, content in (edited or {}).items():
            if is_behind_a_link(work, work / name):
                continue
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).unlink(missing_ok=True)  # it may be a link to the user's file
            (work / name).write_bytes(content)
        return work

    def variables(self, **orders: Any) -> dict[str, str]:
        """Those that make the probe guard a process, and carry out any further orders."""
        places = dict.fromkeys(_TEMPORARY_VARIABLES, str(self.folder / "tmp"))
        told = Orders(self.guard, **orders).as_variables()
        return {**places, "PYTHONDONTWRITEBYTECODE": "1", **told}

    def surroundings(
        self, work: Path, environment: Mapping[str, str], **orders: Any
    ) -> Surroundings:
        """For a job that starts in `work`, under the guard."""
        writable = tuple(self.guard.writable) if self.guard.has_landlock else None
        return Surroundings(work, {**environment, **self.variables(**orders)}, writable)

    def redirected(self) -> list[str]:
        """The paths outside that the program would have made, changed or deleted."""
        return changes_in(self.guard.shadow)

    def names_a_redirected_file(self, error: str) -> bool:
        """Native code and child processes do not find what Python wrote to the shadow."""
        names = set(map(os.path.basename, self.redirected()))
        return not names.isdisjoint(re.split(r"""[/\s'":,]""", error))


def is_refusal(words: str) -> bool:
    """Whether an error may come of a write that the guard refused."""
    return bool(_REFUSED.search(words))
