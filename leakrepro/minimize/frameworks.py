"""What the minimizer knows of each framework."""

from __future__ import annotations

import libcst as cst

from leakrepro.minimize.syntax.program import Program
from leakrepro.minimize.syntax.tree import last_name

# Loaded while the first run goes on. torch's first optimizer imports the compiler, in a second.
LAZY_IMPORTS = {"torch": ["torch", "torch._dynamo"]}
# Importing OneFlow reads the rank and starts its runtime's threads, which a fork would not have.
STARTS_COLD = ("oneflow",)

# Where DDP, FSDP and torch.compile keep the model that they were given.
WRAPPED_FIELDS = ("module", "_orig_mod")

# A data loader's keywords.
WORKER_COUNT = "num_workers"
ONLY_WITH_WORKERS = ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout")
# The name of the device, of the method that moves to it and of the module that manages it.
GPU = "cuda"
ONLY_WITH_A_GPU = ("device_ids", "output_device", "device_id", "pin_memory")

# What a reproducer prints of the allocator's counter.
GPU_READING = '__import__("torch").cuda.memory_{counter}() >> 10, "KiB on the GPU"'

_LAUNCHERS = {
    "torch": "torchrun --nproc-per-node {}",
    "oneflow": "python -m oneflow.distributed.launch --nproc_per_node {}",
}
_USES_THE_LAUNCHER = ("distributed", "environ", "getenv", "oneflow")
# What a maintainer asks about first, and the calls that show it.
_FEATURES = {
    "DDP": ("DistributedDataParallel", "DDP"),
    "FSDP": ("FullyShardedDataParallel", "FSDP", "fully_shard"),
    "a process group": ("init_process_group",),
    "a framework's Trainer": ("Trainer", "Seq2SeqTrainer"),
    "a data loader": ("DataLoader",),
    "a backward pass": ("backward",),
    "autocast": ("autocast",),
}


def launch_command(framework: str, uses_launcher: bool, nproc: int) -> str:
    return _LAUNCHERS[framework].format(nproc) if uses_launcher else "python"


def may_need_launcher(program: Program) -> bool:
    return any(word in program.code for word in _USES_THE_LAUNCHER)


def cpu_counterpart(text: str) -> str | None:
    """What takes the place of a GPU's or a backend's name on a CPU. None for any other text."""
    return "cpu" if text.partition(":")[0] == GPU else {"nccl": "gloo"}.get(text)


def features_of(program: Program) -> list[str]:
    called = {last_name(call.func) for call in program.all(cst.Call)}
    called |= {last_name(base.value) for one in program.all(cst.ClassDef) for base in one.bases}
    called -= {one.name.value for one in program.all(cst.ClassDef)}
    aliases = (one for one in program.all(cst.ImportAlias) if one.evaluated_alias in called)
    called |= {last_name(one.name) for one in aliases}
    return [feature for feature, calls in _FEATURES.items() if called.intersection(calls)]
