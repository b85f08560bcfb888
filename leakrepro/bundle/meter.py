"""Writes the lines with which a reproducer prints its own memory, by the standard library alone."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from leakrepro.analysis.results import Finding
from leakrepro.probe.resources import GPU_DRIVER, RESOURCES

_IMPORTS = ("atexit", "os", "pathlib", "sys", "threading", "time")
_FRAME = """\
# ---- Prints this rank's memory as it runs. No part of the leak. ----
def _print_memory():
    import {imports}

{types}    def measure():
        me = pathlib.Path("/proc/self")
        resident = int((me / "status").read_text().split("VmRSS:")[1].split()[0])
        now = {{"RSS %.1f MiB": resident / 1024}}
{gauges}
        return now

    def show():
        now = measure()
        first.update({{**now, **first}})
        text = "  ".join(f"{{k % v}} ({{v - first[k]:+.1f}})" for k, v in now.items())
        os.write(1, f"rank {{rank}}  {{text}}\\n".encode())

    def follow(modules=0, pause=0.1):
        while True:
            if len(sys.modules) > modules + 10:  # imports are no leak, so count from their end
                first.update(measure())
                modules, pause = len(sys.modules), 0.1
            else:
                show()
                pause *= 1.2 if pause < 30 else 1
            time.sleep(pause)

    first, rank = {{}}, os.environ.get("RANK", "0")
    threading.Thread(target=follow, daemon=True).start()
    atexit.register(show)


if __name__ == "__main__":
    _print_memory()
{stand_in}# ---- The reproducer ----
"""
_HEAP = """\
if mallinfo := getattr(ctypes.PyDLL(None), "mallinfo2", None):
    mallinfo.restype = Counts
    counts = mallinfo().counts
    now["heap %.1f MiB"] = (counts[4] + counts[7]) / 2**20  # hblkhd + uordblks
"""
_HEAP_TYPE = """\
    class Counts(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

"""
_ALLOCATOR = """\
cuda = sys.modules.get("torch.cuda")
if hasattr(cuda, "memory_reserved") and cuda.is_initialized():
    devices = range(cuda.device_count())
    now["GPU allocated %.1f MiB"] = sum(map(cuda.memory_allocated, devices)) / 2**20
    now["GPU reserved %.1f MiB"] = sum(map(cuda.memory_reserved, devices)) / 2**20
"""
_DRIVER = """\
used = subprocess.getoutput("nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits")
now["all GPUs %d MiB"] = sum(int(line) for line in used.splitlines() if line.isdigit())
"""
_WORKERS = """\
for child in me.parent.glob("[0-9]*"):
    with contextlib.suppress(OSError, IndexError, ValueError):
        if f"PPid:\\t{{os.getpid()}}\\n" in (child / "status").read_text():
            now["{name}"] = now.get("{name}", 0) + {amount}
"""
_PSS = 'int((child / "smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024'
_STAND_IN = """\
try:
    import leakrepro
except ImportError:  # the program only marks its steps with it
    import sys, types

    sys.modules["leakrepro"] = types.SimpleNamespace(step=lambda: None)
"""


def meter(findings: Iterable[Finding], spawns_ranks: bool, marks_steps: bool) -> str:
    """The code that prints resident memory, and whatever else these findings need."""
    gauges = dict(_gauge(finding) for finding in findings)
    if spawns_ranks or not gauges:
        gauges[_WORKERS.format(name="workers %.1f MiB", amount=_PSS)] = "contextlib"
    return _FRAME.format(
        imports=", ".join(sorted({*_IMPORTS, *filter(None, gauges.values())})),
        types=_HEAP_TYPE if _HEAP in gauges else "",
        gauges=textwrap.indent("".join(gauges), " " * 8).rstrip(),
        stand_in=_STAND_IN if marks_steps else "",
    )


def _gauge(finding: Finding) -> tuple[str, str]:
    """The lines that measure a finding's resource, and the module that they import."""
    in_workers = finding.process == "worker"
    if finding.resource == "gpu":
        by_driver = in_workers or finding.signal == GPU_DRIVER.name
        return (_DRIVER, "subprocess") if by_driver else (_ALLOCATOR, "")
    row = RESOURCES[finding.resource]
    if folder := row.proc_folder:
        name = f"{row.label} %d"
        if not in_workers:
            return f'now["{name}"] = len(os.listdir(me / "{folder}"))\n', ""
        amount = f'len(os.listdir(child / "{folder}"))'
        return _WORKERS.format(name=f"workers' {name}", amount=amount), "contextlib"
    if in_workers:
        return _WORKERS.format(name="workers %.1f MiB", amount=_PSS), "contextlib"
    return _HEAP, "ctypes"
