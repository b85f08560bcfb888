"""What the counters cost a job that does not leak."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

from benchmarks.harness import LEAKREPRO, Ratio, Row, in_turns, new_folder, result_of, workload

_LOOP_SECONDS = 8
_PEERS_SECONDS = 2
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
        peers = {
            name: partial(result_of, *command, script, *short)
            for name, command in {"plain": _PYTHON, **_PEERS}.items()
        }
        times, theirs = in_turns(ours, _ROUNDS), in_turns(peers, _PEERS_ROUNDS)
        ratio = Ratio(times["leakrepro"], times["plain"])
        yield Row(
            f"Loop time, {milliseconds} ms step ({1000 * median(times['plain']):.2g} measured)",
            f"{most}x",
            str(ratio),
            ratio.median <= most,
            ", ".join(
                f"{name} {Ratio(theirs[name], theirs['plain']).median:.2f}x" for name in _PEERS
            ),
        )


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
