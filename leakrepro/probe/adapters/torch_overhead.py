"""Estimates the host memory that torch spends on its own records, which is no leak.

It imports nothing, so that inspection and analysis can both use it.
"""

from __future__ import annotations

from collections.abc import Mapping

_USUAL_FLIGHT_RECORD_BYTES = 1024
# Measured: 1.2 KiB for a small tensor, and up to 4.3 KiB for one of a MiB.
_HOST_BYTES_A_GPU_TENSOR = 2048
_HOST_BYTES_A_GPU_BYTE = 0.005


def bounded_bytes(sample: Mapping[str, int]) -> int:
    """The size of the flight recorder, a ring buffer that fills in every distributed job."""
    return _USUAL_FLIGHT_RECORD_BYTES * sample.get("flight_records", 0)


def gpu_bookkeeping(gpu_bytes: float, tensors: float) -> float:
    """The most host memory that torch and the driver spend on keeping these tensors on a GPU."""
    return _HOST_BYTES_A_GPU_TENSOR * tensors + _HOST_BYTES_A_GPU_BYTE * gpu_bytes
