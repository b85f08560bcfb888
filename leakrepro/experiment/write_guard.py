"""Sets up the guard that keeps a program's writes inside its scratch folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from leakrepro.probe.trial.orders import Guard, Orders
from leakrepro.probe.write_guard import landlock
from leakrepro.probe.write_guard.overlay import REFUSAL, changes_in, make_shadow

NO_LANDLOCK = (
    "This system has no Landlock (Linux 5.13), so only Python's writes are held back: native code "
    "and child processes can still write to any absolute path. They do not see files too large to "
    "copy, unless --writable names their folder."
)
SHADOW = "shadow"
_TEMPORARY_VARIABLES = ("TMPDIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
# A child's own words may have been captured, so any failed child counts.
_REFUSED = re.compile(
    rf"{REFUSAL}|permission denied|cross-device link|read-?only database|CalledProcessError",
    re.IGNORECASE,
)


def guard_for(folder: Path, also_writable: Iterable[str | Path] = ()) -> Guard:
    """`folder` is the scratch folder of one run or trial."""
    folder = folder.resolve()
    (folder / "tmp").mkdir(exist_ok=True)
    make_shadow(shadow := str(folder / SHADOW))
    writable = [os.path.realpath(one) for one in (folder, *also_writable)]
    return Guard(writable, shadow, landlock.version() > 0)


def variables_for(orders: Orders) -> dict[str, str]:
    temporary = str(Path(orders.guard.shadow).with_name("tmp"))
    places = dict.fromkeys(_TEMPORARY_VARIABLES, temporary)
    return {**places, "PYTHONDONTWRITEBYTECODE": "1", **orders.as_variables()}


def kernel_limit(guard: Guard) -> tuple[str, ...] | None:
    """What a job is started with."""
    return tuple(guard.writable) if guard.has_landlock else None


def is_refusal(words: str) -> bool:
    """Whether an error may come of a write that the guard refused."""
    return bool(_REFUSED.search(words))


def names_a_redirected_file(words: str, guard: Guard) -> bool:
    """Native code and child processes do not find what Python wrote to the shadow."""
    names = {os.path.basename(path) for path in changes_in(guard.shadow)}
    return not names.isdisjoint(re.split(r"""[/\s'":,]""", words))
