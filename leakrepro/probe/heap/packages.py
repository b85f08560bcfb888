"""Names the installed package that a module or a file belongs to, with its version."""

from __future__ import annotations

import functools
import os
import sys

from ..hooking.fault_isolation import ignoring
from ..user_code import installed_path, is_user_file
from .introspection import attributes


def package_of_module(name: str) -> str | None:
    filename = attributes(sys.modules.get(name.partition(".")[0])).get("__file__")
    return package_of_file(filename) if type(filename) is str else None


@functools.cache
def package_of_file(path: str) -> str | None:
    """Such as "pyarrow 15.0.2". None for the standard library and the user's own code."""
    below = installed_path(path)
    if below is None or is_user_file(path):
        return None
    name = below.partition("/")[0].partition(".")[0]
    version = attributes(sys.modules.get(name)).get("__version__")
    with ignoring(OSError):
        for entry in os.listdir(path[: -len(below)]):
            if entry.lower().startswith(f"{name.lower()}-") and entry.endswith(".dist-info"):
                version = entry.removesuffix(".dist-info").partition("-")[2]
    return f"{name} {version}" if type(version) is str else name
