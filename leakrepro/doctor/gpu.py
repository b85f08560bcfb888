"""The checks of each GPU: a framework's allocator from inside, and the driver from outside."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from leakrepro.doctor.comparison import Signal, failed, read_blame, read_rate, why_unfinished
from leakrepro.doctor.planted_runs import PlantedLeak, PlantedRun, PlantedRuns
from leakrepro.doctor.results import Check
from leakrepro.record.events import DeviceUsed
from leakrepro.sampler.nvml import Gpus

# The driver hands out memory in pages of this size.
DRIVER_BYTES = 2 * 1024**2
_GIVE_GPUS = "if there is a GPU, see that `nvidia-smi` works; start a container with --gpus all"
_FREE_IT = "run this again when the GPU is free, or leave it out of CUDA_VISIBLE_DEVICES"


def judge_allocators(outcome: PlantedRun) -> list[Check]:
    devices, framework = outcome.facts.get("devices"), outcome.plant.framework
    if devices is None:
        return []
    if devices:
        return [_judge_allocator(outcome, one["index"], one["error"]) for one in devices]
    machine = outcome.run.machine
    if not (machine and machine.header.gpus):
        return [Check(f"{framework} GPU", "not measured", f"{framework} sees no CUDA device")]
    detail = f"the driver shows a GPU, and {framework} sees none"
    mend = f"install a build of {framework} for this driver's CUDA; see CUDA_VISIBLE_DEVICES too"
    return [Check(f"{framework} GPU", "gap", detail, mend)]


def _judge_allocator(outcome: PlantedRun, index: int, error: str | None) -> Check:
    name = f"{outcome.plant.framework} cuda:{index}"
    if error:
        return Check(name, "not measured", error, _FREE_IT)
    described = (event for rank in outcome.run.ranks for event in rank.journal.events(DeviceUsed))
    uuid = next((event.uuid for event in described if event.index == index), None)
    return read_blame(outcome, Signal(name, "gpu", device=uuid or f"cuda:{index}"), "on_gpus[*]")


def check_driver(runs: PlantedRuns) -> list[Check]:
    with contextlib.closing(Gpus()) as gpus:
        if gpus.gap:
            return [Check("NVML", "not measured", gpus.gap, _GIVE_GPUS)]
    return runs.prove(
        PlantedLeak("cuda_driver.py", "driver", DRIVER_BYTES, pause=0.025), judge_driver
    )


def judge_driver(outcome: PlantedRun) -> list[Check]:
    if error := outcome.facts.get("error"):
        mend = "see CUDA_VISIBLE_DEVICES; a container needs the driver's `compute` capability"
        return [Check("NVML", "not measured", f"no leak could be planted: {error}", mend)]
    machine = outcome.run.machine
    problem = why_unfinished(outcome)
    if problem or not (machine and machine.header.gpus):
        return [failed("NVML", problem or "the driver stopped answering")]
    checks = []
    for number, (uuid, model) in enumerate(machine.header.gpus.items()):
        check = _judge_device(outcome, f"NVML GPU {number}", uuid)
        checks.append(replace(check, detail=f"{model}, {uuid[:12]}: {check.detail}"))
    return checks


def _judge_device(outcome: PlantedRun, name: str, uuid: str) -> Check:
    errors = outcome.facts["devices"]
    if uuid not in errors:
        return Check(name, "not measured", "CUDA does not show it", "see CUDA_VISIBLE_DEVICES")
    if errors[uuid]:
        return Check(name, "not measured", errors[uuid], _FREE_IT)
    if not any(f"{uuid}.driver" in journal.columns for journal in outcome.run.journals):
        mend = (
            "growth outside torch's allocator, and all of OneFlow's, can be blamed on no rank; "
            "start the container with --pid=host (under MIG or WSL 2 there may be no mend)"
        )
        return Check(name, "gap", "NVML has no figure under this job's process ids", mend)
    check = read_rate(outcome, Signal(name, "gpu", device=uuid))
    return replace(check, detail=f"process ids match; {check.detail}")
