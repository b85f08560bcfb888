"""Suspects from real processes, and the promise that looking does no harm."""

import json
import shutil
from pathlib import Path

import pytest
from folders import note_kinds
from jobs import ROOT, bare_python, command, run, script

from leakrepro.record.events import Pause, SnapshotSummary
from leakrepro.record.run import read_run

LOOP = """
    import collections, ctypes, gc, os, socket, sys, threading, time
    {before}
    kept, FIXED = [], "fixed" in sys.argv
    def train():
        for step in range(120):
            time.sleep(0.002)
            {each}
    train()
    {after}
"""


def program(each, before="pass", after="pass"):
    return script(LOOP.format(before=before, each=each, after=after))


def top_suspect(report, resource="host"):
    assert report.failure is None
    assert "probe-fault" not in note_kinds(report)
    return next(finding for finding in report.findings if finding.resource == resource).suspects[0]


LIBC = "libc = ctypes.CDLL(None); libc.strdup.restype = ctypes.POINTER(ctypes.c_char)"
NATIVE = "text = libc.strdup(b'x' * 100_000); FIXED and libc.free(text)"
TORCH = "import torch; weight = torch.ones(20_000, requires_grad=True)"
MECHANISMS = {
    "cycle": (
        "gc.disable(); Batch = type('Batch', (), {})",
        "batch = Batch(); batch.data = bytearray(50_000); batch.own = None if FIXED else batch",
        "host",
        "<unreachable cycle of Batch>.data",
    ),
    "native": (LIBC, NATIVE, "host", None),
    "descriptor": (
        "pass",
        "kept.append(socket.socket(socket.AF_UNIX)); FIXED and kept.pop().close()",
        "fds",
        "kept[*]",
    ),
    "descriptor (bare)": (
        "pass",
        "fd = os.open(sys.argv[0], 0); FIXED and os.close(fd)",
        "fds",
        None,
    ),
    "thread": (
        "pass",
        "t = threading.Timer(0 if FIXED else 999, int); t.daemon = True; t.start(); "
        "t.join() if FIXED else kept.append(t)",
        "threads",
        "kept[*]",
    ),
    "autograd": (
        TORCH,
        "total = (weight * torch.ones(20_000)).sum() + (total if step else 0); "
        "total = total.detach() if FIXED else total",
        "host",
        "train() -> total.grad_fn",
    ),
    "hook": (
        TORCH,
        "handle = weight.register_hook(lambda _, mask=torch.ones(20_000): 0); "
        "FIXED and handle.remove()",
        "host",
        "weight._backward_hooks[*] -> <lambda>() -> mask",
    ),
    "accumulation": (
        TORCH + "; bank = {'keys': torch.ones(0)}",
        "bank['keys'] = torch.cat([bank['keys'][: 0 if FIXED else None], torch.ones(20_000)]); "
        "newest = bank['keys'][-9:]",
        "host",
        "bank['keys']",
    ),
    "descriptor (in stairs)": (
        "pass",
        "log = log if step % 25 else [open(sys.argv[0])]; step % 25 or FIXED or kept.append(log)",
        "fds",
        "kept[*][*].<ref>",
    ),
    "shared-tensor": (
        TORCH,
        "kept.append(torch.ones(4).share_memory_()); FIXED and kept.clear()",
        "fds",
        "kept[*]",
    ),
}


@pytest.mark.parametrize("name", MECHANISMS)
def test_a_mechanism_gets_its_holder_line_and_mend_and_its_twin_is_clean(name):
    before, each, resource, path = MECHANISMS[name]
    suspect = top_suspect(run(program(each, before), framework="none"), resource)
    assert (suspect.mechanism, suspect.path) == (name.split()[0], path)
    assert (suspect.sites[0], suspect.share) == ("train.py:7", pytest.approx(1, abs=0.1))
    assert run("train.py", ["fixed"], framework="none").verdict == "clean"


