"""Names the mechanism behind a suspect from the evidence, and says how to mend it."""

from __future__ import annotations

from collections.abc import Collection

from leakrepro.probe.heap.walk import GARBAGE, NATIVE
from leakrepro.record.events import Chain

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
    "native-holder": "Release or close the native object that refers to it.",
    "native": "Free or close what this call returns; if it is a library's cache, bound that or "
    "feed it fewer distinct shapes.",
    "fragmentation": "Write the small results that you keep into one preallocated tensor, or set "
    "MALLOC_MMAP_THRESHOLD_=131072.",
    "gpu-fragmentation": "Use fewer distinct tensor sizes, or set "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    "copy-on-access": "Keep the data in a numpy array or a tensor: merely reading a Python object "
    "writes to its page.",
}


def mechanism_of(chain: Chain, traits: Collection[str], resource: str, multiplies: bool) -> str:
    """The first mechanism for which there is evidence. The most specific are tried first."""
    root, steps = chain[0][0], "".join(step for step, _ in chain[1:])
    classes = {kind.partition(" ")[0] for _, kind in chain}
    calls_back = bool(classes & {"function", "method"})
    evidence = {
        "cycle": root == GARBAGE,
        "native-hook": root == NATIVE and calls_back,
        "hook": "_hooks" in steps and calls_back,
        "exception": "__traceback__" in steps or "traceback" in classes,
        "generator": chain[-1][1].startswith("generator "),
        "cache": "<cache>" in steps,
        "process-group": "process-group" in traits,
        "shared-tensor": "shared-tensor" in traits,
        "descriptor": resource == "fds",
        "thread": resource == "threads",
        "autograd": "autograd" in traits,
        "view": "view" in traits,
        "native-holder": root == NATIVE,
        "container": multiplies,
    }
    return next((name for name, is_seen in evidence.items() if is_seen), "accumulation")
