"""Pins what a reproducer imports to the versions that the run had."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Mapping
from pathlib import Path


def distributions(
    imports: Collection[str], installed: Mapping[str, str], search_path: list[Path]
) -> dict[str, str | None]:
    """The version of each that provides an import; None for an import that nothing provides."""
    names = {name: _normal(name) for name in imports if _normal(name) in installed}
    unknown = set(imports) - set(names)
    records = (record for folder in search_path for record in folder.glob("*.dist-info/RECORD"))
    for record in records if unknown else ():  # yaml comes from PyYAML, cv2 from opencv-python
        with contextlib.suppress(OSError):
            lines = record.read_text(errors="replace").splitlines()
            provided = {line.partition("/")[0].partition(".")[0] for line in lines}
            owner = _normal(record.parent.name.partition("-")[0])
            names |= dict.fromkeys(provided & (unknown - set(names)), owner)
    wanted = sorted(names.get(name, name) for name in imports)
    return {name: installed.get(name) for name in wanted}


def linked_wheels(variables: Mapping[str, str]) -> list[str]:
    """NVIDIA's wheels that the job was pointed to, since its framework does not look in them."""
    return sorted(set(re.findall(r"/nvidia/(\w+)/lib", variables.get("LD_LIBRARY_PATH", ""))))


def requirements_text(versions: Mapping[str, str | None]) -> str:
    lines = []
    for name, version in versions.items():
        # A build's tag, as in 2.4.0+cu121, is known only to its maker's own index.
        release, _, build = (version or "").partition("+")
        pin = f"{name}=={release}" + (f"  # the {build} build" if build else "")
        lines.append(pin if version else f"# {name} is imported, but no version of it was recorded")
    return "\n".join(lines or ["# The reproducer needs the standard library alone."]) + "\n"


def _normal(name: str) -> str:
    return name.lower().replace("_", "-")