def test_the_blocks_that_each_step_replaces_are_not_blamed_for_a_native_leak():
    source = """
        import ctypes, sys, time, zlib
        libc = ctypes.CDLL(None)
        libc.strdup.restype = ctypes.POINTER(ctypes.c_char)
        for step in range(200):
            time.sleep(0.002)
            packers = [zlib.compressobj() for _ in range(4)]
            lost = libc.strdup(b"y" * 20_000)
            "fixed" in sys.argv and libc.free(lost)
    """
    (finding,) = run(script(source)).findings
    assert [suspect.sites[0] for suspect in finding.suspects] == ["train.py:7"]
    assert run("train.py", ["fixed"]).verdict == "clean"


IN_A_LIBRARY = "FIXED or mimetypes.knownfiles.append(bytearray(500_000))"


def depths(report):
    snapshots = read_run(Path(report.folder)).ranks[0].main.snapshots
    return [one.last(SnapshotSummary).depth for one in snapshots]


def test_libraries_are_walked_only_for_a_leak_that_lies_in_one():
    own = run(program("kept.append(bytearray(500_000))"))
    assert top_suspect(own).path == "kept[*]"
    assert depths(own)[-1] == "own"
    target = program(IN_A_LIBRARY, before="import mimetypes")
    assert top_suspect(run(target, out="whole")).path == "mimetypes.knownfiles[*]"
    assert not [one for one in Path("whole/snapshots").iterdir() if "_leakrepro" in one.read_text()]
    assert run(target, ["fixed"]).verdict == "clean"


def test_a_holder_in_another_threads_frame_is_found(python):
    before = (
        "import queue; jobs = queue.SimpleQueue(); exec('''def drain():\\n backlog = []\\n"
        " while True: backlog.append(jobs.get())'''); "
        "threading.Thread(target=drain, daemon=True).start()"
    )
    report = run(program("jobs.put(bytearray(50_000))", before), python=python)
    assert top_suspect(report).path == "drain() -> backlog[*]"


@pytest.mark.parametrize(("maxlen", "verdict"), [(5000, "clean"), (None, "leak")])
def test_a_deque_that_is_still_filling_is_no_leak(maxlen, verdict):
    before = f"memory = collections.deque(maxlen={maxlen})"
    assert run(program("memory.append(bytearray(50_000))", before)).verdict == verdict


def test_without_memray_the_rest_is_done_and_the_report_says_what_it_adds():
    each = NATIVE + "; kept.append(bytearray(50_000))"
    report = run(program(each, LIBC), python=bare_python("3.10"))
    assert top_suspect(report).path == "kept[*]"
    assert report.findings[0].unexplained == pytest.approx(2 / 3, abs=0.05)
    assert "no-memray" in note_kinds(report)


def test_no_inspect_only_counts():
    done = command("run", program(NATIVE, LIBC), "--no-inspect", "--json", "--out", "run")
    (finding,) = json.loads(done.stdout)["findings"]
    assert (finding["suspects"], list(Path("run/snapshots").iterdir())) == ([], [])


def test_graph_draws_the_holders():
    command("run", program("kept.append(bytearray(50_000))"), "--graph", "holders.dot")
    assert r"kept\nlist" in Path("holders.dot").read_text()


def test_no_value_of_the_users_reaches_the_run_folder(monkeypatch):
    monkeypatch.setenv("PATIENT", "alice_smith")
    each = "kept.append({os.environ['PATIENT'].lower(): os.environ['PATIENT'] * 5000})"
    report = run(program(each), out="run")
    assert top_suspect(report).path == "kept[*][*]"
    assert not [p for p in Path("run").rglob("*") if p.is_file() and b"alice_s" in p.read_bytes()]


