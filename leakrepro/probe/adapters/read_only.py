"""The part of each adapter that changes nothing in its framework, for the probe as a guest."""

from __future__ import annotations

from typing import Any

from .oneflow_heap import OneFlowReaders
from .torch import FlightRecorderGauge
from .torch_cuda import CudaGauge, CudaWindow
from .torch_heap import TorchReaders


def _read_torch(guest: Any, torch: Any) -> None:
    guest.add_gauge(CudaGauge(guest, torch).read)
    if torch.distributed.is_available():
        guest.add_gauge(FlightRecorderGauge(torch).read)
    guest.extensions.readers.append(lambda: TorchReaders(torch))
    guest.extensions.windows.append(lambda: CudaWindow(torch))


def _read_oneflow(guest: Any, oneflow: Any) -> None:
    guest.extensions.readers.append(lambda: OneFlowReaders(oneflow))


UNHOOKED = {"torch": _read_torch, "oneflow": _read_oneflow}
