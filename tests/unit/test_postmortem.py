import signal

import pytest
from folders import GIB, MIB, Folder, note_kinds, per_step

from leakrepro.report.sections.summary import forecasts

END = 30.0
RESIDENT = 280 * MIB
COLLECTIVE = ["/env/site-packages/torch/distributed/distributed_c10d.py", 9, "all_reduce", ""]
LOADER = ["/env/site-packages/torch/utils/data/dataloader.py", 9, "_try_get_data", ""]
FETCH = ["/env/site-packages/torch/utils/data/_utils/fetch.py", 9, "fetch", ""]
LOST = "RuntimeError: [/pytorch/gloo/pair.cc:534] Connection closed by peer"


@pytest.fixture
def folder():
    return Folder(nproc=2)


def raises(journal, message, time=END + 1, traceback="Traceback"):
    journal.event("exception", message=message, traceback=traceback, time=time, step=300)


def dies(folder, pid, code=-signal.SIGKILL, time=END, **fields):
    folder.launcher.event("exit", pid=pid, code=code, time=time + 0.1, **fields)


def at(line, *below):
    return [["/project/train.py", line, "main", "code()"], *below]


def hangs(folder, frames_by_journal):
    stacks = [
        {"journal": journal.path.rpartition("/")[2], "state": "answered", "frames": frames}
        for journal, frames in frames_by_journal.items()
    ]
    folder.node.event("hang", time=END + 60, seconds=60, count=1, stacks=stacks)


@pytest.mark.parametrize(
    ("growth", "peak", "expected"),
    [
        ({}, RESIDENT + GIB, ("spike", RESIDENT + GIB)),
        ({"anon": per_step(MIB)}, None, ("slow", RESIDENT + 300 * MIB)),
        ({"anon": per_step(MIB)}, RESIDENT + 2 * GIB, ("spike", RESIDENT + 2 * GIB)),
        ({}, None, ("level", RESIDENT)),
        # A peak on load, long ago, is not what it died of.
        ({"peak_rss": lambda _: 4 * GIB}, None, ("level", RESIDENT)),
    ],
)
def test_a_killed_worker_is_named_with_how_its_memory_got_there(folder, growth, peak, expected):
    raises(folder.rank(0), LOST)
    raises(folder.rank(1), "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.")
    folder.worker(7, rank=1, **growth)
    dies(folder, 7, peak=peak)
    failure = folder.report().failure
    assert (failure.kind, failure.rank, failure.process, failure.pid) == ("killed", 1, "worker", 7)
    assert (failure.memory.growth, failure.memory.rss) == expected


@pytest.mark.parametrize(
    ("counter", "kind", "confirmed"),
    [
        ({"oom_kills": lambda step: step > 302}, "out-of-memory", True),
        ({"oom_kills": lambda step: step > 100}, "killed", False),
        ({}, "killed", None),
    ],
)
def test_only_a_count_that_rose_at_the_death_confirms_it(folder, counter, kind, confirmed):
    folder.rank(0)
    folder.rank(1)
    folder.steps = 320
    folder.machine(**counter)
    dies(folder, 101)
    failure = folder.report().failure
    assert (failure.kind, failure.oom_confirmed) == (kind, confirmed)


@pytest.mark.parametrize(
    ("message", "resource"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "gpu"),
        ("RuntimeError: CUDA error: out of memory", "gpu"),
        ("RuntimeError: [enforce fail] DefaultCPUAllocator: can't allocate memory", "host"),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7 GiB", "host"),
        ("MemoryError", "host"),
        ("RuntimeError: unable to write to file </torch_1_2_0>: No space left on device", "shm"),
        ("OSError: [Errno 28] No space left on device: 'model.pt'", None),
        ("ValueError: no memory bank was given", None),
    ],
)
@pytest.mark.parametrize("process", ["main", "worker"])
def test_an_exception_says_what_ran_out(folder, message, resource, process):
    raises(folder.rank(0), LOST, END)
    if process == "main":
        raises(folder.rank(1), message)
    else:
        caught = "RuntimeError: Caught RuntimeError in DataLoader worker process 0."
        original = f"Original Traceback (most recent call last):\n  File 'data.py'\n{message}\n"
        raises(folder.rank(1), caught, traceback=f"{caught}\n{original}")
    failure = folder.report().failure
    assert (failure.rank, failure.process, failure.message) == (1, process, message)
    assert (failure.kind, failure.resource) == ("out-of-memory" if resource else "crash", resource)


def test_a_full_gpu_is_told_briefly_and_without_a_forecast(folder):
    brief = (
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 MiB. "
        "GPU 0 has a total capacity of 79.18 GiB of which 1.75 MiB is free."
    )
    journal = folder.rank(0, **{"cuda0.allocated": per_step(MIB)})
    journal.event("device", index=0, uuid=None, name="Stand-in", total=16 * 1024 * MIB)
    assert len(forecasts(folder.report())) == 1
    raises(journal, f"{brief} Process 2676 has 1.42 GiB memory in use. If it is free. See")
    assert (folder.report().failure.message, forecasts(folder.report())) == (brief, [])


def test_a_workers_bus_error_points_to_shared_memory(folder):
    folder.rank(0)
    raises(folder.rank(1), "RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly")
    folder.worker(7, rank=1)
    folder.machine(**{"shm.total": lambda _: 64 * MIB})
    dies(folder, 7, -signal.SIGBUS)
    failure = folder.report().failure
    assert (failure.kind, failure.resource) == ("out-of-memory", "shm")
    assert "/dev/shm (64 MiB here)" in failure.evidence[-1]