def test_the_job_cannot_tell_that_it_was_inspected(python):
    source = """
        import gc, os, random, signal, sys, threading, time, tracemalloc, weakref
        heard = []
        os.register_at_fork(before=lambda: heard.append("fork"))
        signal.signal(signal.SIGCHLD, lambda *_: heard.append("child"))
        gc.disable()
        class Garbage:
            def __init__(self):
                self.cycle, self.data = self, bytearray(50_000)
            def __del__(self):
                open("freed", "w").close()
        churn, stop = {}, threading.Event()
        def change():
            while not stop.wait(0.0001):
                churn[len(churn) % 7] = tuple(range(50))
        threading.Thread(target=change).start()
        random.seed(1)
        before = random.getstate(), sys.getswitchinterval(), os.open, signal.pthread_sigmask(0, [])
        for step in range(150):
            time.sleep(0.002)
            Garbage()
        stop.set()
        while os.open is not before[2]:  # the loop may have ended inside a tracing window
            time.sleep(0.1)
        after = random.getstate(), sys.getswitchinterval(), os.open, signal.pthread_sigmask(0, [])
        assert (after, heard, gc.isenabled()) == (before, [], False), (after[1:], heard)
        assert not tracemalloc.is_tracing() and sys.getprofile() is None
        os._exit(0)
    """
    report = run(script(source), python=python)
    assert top_suspect(report).mechanism == "cycle"
    assert not Path("freed").exists()


def test_a_window_leaves_little_behind():
    """Where a collection hides the rise, it would pass for growth."""
    report = run(program("kept.append(tuple({} for _ in range(50)))", before="gc.disable()"))
    journal = read_run(Path(report.folder)).ranks[0].journal
    window, times, heap = journal.events(Pause)[0], journal.column("time"), journal.column("heap")
    assert heap[times > window.end][0] - heap[times < window.start][-1] < 64 * 1024


def test_a_copy_that_is_stuck_before_it_is_renamed_is_no_worker():
    source = """
        import os, sys, time
        clone = sys.modules["_leakrepro_probe.inspection.clone"]
        stand_aside, kept = clone._stand_aside, []
        def get_stuck_once():
            if not os.path.exists("stuck"):
                open("stuck", "w").close()
                time.sleep(60)
            stand_aside()
        clone._stand_aside = get_stuck_once
        for step in range(100):
            kept.append(bytearray(100_000))
    """
    report = run(script(source))
    assert Path("stuck").exists()
    assert (report.ranks[0].workers, top_suspect(report).path) == (0, "kept[*]")


def test_tracing_a_loop_leaves_its_variables_alone(python):
    script("class Resource: pass", "resource.py")
    source = """
        import threading, time, weakref
        import leakrepro
        from resource import Resource
        def count():
            done = 0
            def work():
                nonlocal done
                for _ in range(300):
                    time.sleep(0.001)
                    done += 1
            thread = threading.Thread(target=work)
            thread.start()
            while thread.is_alive():
                time.sleep(0.0005)
            return done
        def copy_arguments(a=1, b=2):
            for name in locals():
                pass
        def release():
            model = Resource()
            seen = weakref.ref(model)
            for _ in range(5):
                leakrepro.step()
            del model
            return seen()
        copy_arguments()
        assert (count(), release()) == (300, None)
    """
    assert run(script(source), python=python).failure is None


def test_odd_tensors_do_no_harm():
    source = """
        import torch
        from torch._subclasses import FakeTensorMode
        from torch.utils.checkpoint import checkpoint
        class Loud(torch.Tensor):
            @classmethod
            def __torch_function__(cls, *_args, **_kwargs):
                open("called", "w").close()
        def forward(x):
            forwards.append(1)
            len(forwards) > 1 and open("called", "w").close()
            return x.exp()
        forwards, kept = [], []
        odd = [
            torch.ones(9, device="meta"), FakeTensorMode().from_tensor(torch.ones(9)),
            torch.ones(9).as_subclass(Loud), torch.eye(9).to_sparse_csr(),
            torch.ones(9).to_mkldnn(),
            checkpoint(forward, torch.ones(9, requires_grad=True), use_reentrant=False),
        ]
        for step in range(120):
            kept.append(torch.ones(10_000).to_sparse())
    """
    suspect = top_suspect(run(script(source), framework="none"))
    assert (suspect.path, suspect.per_step) == ("kept[*]", pytest.approx(120_000, rel=0.05))
    assert not Path("called").exists()


