"""Lists the lines that allocated a suspect, with the user's own first."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import PurePosixPath

from leakrepro.analysis.results import Origin
from leakrepro.probe.user_code import installed_path
from leakrepro.record.events import SiteTally

MAX_SITES = 6


def order_sites(tallies: Iterable[SiteTally], home: str) -> tuple[list[str], Origin | None]:
    """The user's lines, then their callers, then the library line behind them; and the first."""
    direct, callers, libraries = [], [], []
    origin = None
    for tally in tallies:
        users = [f"{short_path(name, home)}:{line}" for name, line, _ in tally.users]
        library = tally.library and f"{short_path(tally.library[0], home)}:{tally.library[1]}"
        direct += users[:1]
        callers += users[1:]
        libraries += [library] if library else []
        if users and origin is None:
            origin = Origin(users[0], tally.users[0][2], library)
    ordered = list(dict.fromkeys(direct + callers))[: MAX_SITES - 1]
    return ordered + libraries[:1], origin


def short_path(path: str, home: str) -> str:
    """A path without the machine's folders: from its package, from `home`, or the name alone."""
    if installed := installed_path(path):
        return installed
    parts = PurePosixPath(path).parts
    if PurePosixPath(path).is_relative_to(home):
        return os.path.relpath(path, home)
    return "/".join(parts[-2:] if parts[-1] == "__init__.py" else parts[-1:])
