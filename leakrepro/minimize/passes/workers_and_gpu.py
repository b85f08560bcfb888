"""Passes that take away what a maintainer may not have: loader workers, and a GPU."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from leakrepro.minimize.syntax.program import Edit, Program
from leakrepro.minimize.syntax.tree import Node, Replacement, code_of, dotted, last_name, small

_ONLY_WITH_WORKERS = ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout")
_ONLY_WITH_A_GPU = ("device_ids", "output_device", "device_id", "pin_memory")


def no_workers(program: Program) -> Iterator[Edit]:
    change: dict[Node, Replacement] = {}
    for call in program.all(cst.Call):
        keywords = {dotted(one.keyword): one for one in call.args}
        if "num_workers" in keywords and code_of(keywords["num_workers"].value) != "0":
            change[keywords["num_workers"].value] = cst.Integer("0")
            change.update({keywords[name]: None for name in _ONLY_WITH_WORKERS if name in keywords})
    yield from [Edit(change)] if change else []


def no_gpu(program: Program) -> Iterator[Edit]:
    change: dict[Node, Replacement] = {}
    for node in program.parents:
        if isinstance(node, (cst.SimpleString, cst.FormattedString)):
            text = code_of(node).lstrip("f")[1:-1]
            if re.fullmatch(r"cuda(:.*)?|nccl", text):
                change[node] = cst.SimpleString('"gloo"' if text == "nccl" else '"cpu"')
        elif isinstance(node, cst.Arg) and dotted(node.keyword) in _ONLY_WITH_A_GPU:
            change[node] = None
        elif isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
            statement = program.statement_of(node)
            if node.func.attr.value == "cuda":
                change[node] = node.func.value
            elif last_name(node.func.value) == "cuda" and program.parents[node] is small(statement):
                change[statement] = None  # set_device, synchronize, empty_cache
    yield from [Edit(change)] if change else []
