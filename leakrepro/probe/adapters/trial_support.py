"""Gives a minimizer's trial each framework's counters, readers, file calls and stand-in values."""

from __future__ import annotations

import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..heap.payload import Reader
from .registry import ADAPTERS
from .torch_cuda import device_counters, pinned_counter


class FileCall(NamedTuple):
    """A function that hands a path to native code, where Python cannot see it being opened."""

    name: str
    # Where among its arguments the path is.
    position: int
    keyword: str
    # As for `open`.
    mode: str


# By module. One that a version lacks is passed over.
NATIVE_FILE_CALLS = {
    "torch": [
        FileCall("serialization._open_zipfile_writer", 0, "name_or_buffer", "w"),
        FileCall("UntypedStorage.from_file", 0, "filename", "r"),
        FileCall("jit.RecursiveScriptModule.save", 1, "f", "w"),
        FileCall("jit.ScriptModule.save", 1, "f", "w"),
        FileCall("export.save", 1, "f", "w"),
        FileCall("profiler.profile.export_chrome_trace", 1, "path", "w"),
        FileCall("jit.load", 0, "f", "r"),
    ],
    "torch.distributed.rendezvous": [FileCall("FileStore", 0, "file_name", "a+")],
    "safetensors": [
        FileCall("serialize_file", 1, "filename", "w"),
        FileCall("safe_open", 0, "filename", "r"),
    ],
}


def heap_readers() -> list[Callable[[], Iterable[Reader]]]:
    loaded = [name for name in ADAPTERS if name in sys.modules]
    return [functools.partial(ADAPTERS[name].heap_readers, sys.modules[name]) for name in loaded]


def gpu_counters() -> dict[str, int]:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return {}
    totals = Counter(pinned_counter(torch.cuda))
    for index in range(torch.cuda.device_count()):
        totals.update(device_counters(torch.cuda, index))
    return totals


def stand_in_for(value: Any) -> str | None:
    """Code that makes a tensor or an array like this one, without its data."""
    for name in ADAPTERS:
        framework = sys.modules.get(name)
        if framework and type(value) is getattr(framework, "Tensor", None):
            return _tensor_like(name, value)
    numpy = sys.modules.get("numpy")
    if numpy and type(value) is getattr(numpy, "ndarray", None) and value.dtype.kind in "biuf":
        return f'numpy.ones({value.shape}, dtype="{value.dtype.name}")'
    return None


def _tensor_like(framework: str, tensor: Any) -> str:
    dtype = str(tensor.dtype).rpartition(".")[2]
    arguments = [str(length) for length in tensor.shape] or ["()"]
    arguments += [f"dtype={framework}.{dtype}"] * (dtype != "float32")
    arguments += ['device="cuda"'] * tensor.is_cuda
    arguments += ["requires_grad=True"] * tensor.requires_grad
    # Zero is a valid label and index everywhere.
    maker = "randn" if "float" in dtype else "zeros"
    return f"{framework}.{maker}({', '.join(arguments)})"
