"""Writes the chain of references that holds a suspect as a Python expression."""

from __future__ import annotations

from leakrepro.analysis import frameworks
from leakrepro.probe.heap.walk import GARBAGE, NATIVE
from leakrepro.record.events import Chain

# The last step of a chain that ends in memory which its Python owner does not show.
NATIVE_CODE_STEP = " -> <native code>"


def write_path(chain: Chain, cycle: list[str] | None = None) -> str:
    (root, root_class), *steps = chain
    if root == NATIVE:
        root = f"<{root_class} held by native code>"
    elif root == GARBAGE:
        root = f"<unreachable cycle of {', '.join(cycle or [root_class])}>"
    return frameworks.MODULE_FIELD.sub(r".\1", root + "".join(step for step, _ in steps))
