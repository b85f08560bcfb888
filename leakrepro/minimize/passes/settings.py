"""Lists the entries of a file of settings, and writes it without some of them."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import tomlkit
import yaml

# The keys that lead to an entry.
Entry = tuple[Any, ...]
_LOADERS: dict[str, Any] = {
    ".json": json.loads,
    ".toml": tomlkit.loads,
    ".yaml": yaml.safe_load,
    ".yml": yaml.safe_load,
}
_UNREADABLE = (ValueError, yaml.YAMLError, RecursionError)
_DEEPEST = 4
# A larger file is data, such as a vocabulary.
_MOST_BYTES = 64 * 1024


def entries_of(name: str, content: bytes, depth: int) -> list[Entry]:
    """Those at this depth, counted from 1. None, for a file that is no file of settings."""
    with contextlib.suppress(*_UNREADABLE):
        if PurePath(name).suffix in _LOADERS and depth <= _DEEPEST and len(content) <= _MOST_BYTES:
            return list(_entries(_loaded(name, content), depth))
    return []


def without(name: str, content: bytes, entries: Collection[Entry]) -> bytes:
    settings = _loaded(name, content)
    for *way, key in entries:
        table = settings
        for step in way:
            table = table.get(step, {})
        table.pop(key, None)
    if name.endswith(".json"):
        return (json.dumps(settings, indent=2) + "\n").encode()
    if name.endswith(".toml"):
        return tomlkit.dumps(settings).encode()
    # A comment such as "# @package" directs the library that reads the file.
    lines = content.decode("utf-8-sig").splitlines(keepends=True)
    directives = "".join(line for line in lines if line.startswith("# @"))
    return (directives + yaml.safe_dump(settings, sort_keys=False)).encode()


def _loaded(name: str, content: bytes) -> Any:
    return _LOADERS[PurePath(name).suffix](content.decode("utf-8-sig"))


def _entries(table: Any, depth: int) -> Iterator[Entry]:
    for key, value in table.items() if isinstance(table, Mapping) else ():
        yield from [(key,)] if depth == 1 else ((key, *one) for one in _entries(value, depth - 1))
