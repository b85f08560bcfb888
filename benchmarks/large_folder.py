"""Writes the run folder that a large GPU job would leave, without running one.

The probe's own journal decides which samples are left after thinning. It does so once for each kind
of file, as ranks move in lockstep. Each process then fills that layout with numbers of its own.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakrepro.probe.recording.journal import AXES, FORMAT, TIMER, Journal
from leakrepro.probe.recording.recorder import LONGEST_GAP_SECONDS, stride_at
from leakrepro.probe.settings import PROBE_FOLDER, SCRATCH_FOLDER, SNAPSHOT_FOLDER
from leakrepro.record.folder import NODE_FOLDER, SAMPLER_FOLDER, claim

KIB, MIB, GIB = 1024, 1024**2, 1024**3
RANKS_A_NODE = 8
STEP_SECONDS = 0.3
# In bytes a step. Each leaking rank draws its own from this range.
LEAK_RATES = (4 * KIB, 64 * KIB)

_START_UP_SECONDS = 20.0
_SAMPLE_COST_SECONDS = 0.0005
_SAMPLER_GAP_SECONDS = (1.013, 1.021)
_SNAPSHOT_STEPS = (40, 48, 56, 560, 5600, 56_000)
# The loop is sampled too, until the optimizer has proved the better clock.
_LOOP_CLOCK, _OPTIMIZER_CLOCK, _STEPS_OF_RIVALRY = 1, 2, 30
_STATUS = ("mapped", "peak_rss", "anon", "file", "shm", "data", "swap", "threads", "fds")
_INSIDE = (*_STATUS, "modules", "major_faults", "fd_limit", "heap", "arena", "python")
_OUTSIDE = (*_STATUS, "pss", "uss", "private_dirty", "shared_dirty")
_ALLOCATOR = ("allocated", "reserved", "peak")

Array = NDArray[np.float64]
Counters = dict[str, Array]
Event = dict[str, Any]
# A clock, a step, the seconds since the launch, and which group of columns was read.
Moment = tuple[int, int, float, int]


def generate(folder: Path, ranks: int, steps: int, leaking: Collection[int]) -> None:
    """The `leaking` ranks keep a tensor in a list at each step. No rank has loader workers."""
    claim(folder, "large")
    (folder / SCRATCH_FOLDER).rmdir()
    job = _Job(
        folder,
        ranks,
        steps,
        inside=_Layout.of(_probe_moments(steps), [len(_INSIDE) + len(_ALLOCATOR)]),
        outside=_Layout.of(_sampler_moments(steps), [len(_OUTSIDE), 1]),
        machine=_Layout.of(_sampler_moments(steps), [9, 3 * min(ranks, RANKS_A_NODE)]),
    )
    for first in range(0, ranks, RANKS_A_NODE):
        _Node(job, range(first, min(first + RANKS_A_NODE, ranks)), leaking).write()


def _time_of(step: int) -> float:
    return _START_UP_SECONDS + step * STEP_SECONDS


def _probe_moments(steps: int) -> Iterator[Moment]:
    """A step is sampled when its stride or its time is due, and the timer fills long gaps."""
    yield from ((TIMER, 0, time, 0) for time in np.arange(0.3, _START_UP_SECONDS, 0.07).tolist())
    due_step, due_time, last = 0, 0.0, _START_UP_SECONDS
    for step in range(1, steps + 1):
        now = _time_of(step)
        if step < due_step and now < due_time:
            continue
        if now - last > LONGEST_GAP_SECONDS:
            yield TIMER, step - 1, (last + LONGEST_GAP_SECONDS + now) / 2, 0
        if step <= _STEPS_OF_RIVALRY:
            yield _LOOP_CLOCK, step, now - STEP_SECONDS / 2, 0
        yield _OPTIMIZER_CLOCK, step, now, 0
        gap = max(200 * _SAMPLE_COST_SECONDS, (now - _START_UP_SECONDS) / 500)
        due_step, due_time, last = step + stride_at(step), now + min(gap, LONGEST_GAP_SECONDS), now


def _sampler_moments(steps: int) -> Iterator[Moment]:
    """/proc and NVML are each read at their own pace, and each reading is a row."""
    due = [0.3, 0.31]
    while (now := min(due)) < _time_of(steps):
        group = due.index(now)
        yield TIMER, 0, now, group
        due[group] += min(max(now / 200, 0.1), _SAMPLER_GAP_SECONDS[group])


@dataclass(frozen=True)
class _Layout:
    """The sample lines of a thinned journal, with a blank for each number."""

    text: str
    # Of the samples that the lines speak of.
    times: Array
    # For each blank: its column (the time is the last), and the samples whose extreme it is.
    columns: NDArray[np.intp]
    samples: NDArray[np.intp]
    is_minimum: NDArray[np.bool_]

    @classmethod
    def of(cls, moments: Iterable[Moment], widths: Sequence[int]) -> _Layout:
        """`widths` are those of the groups of columns that are read together."""
        listed = list(moments)
        lines: list[str] = []
        blanks: list[tuple[int, ...]] = []
        for record in _thinned(listed):
            parts = {"row": record} if isinstance(record, list) else record
            rows = [parts[name] for name in ("row", "min", "max") if name in parts]
            rows = [row + [None] * (len(AXES) + len(widths) - len(row)) for row in rows]
            texts = []
            for which, row in enumerate(rows):
                cells = [str(row[0]), str(row[1]), "%.5f"]
                numbers = [number for number in row[len(AXES) :] if number is not None]
                blanks.append((-1, *[(min if which == 1 else max)(numbers)] * 3, False))
                for group, width in enumerate(widths):
                    at, first = len(AXES) + group, sum(widths[:group])
                    cells += ["null" if row[at] is None else "%d"] * width
                    if row[at] is not None:
                        among = [one[at] if which and one[at] else row[at] for one in rows * 3][:3]
                        blanks += [(first + n, *among, which == 1) for n in range(width)]
                texts.append(f"[{','.join(cells)}]")
            span = '{{"kind":"span","row":{},"min":{},"max":{}}}'
            lines.append(span.format(*texts) if len(texts) > 1 else texts[0])
        table = np.array(blanks)
        used, samples = np.unique(table[:, 1:4].T, return_inverse=True)
        times = np.array([listed[number][2] for number in used])
        text = "".join(line + "\n" for line in lines)
        return cls(text, times, table[:, 0], samples.reshape(3, -1), table[:, 4] > 0)

    def filled(self, times: Array, counters: Counters) -> str:
        among = np.array([*counters.values(), times])[self.columns, self.samples]
        values = np.where(self.is_minimum, among.min(axis=0), among.max(axis=0))
        numbers = values.astype(np.int64).astype(object)
        numbers[self.columns < 0] = values[self.columns < 0]
        return self.text % tuple(numbers.tolist())


def _thinned(moments: Sequence[Moment]) -> list[Any]:
    """Each sample's value is its own number, so a span's extremes name its first and last."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "journal.jsonl")
        journal = Journal(str(path))
        for number, (clock, step, time, group) in enumerate(moments):
            journal.sample(clock, step, time, {str(group): number})
        journal.close()
        records = map(json.loads, path.read_text().splitlines())
        return [one for one in records if isinstance(one, list) or one["kind"] == "span"]


