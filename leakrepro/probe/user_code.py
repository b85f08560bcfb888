"""Tells the user's own source files from libraries."""

from __future__ import annotations

import os
import re
import sys

_STANDARD_LIBRARY = os.path.dirname(os.path.abspath(os.__file__)) + os.sep
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
PROBE_HOME = os.path.dirname(os.path.abspath(__file__)) + os.sep
# The paths of source files that a framework writes while it runs. Its adapter adds them.
GENERATED_FILES: list[re.Pattern[str]] = []


class UserCode:
    def __init__(self) -> None:
        self._verdicts: dict[str, bool] = {}

    def includes(self, filename: str) -> bool:
        if filename.startswith("<"):
            return False
        if filename not in self._verdicts:
            self._verdicts[filename] = is_users(os.path.abspath(filename))
        return self._verdicts[filename]


def is_users(path: str) -> bool:
    if path.startswith(PROBE_HOME) or any(one.search(path) for one in GENERATED_FILES):
        return False
    package = _installed_package(path)
    if package is None:
        return not path.startswith(_STANDARD_LIBRARY)
    # An installed program is the user's own when it is what they ran.
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    return isinstance(main, str) and package == _installed_package(os.path.abspath(main))


def _installed_package(path: str) -> str | None:
    parts = path.split(os.sep)
    for index in range(len(parts) - 2, -1, -1):
        if parts[index] in _PACKAGE_FOLDERS:
            return parts[index + 1]
    return None
