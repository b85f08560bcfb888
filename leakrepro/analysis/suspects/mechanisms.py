"""Names the mechanism behind a suspect, such as a cycle, a hook or a cache."""

from __future__ import annotations

from collections.abc import Collection

from leakrepro.analysis import frameworks
from leakrepro.probe.heap.walk import GARBAGE, NATIVE
from leakrepro.record.events import Chain


def mechanism_of(chain: Chain, traits: Collection[str], resource: str, multiplies: bool) -> str:
    """The first mechanism for which there is evidence. The most specific are tried first."""
    root, steps = chain[0][0], "".join(step for step, _ in chain[1:])
    classes = {kind.partition(" ")[0] for _, kind in chain}
    calls_back = bool(classes & {"function", "method"})
    evidence = {
        "cycle": root == GARBAGE,
        "native-hook": root == NATIVE and calls_back,
        "hidden-cycle": "hidden-cycle" in traits and resource in ("host", "gpu"),
        "hook": frameworks.HOOK_TABLE_SUFFIX in steps and calls_back,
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
