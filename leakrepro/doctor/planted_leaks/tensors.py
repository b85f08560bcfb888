"""Leaks tensors in a training loop of the framework that `kind` names, on each device it has."""

from __future__ import annotations

import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

kept: list[object] = []
on_gpus: list[object] = []


def open_devices(framework: Any) -> list[dict[str, Any]]:
    devices: list[dict[str, Any]] = []
    for index in range(framework.cuda.device_count() if framework.cuda.is_available() else 0):
        try:
            framework.empty(1, dtype=framework.uint8, device=f"cuda:{index}")
            devices.append({"index": index, "error": None})
        except RuntimeError as error:  # it may be full, or another job's alone
            devices.append({"index": index, "error": str(error).strip().partition("\n")[0]})
    return devices


def main() -> None:
    order = json.loads(sys.argv[1])
    framework = importlib.import_module(order["kind"])
    # Without allocator statistics, a framework's GPU memory is the driver's to tell.
    has_statistics = hasattr(framework.cuda, "memory_stats")
    devices = open_devices(framework) if has_statistics else None
    Path(order["facts"]).write_text(json.dumps({"devices": devices}))
    usable = [f"cuda:{device['index']}" for device in devices or () if not device["error"]]

    model = framework.nn.Linear(4, 1)
    optimizer = framework.optim.SGD(model.parameters(), lr=0.01)
    size, byte = order["size"], framework.uint8
    for _ in range(order["steps"]):
        loss = model(framework.ones(4, 4)).sum()
        optimizer.zero_grad()
        loss.backward()
        kept.append(framework.ones(size, dtype=byte))  # planted
        for device in usable:
            on_gpus.append(framework.empty(size, dtype=byte, device=device))  # planted
        loss.item()  # operators may run asynchronously
        optimizer.step()
        time.sleep(order["pause"])


if __name__ == "__main__":
    main()