@dataclass(frozen=True)
class _Job:
    folder: Path
    ranks: int
    steps: int
    inside: _Layout
    outside: _Layout
    machine: _Layout


class _Memory:
    """One rank's counters: start-up, a warm-up, noise, and now and then a stride of pages."""

    def __init__(self, number: int, steps: int, leaks: bool) -> None:
        random = self._random = np.random.default_rng(number)
        self.rate = int(random.uniform(*LEAK_RATES)) if leaks else 0
        self._heap = random.uniform(900, 1100) * MIB
        self._warm_up = random.uniform(20, 60) * MIB, random.uniform(3, 12)
        self._noise = random.uniform(2, 40) * KIB
        self._drift = random.uniform(0, 2)
        self._strides = np.sort(steps * random.random(random.integers(2, 8)) ** 3)
        self._spike_chance = random.uniform(0, 0.004)

    def at(self, times: Array) -> Counters:
        random, count = self._random, len(times)
        steps = np.maximum(times - _START_UP_SECONDS, 0) / STEP_SECONDS
        started = np.clip(times / _START_UP_SECONDS, 0.02, 1)
        warm = 1 - np.exp(-steps / self._warm_up[1])
        strides = np.searchsorted(self._strides, steps)
        lasting = self._heap * started + self._warm_up[0] * warm + (self.rate + self._drift) * steps
        spikes = (random.random(count) < self._spike_chance) * random.uniform(1, 8, count) * MIB
        arena = _pages(1.05 * lasting + 64 * MIB * started + strides * MIB, 132 * KIB)
        python = 180 * MIB * started + random.normal(0, self._noise / 8, count)
        anon = _pages(arena + python + spikes + random.exponential(self._noise, count))
        file = _pages(700 * MIB * started + 90 * MIB * warm + strides * 192 * KIB)
        shm = _pages(40 * MIB * warm)
        # Batches differ in length, and the allocator's cache follows the longest so far.
        allocated = _pages(21 * GIB * started + random.uniform(0, 6 * MIB, count), 512)
        reserved = _pages(24 * GIB * started + 36 * GIB * (steps > 0) + strides * 2 * MIB, 2 * MIB)
        constant = np.ones(count)
        return {
            "mapped": _pages(40 * GIB * started + arena),
            "peak_rss": np.maximum.accumulate(anon + file + shm),
            "anon": anon,
            "file": file,
            "shm": shm,
            "data": _pages(arena + 900 * MIB * started),
            "swap": 0 * constant,
            "threads": np.ceil(27 * started),
            "fds": np.ceil(140 * started) + (random.random(count) < 0.01),
            "modules": np.ceil(2400 * started),
            "major_faults": np.ceil(300 * started) + strides,
            "fd_limit": 65_536 * constant,
            "heap": _pages(lasting + spikes + random.normal(0, self._noise, count), 16),
            "arena": arena,
            "python": _pages(python, 16),
            "allocated": allocated,
            "reserved": reserved,
            "peak": np.maximum.accumulate(allocated + 33 * GIB * (steps > 0)),
            "pss": _pages(anon + file / RANKS_A_NODE + shm / 2, KIB),
            "uss": anon + 8 * MIB,
            "private_dirty": anon,
            "shared_dirty": shm,
            "driver": reserved + 1400 * MIB,
        }


