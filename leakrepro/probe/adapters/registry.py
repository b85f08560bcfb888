"""The table of supported frameworks. An adapter runs once its framework has been imported."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..heap.payload import Reader
from . import oneflow, torch
from .oneflow_heap import OneFlowReaders
from .torch_heap import TorchReaders


class Adapter(NamedTuple):
    """A framework's entry points. Each takes the framework's module as its last argument."""

    # Hooks the framework, so that a `ProcessProbe` sees its steps and its memory.
    attach: Callable[[Any, Any], None]
    # Shows an `InProcessProbe` the framework's memory, and changes nothing in the framework.
    attach_read_only: Callable[[Any, Any], None]
    heap_readers: Callable[[Any], Iterable[Reader]]


ADAPTERS = {
    "torch": Adapter(torch.attach, torch.attach_read_only, TorchReaders),
    "oneflow": Adapter(oneflow.attach, oneflow.attach_read_only, OneFlowReaders),
}
