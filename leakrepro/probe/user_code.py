"""Tells the user's own source files from those of libraries.

The first three functions judge any interpreter's paths, so the rest of leakrepro uses them too.
`is_user_file` and `UserCode` add what only the running process knows.
"""

from __future__ import annotations

import linecache
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType

PACKAGE_FOLDERS = ("site-packages", "dist-packages")
PROBE_HOME = os.path.dirname(os.path.abspath(__file__)) + os.sep
# The paths of source files that a framework writes while it runs. Its adapter adds them.
GENERATED_FILES: list[re.Pattern[str]] = []
_OWN_STANDARD_LIBRARY = os.path.dirname(os.path.abspath(os.__file__))
_USUAL_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3\.\d+t?/")


def installed_path(path: str | os.PathLike[str]) -> str | None:
    """The part of a path below its site-packages folder, such as "torch/optim/sgd.py", or None."""
    parts = os.fspath(path).split(os.sep)
    for index in range(len(parts) - 2, -1, -1):
        if parts[index] in PACKAGE_FOLDERS:
            return "/".join(parts[index + 1 :])
    return None


def is_library_file(
    path: str | os.PathLike[str], standard_library: Iterable[str | os.PathLike[str]] | None = None
) -> bool:
    """Whether a file is installed, in the standard library, or no file at all, as "<string>" is.

    Without the folders of the `standard_library`, it is known by their usual name.
    """
    name = os.fspath(path)
    if name.startswith("<") or installed_path(name) is not None:
        return True
    if standard_library is None:
        return bool(_USUAL_STANDARD_LIBRARY.search(name))
    return any(name.startswith(os.path.join(folder, "")) for folder in standard_library)


def is_library_folder(folder: str | os.PathLike[str]) -> bool:
    """Whether an entry of `sys.path` holds the standard library or installed packages."""
    name = os.path.basename(folder)
    if name in (*PACKAGE_FOLDERS, "lib-dynload") or name.endswith(".zip"):
        return True
    with suppress(OSError):
        return any(one == "os.py" or one.endswith(".dist-info") for one in os.listdir(folder))
    return False


def is_user_file(path: str) -> bool:
    """Whether an absolute path is part of the program that this process runs."""
    if path.startswith(PROBE_HOME) or any(one.search(path) for one in GENERATED_FILES):
        return False
    if not is_library_file(path, [_OWN_STANDARD_LIBRARY]):
        return True
    # An installed program is the user's own when it is what they ran.
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    package = _installed_package(path)
    if package is None or not isinstance(main, str):
        return False
    return package == _installed_package(os.path.abspath(main))


class UserCode:
    """`is_user_file` for the file names of code objects, with each answer cached."""

    def __init__(self) -> None:
        self._answers: dict[str, bool] = {}

    def includes(self, filename: str) -> bool:
        if filename.startswith("<"):
            return False
        if filename not in self._answers:
            self._answers[filename] = is_user_file(os.path.abspath(filename))
        return self._answers[filename]


def running_user_lines(most: int = 3) -> list[tuple[str, int, str]]:
    """The user's innermost frames on this thread's stack, each as a file, a line and its text."""
    lines, includes = [], UserCode().includes
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if includes(frame.f_code.co_filename):
            lines.append((os.path.abspath(frame.f_code.co_filename), frame.f_lineno))
        frame = frame.f_back
    return [(*line, linecache.getline(*line).strip()[:200]) for line in lines[:most]]


def _installed_package(path: str) -> str | None:
    below = installed_path(path)
    return below and below.partition("/")[0]
