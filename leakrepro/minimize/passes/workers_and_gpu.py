"""Passes that take away what a maintainer may not have: loader workers, and a GPU."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from leakrepro.minimize.frameworks import (
    GPU,
    ONLY_WITH_A_GPU,
    ONLY_WITH_WORKERS,
    WORKER_COUNT,
    cpu_counterpart,
)
from leakrepro.minimize.syntax.program import Edit, Program
from leakrepro.minimize.syntax.tree import Node, Replacement, code_of, dotted, last_name, small


def no_workers(program: Program) -> Iterator[Edit]:
    change: dict[Node, Replacement] = {}
    for call in program.all(cst.Call):
        keywords = {dotted(one.keyword): one for one in call.args}
        if WORKER_COUNT in keywords and code_of(keywords[WORKER_COUNT].value) != "0":
            change[keywords[WORKER_COUNT].value] = cst.Integer("0")
            change.update({keywords[name]: None for name in ONLY_WITH_WORKERS if name in keywords})
    yield from [Edit(change)] if change else []


def no_gpu(program: Program) -> Iterator[Edit]:
    change: dict[Node, Replacement] = {}
    for node in program.parents:
        if isinstance(node, (cst.SimpleString, cst.FormattedString)):
            if counterpart := cpu_counterpart(code_of(node).lstrip("f")[1:-1]):
                change[node] = cst.SimpleString(f'"{counterpart}"')
        elif isinstance(node, cst.Arg) and dotted(node.keyword) in ONLY_WITH_A_GPU:
            change[node] = None
        elif isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
            statement = program.statement_of(node)
            if node.func.attr.value == GPU:
                change[node] = node.func.value
            elif last_name(node.func.value) == GPU and program.parents[node] is small(statement):
                change[statement] = None  # set_device, synchronize, empty_cache
    yield from [Edit(change)] if change else []
