"""Real launchers on CPU, with torch's flight recorder left as it is."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from folders import found
from jobs import COMMAND, PATIENCE_SECONDS, command, run, script

from leakrepro.launch.frameworks import free_port
from leakrepro.record.run import read_run
from leakrepro.report.build import build_report

KEPT = 100_000
TRAINER = """
    import os, sys
    import torch, torch.distributed as dist

    def train(leaking_rank):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        optimizer, kept = torch.optim.SGD(model.parameters(), lr=0.01), []
        for step in range(150):
            model(torch.ones(2, 4)).sum().backward()
            optimizer.step()
            if dist.get_rank() == leaking_rank:
                kept.append(torch.ones(25_000))
        dist.destroy_process_group()

    def spawned(rank, leaking_rank):
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        train(leaking_rank)

    if __name__ == "__main__":
        if "RANK" in os.environ:
            dist.init_process_group("gloo")
            train(int(sys.argv[1]))
        else:
            torch.multiprocessing.spawn(spawned, [int(sys.argv[1])], nprocs=2)
"""
ACCELERATE = """
    import sys, accelerate, torch

    accelerator = accelerate.Accelerator(cpu=True)
    model, kept = torch.nn.Linear(4, 1), []
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.01))
    assert accelerator.num_processes == 2
    for step in range(150):
        accelerator.backward(model(torch.ones(2, 4)).sum())
        optimizer.step()
        if accelerator.process_index == int(sys.argv[1]):
            kept.append(torch.ones(25_000))
    accelerator.end_training()
"""
LIGHTNING = """
    import sys, lightning, torch

    kept = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, index):
            if self.global_rank == int(sys.argv[1]):
                kept.append(torch.ones(25_000))
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(600, 4), batch_size=2))
"""
LAUNCHERS = {
    "torchrun": (TRAINER, "torchrun --nproc-per-node 2 --master-port {port}"),
    # Its --cpu starts a single process; this is how it starts several without MPI.
    "accelerate": (
        ACCELERATE,
        "accelerate launch --multi_gpu --num_processes 2 --main_process_port {port}",
    ),
    "lightning": (LIGHTNING, "python"),
    "mp.spawn": (TRAINER, "python"),
}


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.mark.parametrize("leaking_rank", [1, -1], ids=["leaky", "fixed"])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_watch_names_the_leaking_rank_under_each_launcher(launcher, leaking_rank):
    source, start = LAUNCHERS[launcher]
    words = [*start.format(port=free_port()).split(), script(source), str(leaking_rank)]
    done = command("watch", "--out", "run", "--", *words)
    report = json.loads(Path("run/report.json").read_text())
    # torch now and then aborts in teardown, and the job's exit code is passed on.
    assert done.returncode == 0 or "teardown" in str(report["notes"]), done.stderr
    assert [(rank["rank"], rank["steps"]) for rank in report["ranks"]] == [(0, 150), (1, 150)]
    assert (report["failure"], report["framework"]) == (None, "torch")
    if leaking_rank < 0:
        assert report["verdict"] == "clean", done.stderr
        # Lightning's deep stacks make its records larger than those that the probe passes over.
        if launcher != "lightning":
            assert not list(Path("run/snapshots").iterdir()), "the recorder is only warm-up"
        return
    (finding,) = report["findings"]
    assert (finding["rank"], finding["process"]) == (1, "main")
    assert finding["per_step"] == pytest.approx(KEPT, rel=0.1)
    assert finding["suspects"][0]["path"].endswith("kept[*]")


def test_two_nodes_with_their_own_folders_merge_and_blame_rank_3_alone():
    flags = ["--nproc", "2", "--nnodes", "2", "--rdzv-endpoint", f"127.0.0.1:{free_port()}"]
    start = [*COMMAND, "run", script(TRAINER), *flags, "--no-inspect"]
    nodes = [
        subprocess.Popen([*start, "--node-rank", node, "--out", node, "--", "3"]) for node in "01"
    ]
    try:
        assert [node.wait(PATIENCE_SECONDS) for node in nodes] == [0, 1]
    finally:
        for node in nodes:
            node.kill()
    report = build_report(read_run(Path("1"), Path("0")))
    assert found(report) == [(3, "main", "host", "steady")]
    assert ([rank.rank for rank in report.ranks], report.advice) == ([0, 1, 2, 3], [])
    alone = build_report(read_run(Path("0")))
    assert (alone.verdict, alone.missing_nodes) == ("inconclusive", [1])


def test_a_worker_killed_in_a_spike_is_the_cause_and_not_the_ranks_that_complain():
    source = """
        import os, signal, torch, torch.distributed as dist

        class Clips(torch.utils.data.Dataset):
            def __len__(self):
                return 100

            def __getitem__(self, index):
                if index == 60 and os.environ["RANK"] == "1":
                    whole_video = b"x" * 400 * 2**20
                    os.kill(os.getpid(), signal.SIGKILL)
                return torch.ones(1)

        dist.init_process_group("gloo")
        for clip in torch.utils.data.DataLoader(Clips(), num_workers=1):
            dist.all_reduce(clip)
    """
    failure = run(script(source), nproc=2).failure
    assert (failure.kind, failure.rank, failure.process) == ("killed", 1, "worker")
    assert (failure.memory.growth, bool(failure.oom_confirmed)) == ("spike", False)
    assert failure.memory.rss - failure.memory.before == pytest.approx(400 * 2**20, rel=0.05)


def test_a_rank_that_stalls_is_named_with_its_line_while_the_other_waits():
    source = """
        import threading, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        for step in range(100):
            if step == 60 and dist.get_rank() == 1:
                threading.Event().wait()
            dist.all_reduce(torch.ones(1))
    """
    report = run(script(source), nproc=2, hang_timeout=5)
    failure = report.failure
    assert (failure.kind, failure.rank, failure.process) == ("hang", 1, "main")
    assert [(s.site, s.waits_in) for s in failure.stacks] == [
        ("train.py:6", "collective"),
        ("train.py:5", None),
    ]
    assert (report.stopped_by, report.exit_code) == ("hang", 3)


@pytest.mark.parametrize("leaking_rank", [1, -1], ids=["leaky", "fixed"])
def test_run_leaves_lightning_to_start_its_own_ranks(leaking_rank):
    report = run(script(LIGHTNING), [str(leaking_rank)])
    assert [(rank.rank, rank.steps) for rank in report.ranks] == [(0, 150), (1, 150)]
    assert (report.failure, report.verdict) == (None, "leak" if leaking_rank > 0 else "clean")
    assert [finding.rank for finding in report.findings] == [1] * (leaking_rank > 0)


LONE_RANK = """
import contextlib, os, subprocess, sys
open("starts", "a").write("x")
{start}
subprocess.run([sys.executable, "-c", "import time; time.sleep(0.1)"])
for step in range(100):
    pass
