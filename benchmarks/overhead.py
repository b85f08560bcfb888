"""What the counters cost a job that does not leak."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

from benchmarks.harness import (
    LEAKREPRO,
    TIMED_OUT,
    Ratio,
    Row,
    in_turns,
    new_folder,
    result_of,
    workload,
)

_LOOP_SECONDS = 8
_PEERS_SECONDS, _PEERS_PATIENCE = 2, 40
_ROUNDS, _PEERS_ROUNDS = 5, 2
_PYTHON = (sys.executable,)
_PEERS = {
    "memray": (*_PYTHON, "-m", "memray", "run", "--force", "-o", "memray.bin"),
    "tracemalloc": (*_PYTHON, "-X", "tracemalloc=1"),
    "scalene": (*_PYTHON, "-m", "scalene", "run", "-o", "scalene.json"),
}


def loop_time() -> Iterator[Row]:
    script = workload("training_loop")
    for milliseconds, most in ((10, 1.02), (0.5, 1.05)):
        batch = str(result_of(*_PYTHON, script, "calibrate", str(milliseconds)))
        long, short = (
            (batch, str(round(1000 * seconds / milliseconds)))
            for seconds in (_LOOP_SECONDS, _PEERS_SECONDS)
        )
        ours = {
            "plain": partial(result_of, *_PYTHON, script, *long),
            "leakrepro": partial(_under_leakrepro, script, *long),
        }
        times = in_turns(ours, _ROUNDS)
        ratio = Ratio(times["leakrepro"], times["plain"])
        yield Row(
            f"Loop time, {milliseconds} ms step ({1000 * median(times['plain']):.2g} measured)",
            f"{most}x",
            str(ratio),
            ratio.median <= most,
            ", ".join(
                f"{name} {_peer(command, script, *short)}" for name, command in _PEERS.items()
            ),
        )


def _peer(command: tuple[str, ...], *job: str) -> str:
    plain, slowed = [], []
    for _ in range(_PEERS_ROUNDS):
        plain.append(result_of(*_PYTHON, *job))
        slowed.append(result_of(*command, *job, codes=[0, *TIMED_OUT], patience=_PEERS_PATIENCE))
        if slowed[-1] is None:
            return f"had not finished a loop of {_PEERS_SECONDS} s after {_PEERS_PATIENCE} s"
    return f"{Ratio(slowed, plain).median:.2f}x"


def own_growth() -> Iterator[Row]:
    script = workload("million_steps")
    plain, probed = result_of(*_PYTHON, script), _under_leakrepro(script)
    rates = {name: probed[name] - plain[name] for name in probed}
    yield Row(
        "The probe's growth over 1,000,000 steps",
        "under 1 B a step",
        ", ".join(f"{name} {rate:.3f} B" for name, rate in rates.items()),
        max(rates.values()) < 1,
    )


def _under_leakrepro(script: str, *args: str) -> Any:
    return result_of(LEAKREPRO, "run", script, "--out", new_folder(), "--", *args)
