"""All that the supervisor knows of each framework."""

from __future__ import annotations

import contextlib
import os
import random
import re
import socket
from collections.abc import Container, Mapping
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.launch.nodes import ONE_NODE, Nodes
from leakrepro.probe.adapters.torch import FLIGHT_RECORDER_VARIABLES


class Framework:
    """No framework: the target runs as one plain process."""

    name = "none"
    has_launcher = False
    # Packages whose import shows that a program runs on this framework.
    signs: frozenset[str] = frozenset()
    install_hint = ""

    def launcher(self, nproc: int, nodes: Nodes = ONE_NODE) -> list[str]:
        """The interpreter's arguments, up to the script or `-m`."""
        return ["-u"]

    def variables(
        self, inherited: Mapping[str, str], site_folders: list[Path], nodes: Nodes = ONE_NODE
    ) -> dict[str, str]:
        """What to set in the job's environment."""
        # A script may use torch though its imports did not show it, or `--framework` said none.
        has_torch = any((folder / "torch").is_dir() for folder in site_folders)
        return _without_flight_recorder(inherited) if has_torch else {}

    def other_interpreter(self) -> Path | None:
        """An interpreter that was set up for this framework."""
        return None


class Torch(Framework):
    name = "torch"
    has_launcher = True
    signs = frozenset(
        "torch torchvision torchaudio torchmetrics lightning pytorch_lightning accelerate "  # noqa: SIM905
        "deepspeed transformers timm diffusers colossalai ultralytics".split()
    )
    install_hint = "install it there, or give --python the interpreter that has it"

    def launcher(self, nproc: int, nodes: Nodes = ONE_NODE) -> list[str]:
        flags = {**_meeting_place(nodes), **nodes.given}
        if not (nodes.is_static or nodes.rdzv_endpoint):
            flags["rdzv_endpoint"] = f"{flags['master_addr']}:{flags.get('master_port', 29400)}"
        return ["-m", "torch.distributed.run", *_flags(nproc, flags)]

    def variables(
        self, inherited: Mapping[str, str], site_folders: list[Path], nodes: Nodes = ONE_NODE
    ) -> dict[str, str]:
        wanted = {"GLOO_SOCKET_IFNAME": "lo"} if nodes.are_on_this_machine else {}
        wanted = {name: value for name, value in wanted.items() if name not in inherited}
        return wanted | _without_flight_recorder(inherited)


class OneFlow(Framework):
    name = "oneflow"
    has_launcher = True
    signs = frozenset({"oneflow", "flowvision", "libai"})
    install_hint = (
        "run scripts/setup-oneflow, or name its interpreter in --python or LEAKREPRO_ONEFLOW_PYTHON"
    )

    def launcher(self, nproc: int, nodes: Nodes = ONE_NODE) -> list[str]:
        flags = {**_meeting_place(nodes), **nodes.given}
        if flags.pop("rdzv_endpoint", None):
            flags |= {"master_addr": nodes.host, "master_port": nodes.port or 29500}
        lacking = flags.keys() - {"nnodes", "node_rank", "master_addr", "master_port"}
        if lacking or nodes.fewest != nodes.most:
            what = f"--{min(lacking).replace('_', '-')}" if lacking else "range of --nnodes"
            raise UsageError(
                f"OneFlow's launcher has no {what}; "
                "give --nnodes N, --node-rank and --rdzv-endpoint"
            )
        return ["-m", "oneflow.distributed.launch", *_flags(nproc, flags)]

    def variables(
        self, inherited: Mapping[str, str], site_folders: list[Path], nodes: Nodes = ONE_NODE
    ) -> dict[str, str]:
        # OneFlow links against these even on a CPU, and does not look in their wheels.
        folders = (site / "nvidia" / name / "lib" for site in site_folders for name in _CUDA_WHEELS)
        found = [str(folder) for folder in folders if folder.is_dir()]
        if not found:
            return {}
        paths = filter(None, [inherited.get("LD_LIBRARY_PATH"), *found])
        return {"LD_LIBRARY_PATH": os.pathsep.join(paths)}

    def other_interpreter(self) -> Path | None:
        named = os.environ.get("LEAKREPRO_ONEFLOW_PYTHON")
        if named:
            return Path(named)
        built = Path(__file__).resolve().parents[2] / ".venv-oneflow" / "bin" / "python"
        return built if built.exists() else None


