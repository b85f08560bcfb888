"""The lines with which a reproducer prints its memory. The GPU's go to stand-ins."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from jobs import PATIENCE_SECONDS, script

from leakrepro.bundle.meter import meter

CUDA = """
import sys, types
sys.modules["torch.cuda"] = types.SimpleNamespace(
    is_initialized=lambda: True,
    device_count=lambda: 2,
    memory_allocated=lambda device: device * 70 * 2**20,
    memory_reserved=lambda device: 2**30,
)
"""
WORKER = """
import os, sys
(ready, tell), (done, _held) = os.pipe(), os.pipe()
if not os.fork():
    kept = [b"x" * 70 * 2**20, *(open(__file__) for _ in range(70))]
    os.close(_held), os.write(tell, b"."), os.read(done, 1), os._exit(0)
os.read(ready, 1)
"""


@pytest.mark.parametrize(
    ("process", "resource", "signal", "program", "gauge"),
    [
        ("main", "host", "", 'kept = b"x" * 70 * 2**20', "heap"),
        ("main", "fds", "", "kept = [open(__file__) for _ in range(70)]", "descriptors"),
        ("main", "gpu", "GPU allocated", CUDA, "GPU allocated"),
        ("main", "gpu", "GPU driver", "", "all GPUs"),
        ("worker", "host", "", WORKER, "workers"),
        ("worker", "fds", "", WORKER, "workers' descriptors"),
    ],
    ids=lambda value: value[:14].strip(),
)
def test_the_resource_that_leaks_is_printed(process, resource, signal, program, gauge):
    Path(script("#!/bin/sh\necho 30; echo 40", "bin/nvidia-smi")).chmod(0o755)
    finding = SimpleNamespace(process=process, resource=resource, signal=signal)
    Path("repro.py").write_text(meter([finding], False, False) + program)
    done = subprocess.run(
        [sys.executable, "-S", "repro.py"],
        env={"RANK": "3", "PATH": f"{Path('bin').absolute()}:{os.defpath}"},
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    readings = re.findall(rf"(?m)^rank 3  RSS .*  {gauge} ([\d.]+)", done.stdout)
    assert 70 <= max(map(float, readings)) < 100, done.stderr
