"""All that the supervisor knows of each framework."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping
from pathlib import Path

from leakrepro.probe.adapters.torch import FLIGHT_RECORDER_VARIABLES


class Framework:
    """No framework: the target runs as one plain process."""

    name = "none"
    has_launcher = False
    # Packages whose import shows that a program runs on this framework.
    signs: frozenset[str] = frozenset()
    install_hint = ""

    def launcher(self, nproc: int) -> list[str]:
        """The interpreter's arguments, up to the script or `-m`."""
        return ["-u"]

    def variables(self, inherited: Mapping[str, str], site_folders: list[Path]) -> dict[str, str]:
        """What to set in the job's environment."""
        return {}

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

    def launcher(self, nproc: int) -> list[str]:
        return ["-m", "torch.distributed.run", *_loopback(nproc)]

    def variables(self, inherited: Mapping[str, str], site_folders: list[Path]) -> dict[str, str]:
        wanted = {"GLOO_SOCKET_IFNAME": "lo"}
        if not any(name in inherited for name in FLIGHT_RECORDER_VARIABLES):
            # Its ring buffer takes 2,000 collectives to fill, and looks like a leak until then.
            wanted[FLIGHT_RECORDER_VARIABLES[0]] = "0"
        return {name: value for name, value in wanted.items() if name not in inherited}


class OneFlow(Framework):
    name = "oneflow"
    has_launcher = True
    signs = frozenset({"oneflow", "flowvision", "libai"})
    install_hint = (
        "run scripts/setup-oneflow, or name its interpreter in --python or LEAKREPRO_ONEFLOW_PYTHON"
    )

    def launcher(self, nproc: int) -> list[str]:
        return ["-m", "oneflow.distributed.launch", *_loopback(nproc)]

    def variables(self, inherited: Mapping[str, str], site_folders: list[Path]) -> dict[str, str]:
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


_CUDA_WHEELS = ("cudnn", "cublas")
PLAIN = Framework()
# OneFlow comes first: its programs often import torch as well, to compare or to load weights.
FRAMEWORKS = {framework.name: framework for framework in (OneFlow(), Torch(), PLAIN)}


def _loopback(nproc: int) -> list[str]:
    with socket.socket() as finder:
        finder.bind(("127.0.0.1", 0))
        port = finder.getsockname()[1]
    # Underscores: the only spelling that OneFlow and every torch 2 accept.
    return [f"--nproc_per_node={nproc}", "--master_addr=127.0.0.1", f"--master_port={port}"]
