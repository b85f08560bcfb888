"""The wall time of whole commands."""

from __future__ import annotations

import contextlib
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

import psutil

from benchmarks.harness import HOME, LEAKREPRO, Ratio, Row, in_turns, new_folder, timed
from benchmarks.large_folder import generate
from leakrepro.record.minimization import read_minimization
from leakrepro.units import size

_TORCHRUN = (
    *(sys.executable, "-m", "torch.distributed.run"),
    *("--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"),
)
_MEMRAY = (sys.executable, "-m", "memray")
_DETECTOR = ("train.py", "--nproc", "2")
_RANKS, _FEWER_RANKS, _STEPS = 1024, 128, 100_000
_LEAKING = [3, 77]


def whole_run() -> Iterator[Row]:
    _copy_detector()
    rivals = {"plain": _plain_run, "leakrepro": _our_run, "memray": _memray_run}
    times = in_turns(rivals, rounds=5)
    ratio = Ratio(times["leakrepro"], times["plain"])
    yield Row(
        f"Whole `run` of the detector, to plain torchrun ({median(times['plain']):.1f} s)",
        "1.3x",
        str(ratio),
        ratio.median <= 1.3,
        f"memray and its reports {Ratio(times['memray'], times['plain'])}",
    )


def minimize_time() -> Iterator[Row]:
    _copy_detector()
    plain = [_plain_run(), _plain_run()]
    folder = new_folder()
    seconds = timed(LEAKREPRO, "minimize", *_DETECTOR, "--out", folder)
    runs = seconds / median([*plain, _plain_run(), _plain_run()])
    lines = read_minimization(Path(folder)).lines
    yield Row(
        "`minimize` on the detector",
        "8 plain runs, 15 lines",
        f"{runs:.1f} runs ({seconds:.0f} s), {lines} lines",
        runs <= 8 and lines <= 15,
    )


def help_time() -> Iterator[Row]:
    rivals = {
        "click": partial(timed, sys.executable, "-c", "import click"),
        "leakrepro": partial(timed, LEAKREPRO, "--help"),
    }
    times = in_turns(rivals, rounds=21)
    ratio = Ratio(times["leakrepro"], times["click"])
    what = f"`leakrepro --help`, to importing click ({1000 * median(times['click']):.0f} ms)"
    yield Row(what, "4x", str(ratio), ratio.median <= 4)


def large_report() -> Iterator[Row]:
    (fewer, _), (seconds, peak) = (_report_cost(ranks) for ranks in (_FEWER_RANKS, _RANKS))
    slower, larger = seconds / fewer, _RANKS // _FEWER_RANKS
    yield Row(
        f"`report` on {_RANKS:,} ranks of {_STEPS:,} steps",
        "30 s, 1 GiB, linear",
        f"{seconds:.1f} s, {size(peak)}; {slower:.1f}x the time for {larger}x the ranks",
        seconds <= 30 and peak <= 1024**3 and slower <= 1.25 * larger,
    )


def _report_cost(ranks: int) -> tuple[float, int]:
    """Seconds, and the most that its processes held together."""
    folder, output = Path(f"ranks-{ranks}"), Path("report.json")
    generate(folder, ranks, _STEPS, _LEAKING)
    command = [LEAKREPRO, "report", str(folder), "--format", "json", "-o", str(output)]
    started, peak = perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as report:
        while report.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [report, *report.children(recursive=True)]
                peak = max(peak, sum(one.memory_info().rss for one in family))
            sleep(0.05)
    seconds = perf_counter() - started
    blamed = sorted(finding["rank"] for finding in json.loads(output.read_text())["findings"])
    if blamed != _LEAKING:
        raise SystemExit(f"the report on {ranks} ranks blames {blamed}, not {_LEAKING}")
    output.unlink()
    return seconds, peak


def _copy_detector() -> None:
    shutil.copytree(HOME.parent / "tests/projects/detector", ".", dirs_exist_ok=True)


def _plain_run() -> float:
    # gloo aborts in the teardown of a few launches in a hundred.
    return timed(*_TORCHRUN, "train.py", codes=[0, 1])


def _our_run() -> float:
    folder = new_folder()
    seconds = timed(LEAKREPRO, "run", *_DETECTOR, "--out", folder, codes=[1])
    suspects = json.loads(Path(folder, "report.json").read_text())["findings"][0]["suspects"]
    if not (suspects and suspects[0]["path"] and suspects[0]["sites"]):
        raise SystemExit("the detector's run gave no holder and line")
    return seconds


def _memray_run() -> float:
    seconds = timed(*_TORCHRUN, "--no-python", *_MEMRAY, "run", "train.py", codes=[0, 1])
    for capture in list(Path().glob("memray-*.bin")):
        seconds += timed(*_MEMRAY, "flamegraph", "--leaks", "--force", str(capture))
        capture.unlink()
    return seconds