@pytest.mark.oneflow
@pytest.mark.parametrize("twin", [[], ["fixed"]])
def test_oneflows_views_count_their_storage_once(twin):
    each = "x = oneflow.ones(8, 2**17); x.sum().item(); FIXED or kept.extend([x[0], x[1]])"
    report = run(program(each, "import oneflow"), twin, steps=100)
    if twin:
        assert report.verdict == "clean"
    else:
        suspect = top_suspect(report)
        assert (suspect.path, suspect.mechanism) == ("kept[*]", "view")
        assert suspect.count_per_step == pytest.approx(2, rel=0.2)
        assert suspect.per_step == pytest.approx(2**22, rel=0.2)


@pytest.mark.parametrize("twin", [[], ["fixed"]])
def test_copy_on_access_names_the_inherited_list(twin):
    source = """
        import random, sys, time, numpy, torch
        lines = [str(number).ljust(4000) for number in range(30_000)]
        lines = numpy.array(lines, "S") if "fixed" in sys.argv else lines
        def read(_):
            return sum(len(lines[random.randrange(30_000)]) for _ in range(32))
        for batch in torch.utils.data.DataLoader(range(200), num_workers=1, collate_fn=read):
            time.sleep(0.01)
    """
    report = run(script(source), twin, framework="none")
    leaks = [(f.process, f.kind, f.suspects[0].path) for f in report.findings]
    assert leaks == ([] if twin else [("worker", "copy-on-access", "lines[*]")])


@pytest.mark.parametrize("mended", [False, True])
def test_the_detector_project_leaks_through_its_handler_registry(mended):
    project = Path(shutil.copytree(ROOT / "tests/projects/detector", "detector"))
    if mended:
        path = project / "tinydet/checkpoint.py"
        path.write_text(
            path.read_text().replace('.pt", payload))', '.pt", payload), key="rescue")')
        )
    report = run(project / "train.py", ["--steps", "140"], nproc=2)
    if mended:
        assert report.verdict == "clean"
        return
    (finding,) = report.findings
    (suspect,) = finding.suspects
    assert finding.rank == 0
    assert "hooks._handlers['failure'][*]" in suspect.path
    assert suspect.sites[0].startswith("detector/tinydet/checkpoint.py:")
    assert "copy=True" in suspect.origin.text


@pytest.mark.parametrize("twin", [[], ["fixed"]])
def test_collective_handles_are_named_for_the_tensors_that_they_hold(twin):
    before = "import torch, torch.distributed as dist; dist.init_process_group('gloo')"
    each = (
        "kept.append(dist.all_reduce(torch.ones(20_000), async_op=True)); kept[-1].wait(); "
        "FIXED and kept.clear()"
    )
    report = run(program(each, before, "dist.destroy_process_group()"), twin)
    named = [(f.suspects[0].path, f.suspects[0].sites[0]) for f in report.findings]
    assert named == ([] if twin else [("kept[*] -> <native code>", "train.py:7")])


def test_a_generator_that_feeds_the_loop_is_a_root():
    source = """
        import itertools, time
        def batches():
            history = []
            while True:
                history.append(bytearray(50_000))
                yield
        for _ in itertools.islice(batches(), 120):
            time.sleep(0.002)
    """
    assert top_suspect(run(script(source))).path == "batches() -> history[*]"


# Each is begun inside the window that could upset it: tracemalloc's, or memray's after it.
UNDISTURBED = {
    "file lock": "with open('lock', 'w') as f: fcntl.flock(f, fcntl.LOCK_EX | fcntl.LOCK_NB)",
    "os abilities": "assert os.open in os.supports_dir_fd",
    "tracemalloc": "step == 24 and tracemalloc.start(); "
    "assert tracemalloc.is_tracing() == (step > 23)",
    "profiler": "step == 37 and cProfile.Profile().enable(); assert step < 37 or sys.getprofile()",
}


@pytest.mark.parametrize("name", UNDISTURBED)
def test_what_the_job_does_during_a_window_still_works(name):
    each = f"kept.append(bytearray(50_000))\n            {UNDISTURBED[name]}"
    report = run(program(each, "import cProfile, fcntl, tracemalloc"))
    assert top_suspect(report).path == "kept[*]"
