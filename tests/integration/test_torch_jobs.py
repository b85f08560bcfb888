import os
from pathlib import Path

import pytest
from folders import KIB, MIB, found, note_kinds
from gpu_stand_ins import install_nvml, uuid_of
from jobs import ROOT, run, script

LOADER = """
    import sys
    import torch
    from torch.utils.data import DataLoader

    start, lifetime, twin = sys.argv[1:]

    class Cached(torch.utils.data.Dataset):
        kept = []

        def __len__(self):
            return 100

        def __getitem__(self, index):
            if twin == "leaky":
                self.kept.append(bytearray(100_000))
            return torch.ones(4)

    if __name__ == "__main__":
        loader = DataLoader(
            Cached(), batch_size=2, num_workers=2, multiprocessing_context=start,
            persistent_workers=lifetime == "persistent",
        )
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for epoch in range(4):
            for batch in loader:
                model(batch).sum().backward()
                optimizer.step()
"""


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_persistent_workers_leak_under_their_ranks_name(start):
    report = run(script(LOADER), [start, "persistent", "leaky"])
    assert [one[:3] for one in found(report)] == [(0, "worker", "host")]
    assert report.findings[0].per_step == pytest.approx(200_000, rel=0.1)
    assert report.findings[0].suspects[0].path == "Cached.kept[*]"
    assert report.findings[0].suspects[0].sites[0] == "train.py:15"
    assert run("train.py", [start, "persistent", "fixed"]).verdict == "clean"


def test_workers_that_are_replaced_every_epoch_give_it_back():
    report = run(script(LOADER), ["fork", "replaced", "leaky"])
    assert (report.verdict, report.ranks[0].workers) == ("clean", 8)
    assert ("sawtooth", "worker") in {(note.kind, note.process) for note in report.notes}


def test_a_crash_names_the_rank_that_failed_first():
    source = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        for step in range(100):
            if step == 60 and dist.get_rank() == 1:
                raise ValueError("bad batch")
            dist.all_reduce(torch.ones(1))
    """
    report = run(script(source), ["--n", "abbreviates the launcher's flags"], nproc=2)
    assert (report.exit_code, report.failure.rank) == (3, 1)
    assert 'train.py", line 5' in report.failure.traceback
    assert report.ranks[1].steps == 61
    assert "bad batch" in Path(report.folder, "logs", "rank-1.log").read_text()


def test_the_flight_recorder_is_a_note_where_the_user_keeps_it(monkeypatch):
    monkeypatch.setenv("TORCH_FR_BUFFER_SIZE", "2000")
    source = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        for step in range(200):
            for _ in range(8):
                dist.all_reduce(torch.ones(1))
        dist.destroy_process_group()
    """
    report = run(script(source), step_at="train.py:3")
    assert report.verdict == "clean"
    assert "flight-recorder" in note_kinds(report)


def test_a_librarys_loop_is_counted_by_its_loader():
    source = """
        import collections, torch
        kept = []
        batches = torch.utils.data.DataLoader(range(150))
        collections.deque(map(lambda _: kept.append(torch.ones(10_000)), batches), maxlen=0)
    """
    report = run(script(source))
    assert (report.ranks[0].steps, report.ranks[0].counted) == (150, "loader batches")
    assert report.findings[0].per_step == pytest.approx(40_000, rel=0.05)


ON_STAND_IN_GPU = """
    import os, pathlib, sys, time
    import torch
    from gpu_stand_ins import Cuda

    rank = int(os.environ["RANK"])
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
    cuda = Cuda()
    cuda.install(torch)
    cuda.allocate(rank, 2**30)
    pathlib.Path(f"pid{rank}").write_text(str(os.getpid()))
    activations = []
    for step in range(200):
        if rank == 1 and "leak" in sys.argv:
            activations.append(cuda.storage(torch, rank, 2**20))
        optimizer.step()
        time.sleep(0.002)
"""


@pytest.mark.parametrize("in_container", [False, True])
def test_a_cuda_leak_on_rank_1_is_a_gpu_finding_on_rank_1(monkeypatch, in_container):
    def users(index):
        pid = Path(f"pid{index}").read_text() if Path(f"pid{index}").exists() else ""
        return [(int(pid) + 5_000_000 * in_container, 2**31)] if pid else []

    install_nvml(monkeypatch, users)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    report = run(script(ON_STAND_IN_GPU), ["leak"], nproc=2)
    assert found(report) == [(1, "main", "gpu", "steady")]
    (finding,) = report.findings
    assert (finding.per_step, finding.device) == (pytest.approx(MIB), uuid_of(1))
    suspect = finding.suspects[0]
    assert (suspect.path, suspect.share) == ("activations[*]", pytest.approx(1))
    assert (suspect.sites[0], suspect.origin.library) == ("train.py:14", "torch/nn/linear.py:9")
    assert finding.runs_out.limit == 16 * KIB * MIB
    assert report.ranks[1].gpu_peak >= (KIB + 199) * MIB
    assert ("container" in report.gpu.detail) == in_container
    if not in_container:
        assert run("train.py", nproc=2).verdict == "clean"


WITHOUT_AN_OPTIMIZER = """
    import gc, sys, time
    import torch
    from gpu_stand_ins import Cuda

    cuda, kept = Cuda(), []
    cuda.install(torch)
    cuda.backend, size = sys.argv[1], int(sys.argv[2])
    cuda.allocate(0, 2**30)
    gc.disable()
    for step in range(200):
        kept += [cuda.storage(torch, 0, size)] if size else []
        if "history" in sys.argv and cuda.recording == "state":
            torch.cuda.memory._record_memory_history("all", "all")
            torch._C._cuda_isHistoryEnabled = lambda: True
        time.sleep(0.002)
    assert "torch._inductor" not in sys.modules
    assert cuda.recording == ("all" if "history" in sys.argv else None)
"""


@pytest.mark.parametrize(
    "args",
    [
        ["native", "0"],
        ["native", "4096"],
        ["cudaMallocAsync", "4096"],
        ["native", "4096", "history"],
    ],
    ids=" ".join,
)
def test_reading_the_cuda_allocator_leaves_no_garbage_import_or_setting(monkeypatch, args):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    report = run(script(WITHOUT_AN_OPTIMIZER), args)
    leaks = args[1] != "0"
    assert (report.exit_code, "probe-fault" in note_kinds(report)) == (leaks, False), report.failure
    assert [(f.resource, f.suspects[0].path) for f in report.findings] == [
        ("gpu", "kept[*]")
    ] * leaks


@pytest.mark.parametrize("kept", [25_000, 0])
def test_a_script_that_spawns_its_own_trainers_runs_without_a_launcher(kept):
    source = f"""
        import os, torch
        def train(index):
            assert "TORCHELASTIC_USE_AGENT_STORE" not in os.environ
            optimizer, kept = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1), []
            for step in range(150):
                optimizer.step()
                kept += [torch.ones({kept})] * bool({kept})
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=1)
    """
    report = run(script(source), inspect=False)
    assert (report.failure, report.ranks[0].steps) == (None, 150)
    assert [f.per_step for f in report.findings] == [pytest.approx(4 * kept, rel=0.05)] * bool(kept)
