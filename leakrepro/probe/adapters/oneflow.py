"""Hooks OneFlow. It has no allocator statistics, so its GPU memory is sampled outside, by NVML."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..process_probe import ProcessProbe
from .hooks import watch_model_and_loader
from .oneflow_heap import OneFlowReaders


def attach(probe: ProcessProbe, oneflow: Any) -> None:
    attach_read_only(probe, oneflow)
    _count_optimizer_steps(probe, oneflow)
    watch_model_and_loader(probe, oneflow, opaque=["autograd", "nn/graph", "optim", "utils/data"])


def attach_read_only(probe: Any, oneflow: Any) -> None:
    probe.frameworks.readers.append(lambda: OneFlowReaders(oneflow))


def _count_optimizer_steps(probe: ProcessProbe, oneflow: Any) -> None:
    # There are no step hooks, but every optimizer passes its bound `step` through this function.
    module: Any = sys.modules[oneflow.optim.Optimizer.__init__.__module__]
    decorate = module._decorate_step

    def decorate_and_count(step: Any) -> Callable[..., Any]:
        decorated = decorate(step)

        @functools.wraps(decorated)
        def counted(*args: Any, **kwargs: Any) -> Any:
            result = decorated(*args, **kwargs)
            probe.optimizer_stepped(getattr(step, "__self__", step))
            return result

        return counted

    module._decorate_step = decorate_and_count
