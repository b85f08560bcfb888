"""Makes the header of a run: the command and its environment, so that it can be run again."""

from __future__ import annotations

import contextlib
import getpass
import os
import platform
import re
import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from leakrepro.launch.frameworks import CUDA_BUILD, MEMORY_VARIABLES
from leakrepro.launch.interpreter import Interpreter
from leakrepro.launch.options import Options
from leakrepro.launch.plan import Plan
from leakrepro.probe.recording.journal import FORMAT
from leakrepro.probe.secrets.values import mask_arguments
from leakrepro.record.headers import NodeHeader, RecordedLaunch, SystemFacts

# The only variables that are ever recorded. These change how memory is used, on any machine.
TUNING_VARIABLES = tuple(
    sorted(
        (
            "GLIBC_TUNABLES",
            "MALLOC_ARENA_MAX",
            "MALLOC_CONF",
            "MALLOC_MMAP_THRESHOLD_",
            "MALLOC_TRIM_THRESHOLD_",
            "MKL_NUM_THREADS",
            "OMP_NUM_THREADS",
            "PYTHONMALLOC",
            *MEMORY_VARIABLES,
        )
    )
)
# These mean something on this machine alone.
_LOCAL_VARIABLES = ("CUDA_VISIBLE_DEVICES", "LD_PRELOAD")


def run_header(plan: Plan, is_second_start: bool) -> NodeHeader:
    target, interpreter, nodes = plan.target, plan.interpreter, plan.options.nodes
    args = mask_arguments(target.args)
    launch = RecordedLaunch(
        script=str(plan.source) if target.script else None,
        module=target.module,
        source=str(plan.source),
        args=args,
        args_masked=args != list(target.args),
        python=interpreter.executable,
        python_version=".".join(map(str, interpreter.version)),
        search_path=list(map(str, interpreter.search_path)),
        packages=installed_versions(interpreter.search_path),
        cuda=_cuda_builds(interpreter),
    )
    return replace(
        _header("run", target.name, plan.options, _with_machine(launch, plan.environment)),
        cwd=os.path.realpath(plan.surroundings.folder),
        framework=plan.framework.name,
        uses_launcher=plan.uses_launcher,
        nproc=plan.options.nproc,
        nnodes=nodes.fewest,
        may_resize=nodes.fewest < nodes.most,
        node_rank=nodes.node_rank,
        second_start=is_second_start,
        variables=plan.variables,
    )


def watch_header(command: Sequence[str], options: Options, is_running: bool) -> NodeHeader:
    """For the user's own command. The environment of one that `is_running` is not known."""
    words = mask_arguments(command)
    launch = RecordedLaunch(command=words)
    if is_running:
        return _header("attach", shlex.join(words), options, launch)
    return _header("watch", shlex.join(words), options, _with_machine(launch, os.environ))


def _header(mode: str, target: str, options: Options, launch: RecordedLaunch) -> NodeHeader:
    """A header that says nothing yet of how the job's ranks are started."""
    return NodeHeader(
        format=FORMAT,
        node=os.urandom(4).hex(),
        time=time.monotonic(),
        date=time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        mode=mode,
        cwd=os.getcwd(),
        target=target,
        framework=None,
        uses_launcher=True,
        nproc=None,
        may_resize=True,
        threshold=options.threshold,
        steps=options.steps,
        step_at=options.step_at,
        inspect=options.inspect,
        variables={},
        launch=launch,
    )


def _with_machine(launch: RecordedLaunch, variables: Mapping[str, str]) -> RecordedLaunch:
    kept = {k: variables[k] for k in (*TUNING_VARIABLES, *_LOCAL_VARIABLES) if k in variables}
    if "LD_PRELOAD" in kept:
        kept["LD_PRELOAD"] = re.sub(r"[^\s:]*/", "", kept["LD_PRELOAD"])
    return replace(launch, environment=kept, system=_system(), identity=identity())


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
    file, pattern = CUDA_BUILD
    for name in interpreter.packages:
        for folder in interpreter.search_path:
            if built := _find(folder / name / file, pattern):
                builds.setdefault(name, built)
    return builds


def _system() -> SystemFacts:
    libc = None
    with contextlib.suppress(ValueError, OSError):  # musl does not say
        libc = os.confstr("CS_GNU_LIBC_VERSION")
    return SystemFacts(
        os=_find("/etc/os-release", r'PRETTY_NAME="?([^"\n]+)'),
        kernel=f"{platform.release()} {platform.machine()}",
        libc=libc,
        driver=_find("/proc/driver/nvidia/version", r"NVRM version:.*?\s(\d+\.[\d.]+)\s"),
        huge_pages=_find("/sys/kernel/mm/transparent_hugepage/enabled", r"\[(\w+)\]"),
    )


def _find(path: Path | str, pattern: str) -> str | None:
    try:
        found = re.search(pattern, Path(path).read_text(errors="replace"))
    except OSError:
        return None
    return found[1] if found else None
