"""What a run folder keeps of the command and its environment, so that it can be run again."""

from __future__ import annotations

import contextlib
import getpass
import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leakrepro.launch.interpreter import Interpreter
from leakrepro.launch.plan import Plan
from leakrepro.probe.secrets.values import mask_arguments

# The only variables that are ever recorded. These change how memory is used, on any machine.
TUNING_VARIABLES = (
    "CUDA_MODULE_LOADING",
    "GLIBC_TUNABLES",
    "LRU_CACHE_CAPACITY",
    "MALLOC_ARENA_MAX",
    "MALLOC_CONF",
    "MALLOC_MMAP_THRESHOLD_",
    "MALLOC_TRIM_THRESHOLD_",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY",
    "PYTHONMALLOC",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TORCH_FR_BUFFER_SIZE",
    "TORCH_NCCL_AVOID_RECORD_STREAMS",
    "TORCH_NCCL_TRACE_BUFFER_SIZE",
)
# These mean something on this machine alone.
_LOCAL_VARIABLES = ("CUDA_VISIBLE_DEVICES", "LD_PRELOAD")


def describe(plan: Plan) -> dict[str, Any]:
    target = plan.target
    args = mask_arguments(target.args)
    return {
        "script": str(plan.source) if target.script else None,
        "module": target.module,
        "source": str(plan.source),
        "args": args,
        "args_masked": args != list(target.args),
        **describe_environment(plan.interpreter, plan.environment),
    }


def describe_environment(
    interpreter: Interpreter | None, variables: Mapping[str, str] = os.environ
) -> dict[str, Any]:
    """Records the variables, the machine and, if it is known, the interpreter's packages."""
    kept = {k: variables[k] for k in (*TUNING_VARIABLES, *_LOCAL_VARIABLES) if k in variables}
    if "LD_PRELOAD" in kept:
        kept["LD_PRELOAD"] = re.sub(r"[^\s:]*/", "", kept["LD_PRELOAD"])
    machine = {"environment": kept, "system": _system(), "identity": identity()}
    if interpreter is None:
        return machine
    return {
        "python": interpreter.executable,
        "python_version": ".".join(map(str, interpreter.version)),
        "search_path": list(map(str, interpreter.search_path)),
        "packages": installed_versions(interpreter.search_path),
        "cuda": _cuda_builds(interpreter),
        **machine,
    }


def installed_versions(search_path: list[Path]) -> dict[str, str]:
    """Each package's version, from its folder's name: metadata is slow on a shared disk."""
    versions: dict[str, str] = {}
    for folder in search_path:
        for record in folder.glob("*.dist-info"):
            name, _, version = record.stem.partition("-")
            versions.setdefault(name.lower().replace("_", "-"), version)
    return dict(sorted(versions.items()))


def identity() -> dict[str, str]:
    """The names of the user, the host and the home folder, which a bundle must leave out."""
    names = {"home": os.path.expanduser("~"), "host": platform.node()}
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        names["user"] = getpass.getuser()
    return names


def _cuda_builds(interpreter: Interpreter) -> dict[str, str]:
    """The CUDA that each framework was built for, read without importing it."""
    builds: dict[str, str] = {}
    for name in interpreter.packages:
        for folder in interpreter.search_path:
            if built := _find(folder / name / "version.py", r"(?m)^cuda\b.*= *['\"]([\d.]+)"):
                builds.setdefault(name, built)
    return builds


def _system() -> dict[str, str | None]:
    libc = None
    with contextlib.suppress(ValueError, OSError):  # musl does not say
        libc = os.confstr("CS_GNU_LIBC_VERSION")
    return {
        "os": _find("/etc/os-release", r'PRETTY_NAME="?([^"\n]+)'),
        "kernel": f"{platform.release()} {platform.machine()}",
        "libc": libc,
        "driver": _find("/proc/driver/nvidia/version", r"NVRM version:.*?\s(\d+\.[\d.]+)\s"),
        "huge_pages": _find("/sys/kernel/mm/transparent_hugepage/enabled", r"\[(\w+)\]"),
    }


def _find(path: Path | str, pattern: str) -> str | None:
    try:
        found = re.search(pattern, Path(path).read_text(errors="replace"))
    except OSError:
        return None
    return found[1] if found else None