def _pages(size: Array, unit: int = 4 * KIB) -> Array:
    return np.ceil(size / unit) * unit


class _Node:
    def __init__(self, job: _Job, ranks: range, leaking: Collection[int]) -> None:
        self._job = job
        self._random = np.random.default_rng([1, ranks.start])
        self._name = self._random.bytes(4).hex()
        # Each machine's monotonic clock starts at its own boot.
        self._launch = float(self._random.uniform(1e3, 1e6))
        self._end = self._launch + _time_of(job.steps) + 1
        self._launcher = int(self._random.integers(1000, 4_000_000))
        self._gpus = [f"GPU-{self._random.bytes(16).hex()}" for _ in range(RANKS_A_NODE)]
        self._memories = {n: _Memory(n, job.steps, n in leaking) for n in ranks}

    def write(self) -> None:
        job, first = self._job, min(self._memories)
        options = {
            "cwd": "/project",
            "threshold": 1024.0,
            "steps": None,
            "step_at": None,
            "inspect": True,
            "mode": "run",
            "target": "train.py",
            "framework": "torch",
            "uses_launcher": True,
            "nproc": min(job.ranks, RANKS_A_NODE),
            "may_resize": False,
            "nnodes": -(-job.ranks // RANKS_A_NODE),
            "node_rank": first // RANKS_A_NODE,
            "variables": {"TORCH_FR_BUFFER_SIZE": "0"},
        }
        self._write(NODE_FOLDER, "node", options, last=[_event("exit", code=0, time=self._end + 2)])
        pids = [self._write_rank(number) for number in self._memories]
        exits = [_event("exit", pid=pid, code=0, time=self._end + 1, asked=False) for pid in pids]
        launcher = {"role": "launcher", "rank": None, "pid": self._launcher}
        self._write(PROBE_FOLDER, f"launcher-{self._launcher}", launcher, last=exits)
        self._write_machine()

    def _write_rank(self, number: int) -> int:
        job, memory, slot = self._job, self._memories[number], number % RANKS_A_NODE
        pid, gpu = self._launcher + 1 + slot, self._gpus[slot]
        place = {"rank": number, "world": job.ranks, "local_rank": slot, "restart": 0}
        place["local_world"] = min(job.ranks, RANKS_A_NODE)
        who = {"role": "rank", "rank": number, "pid": pid, "owner": None, "place": place}
        stem, snapshots = f"rank-{number}-{pid}", _SNAPSHOT_STEPS if memory.rate else ()
        taken = {step: self._launch + _time_of(step) for step in snapshots if step <= job.steps}

        counters = memory.at(job.inside.times)
        columns = {name: counters[name] for name in _INSIDE}
        columns |= {f"cuda{slot}.{name}": counters[name] for name in _ALLOCATOR}
        events = [
            _event("framework", name="torch", version="2.13.0"),
            _event("joined", rank=number, world=job.ranks),
            _event("device", index=slot, uuid=gpu, name="NVIDIA H100", total=80 * GIB),
            _event("clock", id=_LOOP_CLOCK, source="loop", where="train.py:57"),
            _event("clock", id=_OPTIMIZER_CLOCK, source="optimizer", where=None),
            _event("counting", clock=_OPTIMIZER_CLOCK, provisional=False),
            *(
                _event("snapshot", pid=pid + 100 + s, step=s, time=t, seconds=0.02)
                for s, t in taken.items()
            ),
        ]
        about = {**who, "forked": False, "python": "3.11.7", "heap_gap": None}
        ending = [_event(kind, time=self._end, step=job.steps) for kind in ("teardown", "end")]
        samples = self._samples(job.inside, columns)
        journal = self._write(PROBE_FOLDER, stem, about, events, samples, ending)
        self._write_snapshots(journal, pid, memory.rate, taken)

        counters = memory.at(job.outside.times)
        columns = {name: counters[name] for name in _OUTSIDE}
        columns[f"{gpu}.driver"] = counters["driver"]
        rss, alive = int(counters["peak_rss"][-1]), self._end + 0.5
        gone = _event("gone", last_alive=alive, time=alive + 0.03, rss=rss, peak=rss, code=None)
        samples = self._samples(job.outside, columns)
        self._write(SAMPLER_FOLDER, stem, {**who, "name": "python"}, (), samples, [gone])
        return pid

    def _write_snapshots(self, journal: str, pid: int, rate: int, taken: dict[int, float]) -> None:
        def totals(count: int, step: int | None) -> list[int] | None:
            return None if step is None else [count or step, step, rate * step, 0, 0, 0, 0]

        chain = [["", ""], ["history", "list"], ["[*]", "torch.Tensor"]]
        for earlier, step in zip([None, *taken], taken):
            header = {"journal": journal, "clock": _OPTIMIZER_CLOCK, "step": step}
            header |= {"time": taken[step], "traced_steps": 0, "census": False, "gc_enabled": True}
            rows = [
                _event("row", chain=chain[:length], before=totals(n, earlier), now=totals(n, step))
                for length, n in ((1, 1), (2, 1), (3, 0))
            ]
            facts = {"tracked": 290_000, "partial": False, "native_sites": []}
            summary = _event("summary", earlier_step=earlier, time=taken[step] + 0.5, **facts)
            self._write(SNAPSHOT_FOLDER, f"{pid}-{step}", header, rows, last=[summary])

    def _write_machine(self) -> None:
        times = self._job.machine.times
        ranks = [memory.at(times) for memory in self._memories.values()]
        constant = np.ones(len(times))
        columns = {
            "host.total": 2048 * GIB * constant,
            "host.free": 2000 * GIB - np.sum([rank["pss"] for rank in ranks], axis=0),
            "page_cache": _pages(np.minimum(times * 50 * MIB, 900 * GIB)),
            "swap.free": 0 * constant,
            "oom_kills": 0 * constant,
            "threads.total": 4_194_304 * constant,
            "threads.free": 4_192_000 - self._random.integers(0, 9, len(times)) * constant,
            "shm.total": 1024 * GIB * constant,
            "shm.free": 1024 * GIB - np.sum([rank["shm"] for rank in ranks], axis=0),
        }
        gpus = self._gpus[: self._job.ranks]
        for slot, gpu in enumerate(gpus):
            used = ranks[slot]["driver"] if slot < len(ranks) else 0 * constant
            parts = {"total": 80 * GIB * constant, "free": 80 * GIB - used, "used": used}
            columns |= {f"{gpu}.{part}": values for part, values in parts.items()}
        header: Event = {"role": "machine", "rank": None, "pid": None, "gpu_gap": None}
        header["gpus"] = dict.fromkeys(gpus, "NVIDIA H100")
        self._write(
            SAMPLER_FOLDER, "machine", header, (), self._samples(self._job.machine, columns)
        )

    def _samples(self, layout: _Layout, columns: Counters) -> str:
        times = self._launch + layout.times + self._random.uniform(0, 0.005)
        return _lines([_event("columns", names=[*AXES, *columns])]) + layout.filled(times, columns)

    def _write(
        self,
        subfolder: str,
        stem: str,
        about: Mapping[str, object],
        first: Iterable[Event] = (),
        samples: str = "",
        last: Iterable[Event] = (),
    ) -> str:
        header = _event("header", format=FORMAT, node=self._name, time=self._launch) | dict(about)
        name = f"{stem}-{self._random.bytes(4).hex()}.jsonl"
        text = _lines([header, *first]) + samples + _lines(last)
        (self._job.folder / subfolder / name).write_text(text, encoding="ascii")
        return name


def _event(kind: str, **fields: object) -> Event:
    return {"kind": kind, **fields}


def _lines(events: Iterable[Event]) -> str:
    return "".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events)
