"""Reads the probe's lists of the files that a job read or imported."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from leakrepro.probe.settings import READS_FOLDER


def files_read(folder: Path, node: str = "*") -> list[Path]:
    """The files in the order of their first use. Empty for a folder that has no such list."""
    names: dict[str, None] = {}
    for listing in sorted((folder / READS_FOLDER).glob(f"{node}-*.txt")):
        for line in listing.read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # torn by a full disk
                names[str(json.loads(line))] = None
    return list(map(Path, names))
