"""Writes run folders from scripted numbers, so that verdicts are tested without a process."""

from pathlib import Path

from leakrepro.probe.recording.journal import TIMER, Journal, new_path
from leakrepro.record.folder import claim
from leakrepro.record.run import read_run
from leakrepro.report.build import build_report

KIB, MIB, GIB = 1024, 1024**2, 1024**3
STEP_SECONDS = 0.1
AT_REST = {
    "heap": 100 * MIB,
    "arena": 120 * MIB,
    "python": 50 * MIB,
    "anon": 200 * MIB,
    "data": 300 * MIB,
    "mapped": 2 * GIB,
    "swap": 0,
    "file": 80 * MIB,
    "shm": 0,
    "fds": 12,
    "threads": 5,
    "modules": 1500,
    "fd_limit": 1024,
}


def per_step(rate):
    return lambda step: rate * step


def really_leaking(rate):
    """What every counter shows when blocks from malloc are kept."""
    return dict.fromkeys(("heap", "arena", "anon", "data", "mapped"), per_step(rate))


class Folder:
    """Keyword arguments name a counter, and give what is added to it at each step."""

    def __init__(self, nproc=1, steps=300, name="run", **header):
        self.path = claim(Path(name), name)
        self.time_of = lambda step: step * STEP_SECONDS
        self.steps = steps
        defaults = {"target": "train.py", "framework": "torch", "threshold": KIB, "variables": {}}
        header = {
            **defaults,
            "uses_launcher": True,
            "cwd": "/project",
            "inspect": False,
            "steps": None,
            "step_at": None,
            **header,
        }
        self._journals = []
        self.node = self._journal("nodes", nproc=nproc, **header)
        self.launcher = self._journal("probe", role="launcher")

    def rank(self, number=0, heap_gap=None, clock="optimizer", header=None, sampled=None, **growth):
        own = {"role": "rank", "rank": number, "pid": 100 + number, "heap_gap": heap_gap}
        journal = self._journal("probe", **own | (header or {}))
        base = {k: v for k, v in AT_REST.items() if not (heap_gap and k in ("heap", "arena"))}
        self._fill(journal, sampled or range(1, self.steps + 1), clock, base, growth)
        return journal

    def worker(self, pid, life=None, rank=0, outside=None, **growth):
        life = life or range(1, self.steps + 1)
        header = {"role": "worker", "rank": rank, "pid": pid, "time": life[0] * STEP_SECONDS}
        journal = self._journal("probe", **header)
        self._fill(journal, life, "fetch", AT_REST, growth)
        pages = {"shared_dirty": 500 * MIB, "private_dirty": 9 * MIB, "uss": 9 * MIB}
        self._fill(self._journal("sampler", **header), life, None, pages, outside or {})
        return journal

    def outside(self, rank=0, **growth):
        journal = self._journal("sampler", role="rank", rank=rank, pid=100 + rank)
        self._fill(journal, range(1, self.steps + 1), None, {}, growth)
        return journal

    def machine(self, gpu_gap="no driver", **growth):
        journal = self._journal("sampler", role="machine", gpu_gap=gpu_gap)
        base = {"host.total": 16 * GIB, "host.free": 10 * GIB, "page_cache": GIB}
        self._fill(journal, range(1, self.steps + 1), None, base, growth)

    def snapshots(self, journal, rows, steps=(100, 150, 200), extras=None, **summary):
        """`rows(step)` gives each chain's facts: its `count` and `host` bytes, and any others."""
        before = {}
        for earlier, step in zip((None, *steps), steps):
            header = {"step": step, "clock": 1, "census": False, "time": step * STEP_SECONDS}
            header |= {"journal": Path(journal.path).name, "gc_enabled": True, "traced_steps": 5}
            snapshot = self._journal("snapshots", **header)
            for chain, facts in rows(step).items():
                count = facts.pop("count")
                now = [count, count, facts.pop("host"), facts.pop("gpu", 0), 0, 0, 0]
                snapshot.event("row", chain=chain, before=before.get(chain), now=now, **facts)
                before[chain] = now
            defaults = {"partial": False, "native_sites": [], "tracked": 280_000}
            said = {k: v(step) if callable(v) else v for k, v in (defaults | summary).items()}
            snapshot.event("summary", earlier_step=earlier, time=header["time"], **said)
            for event in extras(step) if extras else ():
                snapshot.event(**event)

    def report(self):
        for journal in self._journals:
            journal.close()
        return build_report(read_run(self.path))

    def _journal(self, subfolder, **header):
        path = new_path(str(self.path / subfolder), "journal")
        self._journals.append(Journal(path, **{"node": self.path.name, "time": 0.0, **header}))
        return self._journals[-1]

    def _fill(self, journal, steps, clock, base, growth):
        if clock:
            journal.event("clock", id=1, source=clock, where="train.py:7")
            journal.event("counting", clock=1, provisional=False)
        for step in steps:
            added = {name: base.get(name, 0) + int(at(step)) for name, at in growth.items()}
            journal.sample(1 if clock else TIMER, step, self.time_of(step), {**base, **added})


def found(report):
    return [(f.rank, f.process, f.resource, f.kind) for f in report.findings]


def note_kinds(report):
    return {note.kind for note in report.notes}
