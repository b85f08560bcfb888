"""What the counters cost a job that does not leak."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.harness import LEAKREPRO, TIMED_OUT, Ratio, Row, new_folder, result_of, workload

_LOOP_SECONDS, _ROUNDS = 8, 3
_PEERS_SECONDS, _PEERS_PATIENCE = 2, 45
_PYTHON = (sys.executable,)
_PEERS = {
    "memray": (*_PYTHON, "-m", "memray", "run", "-o", "memray.bin"),
    "tracemalloc": (*_PYTHON, "-X", "tracemalloc=1"),
    "scalene": (*_PYTHON, "-m", "scalene", "run", "-o", "scalene.json"),
}


def loop_time() -> Iterator[Row]:
    script = str(Path(workload("training_loop")).absolute())
    for milliseconds, most in ((10, 1.02), (0.5, 1.05)):
        batch = str(result_of(*_PYTHON, script, "calibrate", str(milliseconds)))
        long, short = (
            (script, batch, str(round(1000 * seconds / milliseconds)))
            for seconds in (_LOOP_SECONDS, _PEERS_SECONDS)
        )
        ours, plain = zip(*(_race((LEAKREPRO, "run"), long) for _ in range(_ROUNDS)))
        ratio = Ratio(ours, plain, digits=3)
        yield Row(
            f"Loop time, {milliseconds} ms step ({1000 * median(plain):.2g} measured)",
            f"{most}x",
            str(ratio),
            ratio.median <= most,
            ", ".join(f"{name} {_peer(command, short)}" for name, command in _PEERS.items()),
        )


def _peer(tool: Sequence[str], job: Sequence[str]) -> str:
    slowed, plain = _race(tool, job, codes=[0, *TIMED_OUT], patience=_PEERS_PATIENCE)
    return f"{slowed / plain:.2f}x" if slowed else f"unfinished after {_PEERS_PATIENCE} s"


def _race(tool: Sequence[str], job: Sequence[str], **options: object) -> list[float]:
    """The job's seconds a step under the tool, and at the same time without it."""
    track = Path(new_folder())

    def lane(name: str, command: Sequence[str]) -> float:
        (track / name).mkdir()
        return result_of(*command, *job, folder=track / name, **options)

    with ThreadPoolExecutor(2) as lanes:
        return list(lanes.map(lane, ("tool", "plain"), (tool, _PYTHON)))


def own_growth() -> Iterator[Row]:
    script = workload("million_steps")
    plain, probed = result_of(*_PYTHON, script), result_of(LEAKREPRO, "run", script)
    rates = {name: probed[name] - plain[name] for name in probed}
    yield Row(
        "The probe's growth over 1,000,000 steps",
        "under 1 B a step",
        ", ".join(f"{name} {rate:.3f} B" for name, rate in rates.items()),
        max(rates.values()) < 1,
    )
