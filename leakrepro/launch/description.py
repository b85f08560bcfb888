"""What a run folder keeps of the command and its environment, so that it can be run again."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from leakrepro.launch.plan import Plan


def describe(plan: Plan) -> dict[str, Any]:
    target, interpreter = plan.target, plan.interpreter
    return {
        "script": str(target.script.absolute()) if target.script else None,
        "module": target.module,
        "args": list(target.args),
        "python": interpreter.executable,
        "python_version": ".".join(map(str, interpreter.version)),
        "packages": installed_versions(interpreter.search_path),
    }


def installed_versions(search_path: list[Path]) -> dict[str, str]:
    """Read from the names of the folders: opening each one's metadata is slow on a shared disk."""
    versions: dict[str, str] = {}
    for folder in search_path:
        for record in folder.glob("*.dist-info"):
            name, _, version = record.stem.partition("-")
            versions.setdefault(name.lower().replace("_", "-"), version)
    return dict(sorted(versions.items()))