@pytest.mark.parametrize(
    ("last_step", "fields", "noted"), [(100, {}, True), (300, {"asked": True}, False)]
)
def test_a_worker_that_the_job_outlived_or_killed_is_no_cause(folder, last_step, fields, noted):
    folder.rank(0)
    raises(folder.rank(1), "ValueError: bad batch")
    folder.worker(7, range(1, last_step + 1), rank=1)
    dies(folder, 7, time=last_step / 10, **fields)
    report = folder.report()
    assert report.failure.message == "ValueError: bad batch"
    assert ("worker-died" in note_kinds(report)) == noted


def test_workers_that_are_killed_with_their_rank_are_not_blamed(folder):
    folder.rank(0)
    folder.rank(1)
    folder.worker(7, range(1, 299), rank=1)
    dies(folder, 7)
    dies(folder, 101)
    assert folder.report().failure.process == "main"


def test_a_hang_names_the_worker_that_a_rank_waits_for(folder):
    idle, stuck = folder.worker(7, rank=1), folder.worker(8, rank=1)
    stacks = {folder.rank(0): at(20, COLLECTIVE), folder.rank(1): at(18, LOADER)}
    hangs(folder, {**stacks, idle: at(18), stuck: [FETCH, *at(5)]})
    raises(folder.launcher, LOST, END + 600)
    failure = folder.report().failure
    assert (failure.kind, failure.rank, failure.process, failure.pid) == ("hang", 1, "worker", 8)
    assert "train.py:5 (code()); rank 0 waits for it" in failure.message


def test_where_collectives_return_at_once_the_rank_that_issued_fewest_is_behind(folder):
    ahead = folder.rank(0, collectives=per_step(1))
    behind = folder.rank(1, collectives=lambda step: step - 1)
    hangs(folder, {ahead: at(22), behind: at(18)})
    assert folder.report().failure.rank == 1


def test_no_rank_is_blamed_when_all_wait_alike(folder):
    hangs(folder, {folder.rank(0): at(20, COLLECTIVE), folder.rank(1): at(30, COLLECTIVE)})
    failure = folder.report().failure
    assert (failure.kind, failure.rank, len(failure.evidence)) == ("hang", None, 2)


def test_a_rank_that_left_early_is_the_one_that_the_others_wait_for(folder):
    folder.rank(1).event("end", time=END, step=300)
    hangs(folder, {folder.rank(0): at(20, COLLECTIVE)})
    assert folder.report().failure.message.startswith("it had already ended; rank 0 waits")


def test_a_pause_before_a_good_end_is_only_a_note(folder):
    hangs(folder, {folder.rank(0): at(40), folder.rank(1): at(41, COLLECTIVE)})
    folder.node.event("exit", code=0, time=END + 90)
    report = folder.report()
    assert (report.failure, note_kinds(report)) == (None, {"stall"})


def test_a_job_that_met_its_memory_limit_is_never_clean(folder):
    folder.rank(0)
    folder.rank(1)
    stop = {"limit": GIB, "used": 2 * GIB, "largest": 101}
    folder.node.event("stop", reason="memory-limit", time=END, **stop)
    report = folder.report()
    assert (report.verdict, report.failure) == ("inconclusive", None)
    assert "largest process was rank 1" in report.notes[0].reason


@pytest.mark.parametrize(
    ("slows", "growth", "said"),
    [
        (True, {"anon": per_step(MIB)}, "its memory rose 240 MiB"),
        (True, {"swap": per_step(MIB)}, "240 MiB went to swap"),
        (True, {"major_faults": lambda step: step**2}, "major page faults"),
        (True, {}, None),
        (False, {"anon": per_step(MIB)}, None),
    ],
)
def test_steps_that_slow_as_memory_tightens_are_a_note(slows, growth, said):
    folder = Folder()
    folder.time_of = lambda step: step / 10 + slows * step**2 / 1000
    folder.rank(0, **growth)
    reasons = [note.reason for note in folder.report().notes if note.kind == "slowdown"]
    assert [said in reason for reason in reasons] == [True] * bool(said)


@pytest.mark.parametrize(("step", "said"), [(0, "before the first step"), (120, "at step 120")])
def test_a_peak_that_no_sample_saw_has_its_step(step, said):
    folder = Folder()
    folder.rank(0, peak_rss=lambda now: GIB if now >= step else RESIDENT)
    report = folder.report()
    (rank,), (note,) = report.ranks, report.notes
    assert (rank.peak_rss, rank.peak_step, rank.steady_rss) == (GIB, step, RESIDENT)
    assert note.reason == f"peaked at 1 GiB {said}, against a usual 280 MiB"


def test_what_libraries_read_after_the_end_is_no_peak():
    folder = Folder()
    folder.rank(0, peak_rss=lambda _: RESIDENT).event("end", time=END, step=300, peak=RESIDENT)
    folder.outside().event("gone", last_alive=END + 1, time=END + 1, rss=GIB, peak=GIB, code=None)
    report = folder.report()
    assert (report.ranks[0].peak_rss, report.notes) == (RESIDENT, [])


def test_a_peak_is_not_laid_to_an_earlier_step_by_the_clock():
    folder = Folder()
    folder.rank(0, peak_rss=lambda now: GIB if now >= 120 else RESIDENT)
    folder.outside(peak_rss=lambda now: GIB if now >= 118 else RESIDENT)
    assert folder.report().ranks[0].peak_step == 120