# These change how a framework uses memory.
MEMORY_VARIABLES = (
    "CUDA_MODULE_LOADING",
    "LRU_CACHE_CAPACITY",
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TORCH_NCCL_AVOID_RECORD_STREAMS",
    *FLIGHT_RECORDER_VARIABLES,
)
# These say where a framework's compiler writes.
CACHE_VARIABLES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
LAUNCHER_MODULE = re.compile(r"(torch|oneflow)\.distributed\.|accelerate\.|deepspeed\b")
# A file in a framework's package, and the pattern of the CUDA version that it was built for.
CUDA_BUILD = ("version.py", r"(?m)^cuda\b.*= *['\"]([\d.]+)")
# Below the ports that Linux hands out, and those that torchrun takes by default.
_QUIET_PORTS = range(12_000, 29_000)
_CUDA_WHEELS = ("cudnn", "cublas")
_LAUNCHER_VARIABLE = r"\b((LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|TORCHELASTIC_\w+)\b"
_NAMES_A_LAUNCHER = re.compile(
    rf"{_LAUNCHER_VARIABLE}|torchrun|distributed\.(run|launch)|init_process_group"
    r"|(?<![\w./])[Dd]istributed [a-z]"
    r"|mpi4py"  # where DeepSpeed looks for its rank next
)
_READS_ITS_VARIABLE = re.compile(rf"""["']{_LAUNCHER_VARIABLE}|is_initialized\(""")
_USES_A_RANK = re.compile(r"(?<![a-z])(rank|world_size)\b", re.IGNORECASE)
_VALUE_IS_MISSING = re.compile(r"None|AssertionError")
PLAIN = Framework()
# OneFlow comes first: its programs often import torch as well, to compare or to load weights.
FRAMEWORKS = {framework.name: framework for framework in (OneFlow(), Torch(), PLAIN)}


def lone_rank_variables() -> dict[str, str]:
    """What either launcher sets for a job of one rank."""
    ranks = dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK"), "0")
    sizes = (f"{scope}WORLD_SIZE" for scope in ("", "LOCAL_", "GROUP_", "ROLE_"))
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    return {**ranks, **dict.fromkeys(sizes, "1"), **place}


def asks_for_launcher(last_words: str) -> bool:
    """Whether the error with which a script ended speaks of a launcher, or of what one sets."""
    lines = last_words.splitlines()
    # A traceback indents the statement that failed, and not its message.
    statement = "\n".join(line for line in lines if line.startswith("    "))
    message = "\n".join(line for line in lines if not line.startswith(("    ", "  File ")))
    return bool(
        _NAMES_A_LAUNCHER.search(message)
        or _READS_ITS_VARIABLE.search(statement)
        or (_USES_A_RANK.search(statement) and _VALUE_IS_MISSING.search(message))
    )


def variables_in_effect(variables: Mapping[str, str], imported: Container[str]) -> dict[str, str]:
    """Leaves out those that `run` sets for torch, if the job turned out not to import it."""
    idle = () if Torch.name in imported else FLIGHT_RECORDER_VARIABLES
    return {name: value for name, value in variables.items() if name not in idle}


def _without_flight_recorder(inherited: Mapping[str, str]) -> dict[str, str]:
    """Switches off torch's flight recorder, which looks like a leak for 2,000 collectives."""
    is_set = any(name in inherited for name in FLIGHT_RECORDER_VARIABLES)
    return {} if is_set else {FLIGHT_RECORDER_VARIABLES[0]: "0"}


def _meeting_place(nodes: Nodes) -> dict[str, object]:
    """The rendezvous flags: loopback and a free port, unless the user named a place."""
    if nodes.are_several or nodes.rdzv_endpoint:
        return {}
    return {"master_addr": "127.0.0.1", "master_port": free_port()}


def free_port() -> int:
    """A free port. Not one of the kernel's choosing, which it may hand out again meanwhile."""
    with socket.socket() as finder:
        for port in random.SystemRandom().sample(_QUIET_PORTS, 20):
            with contextlib.suppress(OSError):
                finder.bind(("127.0.0.1", port))
                return port
        finder.bind(("127.0.0.1", 0))
        return int(finder.getsockname()[1])


def _flags(nproc: int, flags: Mapping[str, object]) -> list[str]:
    # Underscores: the only spelling that OneFlow and every torch 2 accept.
    return [f"--{name}={value}" for name, value in {"nproc_per_node": nproc, **flags}.items()]
