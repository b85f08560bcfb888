"""Writes a chain of holders as Python."""

from __future__ import annotations

import re

from leakrepro.probe.heap.walk import GARBAGE, NATIVE
from leakrepro.record.events import Chain

# A module of torch or OneFlow keeps these attributes in dicts.
_MODULE_FIELD = re.compile(r"\._(?:modules|parameters|buffers)\['(\w+)'\]")


def write_path(chain: Chain, cycle: list[str] | None = None) -> str:
    (root, root_class), *steps = chain
    if root == NATIVE:
        root = f"<{root_class} held by native code>"
    elif root == GARBAGE:
        root = f"<unreachable cycle of {', '.join(cycle or [root_class])}>"
    return _MODULE_FIELD.sub(r".\1", root + "".join(step for step, _ in steps))