open("seen", "w").write(os.environ.get("WORLD_SIZE", "nothing"))
"""
GROUP = "import torch.distributed as dist; dist.init_process_group('gloo'"
STARTS = {
    "optional": ("assert os.getenv('RANK') is None and 'MASTER_ADDR' not in os.environ", 1, False),
    "handled": ("try: os.environ['RANK']\nexcept Exception: pass", 1, False),
    "handled by a caller": (
        "def rank(): return os.environ['RANK']\nwith contextlib.suppress(KeyError):\n rank()",
        1,
        False,
    ),
    "looked up": ("assert os.environ['LOCAL_RANK'] == '0'", 1, True),
    "logged and raised": ("try: os.environ['RANK']\nexcept KeyError: raise", 1, True),
    "a group": (GROUP + "); os.environ.get('LOCAL_RANK').isdigit()", 1, True),
    "a group with its size": (GROUP + ", rank=0, world_size=1)", 1, True),
    "converted": ("int(os.getenv('LOCAL_RANK'))", 2, True),
    "converted after a loop": (
        "import time\nfor _ in range(300): time.sleep(0.002)\nint(os.getenv('RANK'))",
        2,
        True,
    ),
    "refused": ("'RANK' in os.environ or sys.exit('Start me with torchrun.')", 2, True),
}


@pytest.mark.parametrize("name", STARTS)
def test_a_lone_rank_gets_a_launchers_variables_only_if_it_needs_them(name):
    start, starts, needs_them = STARTS[name]
    report = run(script(LONE_RANK.format(start=start)), framework="torch", out="run")
    assert (report.failure, report.verdict, len(report.ranks)) == (None, "clean", 1)
    assert Path("seen").read_text() == ("1" if needs_them else "nothing")
    assert Path("starts").read_text() == "x" * starts
    assert read_run(Path("run")).needs_launcher is needs_them
    assert any("started again" in note.reason for note in report.notes) is (starts == 2)


def test_a_lone_rank_that_fails_for_another_reason_is_started_once():
    start = "os.getenv('RANK')\nopen('no-such-data')"
    report = run(script(LONE_RANK.format(start=start)), framework="torch")
    assert report.failure.message.startswith("FileNotFoundError")
    assert Path("starts").read_text() == "x"


def test_the_first_starts_error_is_not_given_as_the_cause_of_the_seconds():
    start = "int(os.getenv('RANK'))\nsys.exit(5)"
    failure = run(script(LONE_RANK.format(start=start)), framework="torch").failure
    assert "TypeError" not in repr(failure) and "5" in failure.message


def test_framework_none_keeps_the_flight_recorder_off():
    source = "import os, torch; assert os.environ['TORCH_FR_BUFFER_SIZE'] == '0'"
    report = run(script(source), framework="none")
    assert report.failure is None
    assert any("TORCH_FR_BUFFER_SIZE" in note.reason for note in report.notes)
