"""Hooks PyTorch: its optimizers, its process group, `spawn` and the flight recorder."""

from __future__ import annotations

import functools
import os
import re
import sys
from time import monotonic
from typing import Any

from ..hooking.fault_isolation import guarded
from ..process_probe import ProcessProbe
from ..rendezvous import Rendezvous
from ..user_code import GENERATED_FILES, running_user_lines
from .hooks import call_after, call_before, watch_model_and_loader
from .torch_cuda import CudaGauge, CudaWindow
from .torch_heap import TorchReaders

FLIGHT_RECORDER_VARIABLES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_DEFAULT_FLIGHT_RECORDER_ENTRIES = 2000
_RENDEZVOUS_VARIABLES = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}
# torch.compile's cache may be anywhere. A file is named by its hash, in a folder of two letters.
GENERATED_FILES.append(re.compile(r"/([a-z2-7]{2})/c\1[a-z2-7]{49}\.py$"))


def attach(probe: ProcessProbe, torch: Any) -> None:
    _read_memory(probe, torch)
    opaque = ["_dynamo", "_inductor", "autograd", "fx", "jit", "optim", "utils/data"]
    watch_model_and_loader(probe, torch, opaque)
    _count_optimizer_steps(probe, torch)
    _follow_spawned_trainers(probe)
    _follow_profiler(probe, torch)
    if torch.distributed.is_available():
        _follow_process_group(probe, torch)
        if probe.rendezvous:
            _supply_rendezvous(probe.rendezvous)


def attach_read_only(probe: Any, torch: Any) -> None:
    _read_memory(probe, torch)
    if torch.distributed.is_available():
        probe.add_gauge(FlightRecorderGauge(torch).read)


def _read_memory(probe: ProcessProbe, torch: Any) -> None:
    probe.add_gauge(CudaGauge(probe, torch).read)
    probe.frameworks.readers.append(lambda: TorchReaders(torch))
    probe.frameworks.windows.append(lambda: CudaWindow(torch))


def _supply_rendezvous(rendezvous: Rendezvous) -> None:
    """Sets the launcher's variables when a group of one meets by `env://` and lacks some."""
    handlers = vars(sys.modules["torch.distributed.rendezvous"])["_rendezvous_handlers"]
    meet = handlers["env"]

    @functools.wraps(meet)
    def supply_and_meet(url: str, *args: Any, **kwargs: Any) -> Any:
        known = {name.upper(): value for name, value in re.findall(r"(\w+)=([^&]+)", url)}
        known = {**os.environ, **known}
        if known.get("WORLD_SIZE", "1") == "1" and not known.keys() >= _RENDEZVOUS_VARIABLES:
            rendezvous.supply()
        return meet(url, *args, **kwargs)

    handlers["env"] = supply_and_meet


def _follow_process_group(probe: ProcessProbe, torch: Any) -> None:
    distributed = torch.distributed
    collectives = FlightRecorderGauge(torch, probe.settings.gives_stacks)

    @guarded("reading the process group")
    def changed() -> None:
        if distributed.is_initialized():
            probe.joined_group(distributed.get_rank(), distributed.get_world_size())

    probe.add_gauge(lambda: collectives.read() if probe.steps else None)
    # Every way to make the default group ends here, whatever name it was imported under.
    call_after(distributed.distributed_c10d, "_update_default_pg", changed)
    call_before(distributed, "destroy_process_group", lambda: probe.end_recorder.teardown_began())


def _follow_spawned_trainers(probe: ProcessProbe) -> None:
    """Records how each process of torch.multiprocessing.spawn ends, which no excepthook sees."""
    module: Any = sys.modules["torch.multiprocessing.spawn"]
    wrap = module._wrap

    @functools.wraps(wrap)
    def wrap_and_follow(function: Any, index: int, *rest: Any) -> Any:
        def train(*args: Any) -> None:
            probe.was_spawned(index)
            try:
                function(*args)
            except Exception as error:
                probe.end_recorder.record_exception(error)
                raise
            probe.end_recorder.record_end()  # a forked process leaves without atexit

        return wrap(train, index, *rest)

    module._wrap = wrap_and_follow


def _follow_profiler(probe: ProcessProbe, torch: Any) -> None:
    """Records when torch's profiler is on, since it keeps every event in C++ until it stops."""
    session: dict[str, object] = {}

    @guarded("following the profiler")
    def started() -> None:
        session.update(start=monotonic(), users=running_user_lines())
        probe.note("profiler", **session)

    @guarded("following the profiler")
    def stopped() -> None:
        if session:
            probe.note("profiler", **session, end=monotonic())

    if hasattr(torch.autograd.profiler, "_enable_profiler"):
        call_after(torch.autograd.profiler, "_enable_profiler", started)
        call_before(torch.autograd.profiler, "_disable_profiler", stopped)


def _count_optimizer_steps(probe: ProcessProbe, torch: Any) -> None:
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    def after_step(optimizer: object, _args: object, _kwargs: object) -> None:
        if not is_compiling():  # else the compiler would trace the probe into the user's graph
            probe.optimizer_stepped(optimizer)

    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(after_step)


class FlightRecorderGauge:
    """Counts collectives, which fill torch's flight recorder and show who is behind in a hang."""

    def __init__(self, torch: Any, counts_all: bool = False) -> None:
        self._distributed = torch.distributed
        self._counts_all = counts_all

    @guarded("counting collectives")
    def read(self) -> dict[str, int]:
        given = [os.environ[name] for name in FLIGHT_RECORDER_VARIABLES if name in os.environ]
        size = int(given[0]) if given else _DEFAULT_FLIGHT_RECORDER_ENTRIES
        if not (size or self._counts_all) or not self._distributed.is_initialized():
            return {}
        collectives = 0
        for group in list(self._distributed.distributed_c10d._world.pg_map):
            try:
                collectives += group._get_sequence_number_for_group()
            except RuntimeError:  # a backend that does not number its collectives
                continue
        return {"flight_records": min(collectives, size), "collectives": collectives}
