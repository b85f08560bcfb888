"""The words for how a recording was cut short, and for what it could not see."""

from __future__ import annotations

from leakrepro import units
from leakrepro.analysis.readings.gpu import GpuSources
from leakrepro.analysis.results import LastMemory
from leakrepro.report.words.causes import describe_memory
from leakrepro.report.words.sentences import Sentences

_FROM_OUTSIDE = (
    "Rates are per second and by resident memory, which hides small leaks; steps, retained "
    "objects, lines and exceptions are unknown, and a cache that is still filling reads as a leak"
)
_NO_MEMRAY = "{reason}, so the lines behind native memory and autograd graphs are missing"
_NOT_IN_NVML = "NVML lists none of this job's processes, as happens in a container"


def _missing_node(ranks: list[int], nodes: list[int]) -> str:
    who = units.name_ranks(ranks)
    if nodes:
        verb = "is" if len(nodes) == 1 else "are"
        what = f"{units.name_ranks(nodes, 'node')} ({who}) {verb} missing"
    else:
        what = f"nothing was recorded of {who}"
    return f"{what}; give every node's folder to `leakrepro report`"


def _largest_process(stop: str, owner: int, is_worker: bool, memory: LastMemory) -> str:
    who = f"{'a worker of ' if is_worker else ''}rank {owner}"
    return f"{stop}. The largest process was {who}, {describe_memory(memory)}"


SENTENCES: Sentences = {
    "from-outside/attached": (
        f"sampled from outside. {_FROM_OUTSIDE}. Ranks that no launcher's variables name show "
        "as workers. Start the job under `leakrepro watch --` to learn all that"
    ),
    "from-outside/no-probe": (
        "the probe did not load: the command replaced PYTHONPATH (write "
        "PYTHONPATH=yours:$PYTHONPATH), ran Python with -I, -E or -S, or ran it in a container. "
        + _FROM_OUTSIDE
    ),
    "unfinished": (
        "the record has no end: the job is still running, or leakrepro was killed before it"
    ),
    "memory-limit/option": (
        "the job was stopped when it held {used:size}, above --memory-limit {limit:size}"
    ),
    "memory-limit/machine": (
        "the job was stopped when it held {used:size}, because the machine's memory "
        "({limit:size}) was about to run out; --memory-limit off lets it go on"
    ),
    "memory-limit/largest": _largest_process,
    "missing-node": _missing_node,
    "partial/budget": (
        "the heap walk stopped at its budget of memory or time, so the suspects are partial"
    ),
    "partial/libraries": (
        "the libraries' objects and garbage were not read, as that would have gone over the "
        "memory budget"
    ),
    "sampled": (
        "the heap is too large to read in full, so long containers were read at both ends, "
        "the rest of them is estimated, and garbage was not looked for"
    ),
    "not-inspected/skipped": "no suspects: {reason}",
    "not-inspected/too-few": "no suspects: they need three snapshots while it grows",
    "no-memray/busy": _NO_MEMRAY,
    "no-memray/missing": _NO_MEMRAY + "; `pip install -U memray` there gives them",
    "setting/second-start": (
        "started with `python` alone, the script seemed to need a launcher, so it was "
        "started again under one; --master-addr 127.0.0.1 starts it that way at once"
    ),
    "setting/flight-recorder": (
        "ran with TORCH_FR_BUFFER_SIZE=0, since torch's flight recorder looks like a leak "
        "while it fills; set the variable yourself to keep the recorder"
    ),
    "not-measured/heap": "{reason}, so RSS stands in for the heap and hides small leaks",
    "not-measured/loops": (
        "the job set a trace function of its own, as a debugger or coverage does, so its loops "
        "were not watched from then on; run it without that, or on Python 3.12 or later"
    ),
    "probe-fault": "in the probe, {message}",
    "damaged-record": "{count} torn or damaged records were left out",
}


def gpu_detail(sources: GpuSources) -> str:
    """Where the GPU figures came from, or why there are none."""
    gap = sources.nvml_gap if sources.was_sampled else "the sampler did not run"
    if sources.has_allocator:
        driver = "NVML" if sources.attributed else f"no driver figure ({gap or _NOT_IN_NVML})"
        return f"torch's allocator and {driver}"
    return "NVML" if sources.attributed else gap or f"{_NOT_IN_NVML} or when no GPU is used"
