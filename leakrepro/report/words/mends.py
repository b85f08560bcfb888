"""Chooses the advice for each suspect, by what is retained and how."""

from __future__ import annotations

from dataclasses import replace

from leakrepro.analysis.results import Finding, Suspect
from leakrepro.analysis.suspects.unowned import UNATTRIBUTED
from leakrepro.probe.heap.walk import NATIVE

# By mechanism.
MENDS = {
    "cycle": "Break the reference cycle (close the object, or hold a weakref), or call "
    "gc.collect() now and then.",
    "native-hook": "Remove the hook through its handle, or let it reach its owner by a weakref: "
    "Python cannot collect a cycle that runs through C++.",
    "hook": "Register the hook once, or remove it through the handle that registering returns.",
    "autograd": "Detach the tensor before keeping it (.detach() or .item()), or compute it under "
    "no_grad().",
    "shared-tensor": "Clone what you keep of a worker's batch: each tensor holds a shared-memory "
    "segment open.",
    "view": "Clone the view before keeping it: it pins the whole storage that it looks into.",
    "exception": "Keep the error's text, not the exception: its traceback holds every local "
    "variable of every frame.",
    "generator": "Close the generator, or run it to its end: until then it keeps its variables.",
    "cache": "Give the cache a maxsize, or keep per-step objects out of its keys.",
    "process-group": "Make the process group once and reuse it, or destroy each one after use.",
    "descriptor": "Close it when done, best in a `with` block.",
    "thread": "Let the thread end and join it, or reuse one pool and shut that down.",
    "container": "Clear or bound the container, or keep a summary in place of each item.",
    "accumulation": "Keep a running summary or write the data out, in place of one growing object.",
    "native-holder": "Native code was given a reference to it, and never let go. Look at the "
    "library calls that it is passed to, and try other versions of them.",
    "native": "No Python object owns this memory: free or close what this call returns, or bound "
    "the cache that it fills.",
    "hidden-cycle": "Native code holds it, and it leads to an object of {package}. If that is its "
    "holder, gc.collect() cannot see the cycle: set the variable that has that object to None, "
    "or try another version.",
    "profiler": "Stop the profiler after a few steps, or give it a schedule: it keeps every event "
    "until it stops.",
    "fragmentation": "Write the small results that you keep into one preallocated tensor, or set "
    "MALLOC_MMAP_THRESHOLD_=131072.",
    "gpu-fragmentation": "Use fewer distinct tensor sizes, or set "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    "copy-on-access": "Keep the data in a numpy array or a tensor: merely reading a Python object "
    "writes to its page.",
}
# For a suspect that an installed package holds or made.
_PACKAGE_MENDS = {
    **dict.fromkeys(
        ("container", "accumulation", "cache"),
        "{package} keeps it in a global of its own. If it has no call to close or clear that, "
        "try another version, and report it there.",
    ),
    "native": MENDS["native"] + " It is allocated inside {package}, so try another version too.",
}


def with_mends(finding: Finding) -> Finding:
    suspects = list(map(_described, finding.suspects))
    if suspects and suspects[0].mechanism == "autograd":
        # The graphs' small nodes pin the free space, which goes when they do.
        suspects = [
            replace(one, mend=suspects[0].mend) if one.mechanism == "fragmentation" else one
            for one in suspects
        ]
    return replace(finding, suspects=suspects)


def _described(suspect: Suspect) -> Suspect:
    """Adds the mend, and the detail where that is a phrase."""
    detail = suspect.detail
    if suspect.owner is not None:
        detail = f"of a {suspect.owner}"
    elif suspect.inherited is not None:
        detail = f"{suspect.inherited:,} objects, inherited from the rank"
    return replace(suspect, detail=detail, mend=_mend(suspect).format(package=suspect.package))


def _mend(suspect: Suspect) -> str:
    mechanism = suspect.mechanism
    if suspect.type == UNATTRIBUTED:
        return ""
    if mechanism == "native-holder" and suspect.chain and suspect.chain[0][0] != NATIVE:
        mechanism = "container"  # of native objects, whose memory goes when they do
    return (suspect.package and _PACKAGE_MENDS.get(mechanism)) or MENDS[mechanism]
