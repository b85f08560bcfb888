"""`leakrepro.run`, the Python form of the command."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from leakrepro.analysis.results import Report
from leakrepro.case_library.targets import resolve_target
from leakrepro.experiment.job import Job
from leakrepro.launch.nodes import Nodes
from leakrepro.launch.options import Options


def run(
    target: str | os.PathLike[str] | None = None,
    args: Sequence[str] = (),
    *,
    module: str | None = None,
    nproc: int = 1,
    python: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    framework: str | None = None,
    steps: int | None = None,
    duration: float | None = None,
    step_at: str | None = None,
    threshold: float = 1024,
    inspect: bool = True,
    fixed: bool = False,
    device: str | None = None,
    hang_timeout: float | None = None,
    memory_limit: float | None = None,
    nnodes: int | str = 1,
    node_rank: int | None = None,
    rdzv_endpoint: str | None = None,
    rdzv_backend: str | None = None,
    rdzv_id: str | None = None,
    rdzv_conf: str | None = None,
    master_addr: str | None = None,
    master_port: int | None = None,
    local_addr: str | None = None,
    max_restarts: int | None = None,
    monitor_interval: float | None = None,
) -> Report:
    """Run a case, a script or a module, and say whether it leaks.

    The keywords are the flags of `leakrepro run`. Times are in seconds and sizes in bytes; a
    `memory_limit` of `math.inf` is "off". Bad input raises `UsageError`. A crash of the target is
    the report's `failure`.
    """
    name = None if target is None else os.fspath(target)
    interpreter = None if python is None else os.fspath(python)
    options = replace(
        Options(nproc, interpreter, framework, steps, duration, step_at, threshold, inspect),
        hang_timeout=hang_timeout,
        memory_limit=None if memory_limit == math.inf else memory_limit,
        guards_machine=memory_limit != math.inf,
        nodes=Nodes(
            nnodes=str(nnodes),
            node_rank=node_rank,
            rdzv_endpoint=rdzv_endpoint,
            rdzv_backend=rdzv_backend,
            rdzv_id=rdzv_id,
            rdzv_conf=rdzv_conf,
            master_addr=master_addr,
            master_port=master_port,
            local_addr=local_addr,
            max_restarts=max_restarts,
            monitor_interval=monitor_interval,
        ),
    )
    folder = None if out is None else Path(out)
    return Job(resolve_target(name, module, args, fixed, device), options).run(folder)
