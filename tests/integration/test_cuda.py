"""Jobs on a real GPU. The tests may share it: none takes more than a few GiB."""

import json
import re
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest
from folders import KIB, MIB, found
from jobs import PATIENCE_SECONDS, command, run, script

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda")]

TRAINER = """\
import ctypes, gc, sys, time
import torch
import torch.distributed as dist
from torch import nn

leak = "leak" in sys.argv
dist.init_process_group("nccl")
net = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)).cuda()
model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.AdamW(model.parameters())
kept = []
{before}
for step in range({steps}):
    x = torch.randn(1024, 256, device="cuda")
    out = model(x)
    optimizer.zero_grad()
    out.square().mean().backward()
    optimizer.step()
{each}
dist.destroy_process_group()
"""


def trainer(each, before="", steps=300):
    each = textwrap.indent(textwrap.dedent(each).strip(), "    ")
    return script(TRAINER.format(each=each, before=textwrap.dedent(before).strip(), steps=steps))


@pytest.mark.parametrize("kept", [MIB, 0])
def test_a_planted_leak_is_read_back(kept):
    source = f"""
        import torch
        model, kept = torch.ones(1, device="cuda"), []
        for step in range(200):
            kept.append(torch.empty({kept}, dtype=torch.uint8, device="cuda"))
    """
    report = run(script(source))
    rates = [finding.per_step for finding in report.findings if finding.resource == "gpu"]
    assert report.gpu.measured
    suspects = [f.suspects[0] for f in report.findings if f.resource == "gpu"]
    assert [(s.path, s.sites[0]) for s in suspects] == [("kept[*]", "train.py:4")] * bool(kept)
    assert rates == ([pytest.approx(kept, rel=0.01)] if kept else [])


def test_the_probe_does_not_initialise_cuda():
    source = "import torch\nfor _ in range(100):\n    assert not torch.cuda.is_initialized()"
    assert run(script(source)).failure is None


KEEPS_OUTPUTS = "kept.append(out.detach() if leak else out.sum().item())"
# What each adds to the loop and before it; its bytes a step, holder, and a word of its line.
RETENTIONS = {
    "outputs": (KEEPS_OUTPUTS, "", MIB, "kept[*]", "model(x)"),
    "graphs": (
        "with torch.set_grad_enabled(leak):\n    total = total + net(x).sum()",
        "total = 0",
        9 * MIB,
        "total.grad_fn",
        "net(x)",
    ),
    "gradients": (
        "kept.append(net[0].weight.grad if leak else None)",
        "",
        MIB,
        "kept[*]",
        None,
    ),
    "garbage": (
        "record = {'out': out.detach()}\nrecord['self'] = record if leak else None",
        "gc.disable()",
        MIB,
        "['out']",
        "model(x)",
    ),
}


@pytest.mark.parametrize("name", RETENTIONS)
def test_retained_tensors_get_their_rate_holder_and_line(name):
    each, before, rate, holder, line = RETENTIONS[name]
    report = run(trainer(each, before), ["leak"])
    finding = report.findings[0]
    assert (finding.resource, finding.per_step) == ("gpu", pytest.approx(rate, rel=0.02))
    assert len(report.findings) == 1
    top = finding.suspects[0]
    assert holder in top.path and top.share > 0.9
    assert line is None or line in top.origin.text
    assert run("train.py").verdict == "clean"


@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_other_settings_of_the_allocator_are_read_too(monkeypatch, setting):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", setting)
    report = run(trainer(KEEPS_OUTPUTS), ["leak"])
    assert found(report) == [(0, "main", "gpu", "steady")]
    assert report.findings[0].per_step == pytest.approx(MIB, rel=0.02)
    top = report.findings[0].suspects[0]
    line = "out.detach()" if "Async" in setting else "model(x)"
    assert (top.path, line in top.origin.text) == ("kept[*]", True)
    assert run("train.py").verdict == "clean"


def test_memory_taken_from_the_driver_lies_outside_the_allocator():
    each = """
        block = ctypes.c_uint64()
        assert driver.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(2**21)) == 0
        if not leak:
            driver.cuMemFree_v2(block)
        time.sleep(0.02)
    """
    report = run(trainer(each, "driver = ctypes.CDLL('libcuda.so.1')"), ["leak"])
    if "no driver figure" in report.gpu.detail:
        pytest.skip(report.gpu.detail)
    assert found(report)[0] == (0, "main", "gpu", "outside-allocator")
    assert report.findings[0].per_step == pytest.approx(2 * MIB, rel=0.1)
    assert run("train.py").verdict == "clean"


def test_ever_larger_blocks_fragment_the_allocator():
    each = "torch.empty((10 + 2 * step * leak) * 2**20, dtype=torch.uint8, device='cuda')"
    report = run(trainer(each, steps=60), ["leak"])
    assert found(report)[0] == (0, "main", "gpu", "fragmentation")
    assert run("train.py").verdict == "clean"


def test_pinned_tensors_are_host_memory():
    each = """
        kept += [out.detach().to("cpu", non_blocking=True)] * leak
        torch.cuda.synchronize()
    """
    report = run(trainer(each), ["leak"])
    assert [one.resource for one in report.findings] == ["host"]
    assert report.findings[0].per_step == pytest.approx(MIB, rel=0.1)
    assert report.findings[0].suspects[0].path == "kept[*]"
    assert run("train.py").verdict == "clean"


def test_a_leak_that_fills_the_gpu_is_named_with_the_failure():
    before = """
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(300 * 2**20 / total)
    """
    report = run(trainer(KEEPS_OUTPUTS, before, steps=400), ["leak"])
    assert (report.failure.kind, report.failure.resource) == ("out-of-memory", "gpu")
    assert report.findings[0].suspects[0].path == "kept[*]"
    assert run("train.py").exit_code == 0


def test_the_programs_own_memory_history_goes_on():
    each = f"""
        {KEEPS_OUTPUTS}
        if step == 299:
            assert len(torch.cuda.memory._snapshot()["device_traces"][0]) == 100
    """
    before = "torch.cuda.memory._record_memory_history(max_entries=100, stacks='python')"
    report = run(trainer(each, before), ["leak"])
    assert report.failure is None
    assert "out.detach()" in report.findings[0].suspects[0].origin.text


VISION = """
    import sys, torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    torch.backends.cudnn.benchmark = True
    torch.distributed.init_process_group("nccl")
    data = TensorDataset(torch.randn(2000, 3, 32, 32), torch.randint(10, (2000,)))
    loader = DataLoader(data, 32, shuffle=True, num_workers=2, pin_memory=True)
    net = nn.Sequential(
        nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, 2), nn.ReLU(),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10),
    )
    model = nn.parallel.DistributedDataParallel(net.cuda())
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    scaler, kept = torch.amp.GradScaler(), []
    for epoch in range(8):
        for images, labels in loader:
            images = images.cuda(non_blocking=True)
            with torch.autocast("cuda"):
                loss = nn.functional.cross_entropy(model(images), labels.cuda())
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            kept += [images] * ("leak" in sys.argv)
        with torch.no_grad():
            net(data.tensors[0][:500].cuda())
    torch.distributed.destroy_process_group()
"""
LANGUAGE = """
    import random, sys, torch
    from torch import nn

    layer = nn.TransformerEncoderLayer(256, 4, 512, batch_first=True)
    model = nn.Sequential(nn.Embedding(4000, 256), layer, nn.Linear(256, 4000)).cuda()
    optimizer, kept = torch.optim.AdamW(model.parameters()), []
    for step in range(600):
        tokens = torch.randint(4000, (16, 16 * random.randint(1, 16)), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        kept += [tokens] * ("leak" in sys.argv)
        print(step, torch.cuda.max_memory_allocated())
"""
COMPILED = """
    import sys, torch
    from torch import nn

    net = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256)).cuda()
    model = torch.compile(net, mode="reduce-overhead")
    optimizer, kept = torch.optim.AdamW(net.parameters()), []
    for step in range(400):
        x = torch.randn(64, 256, device="cuda")
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        kept += [x] * ("leak" in sys.argv)
"""
CAPTURED = """
    import sys, torch

    model = torch.nn.Linear(256, 256).cuda()
    optimizer, kept = torch.optim.Adam(model.parameters(), capturable=True), []
    x, graph = torch.randn(64, 256, device="cuda"), torch.cuda.CUDAGraph()

    def train():
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            train()
    with torch.cuda.graph(graph):
        train()
    for step in range(400):
        batch = torch.randn(64, 256, device="cuda")
        x.copy_(batch)
        graph.replay()
        kept += [batch] * ("leak" in sys.argv)
        x.sum().item()
"""
SHARDED = """
    import sys, torch
    from torch import nn
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("nccl")
    model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(3))).cuda()
    for part in (*model, model):
        fully_shard(part)
    # With foreach, torch 2.10 and 2.11 really leak: https://github.com/pytorch/pytorch/pull/176010
    optimizer, kept = torch.optim.AdamW(model.parameters(), foreach=False), []
    for step in range(300):
        x = torch.randn(64, 256, device="cuda")
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        kept += [x] * ("leak" in sys.argv)
    torch.distributed.destroy_process_group()
"""
USUAL_JOBS = {
    "vision": (VISION, 381 * KIB),
    "language": (LANGUAGE, 17 * KIB),
    "compiled": (COMPILED, 64 * KIB),
    "captured": (CAPTURED, 64 * KIB),
    "sharded": (SHARDED, 64 * KIB),
}


@pytest.mark.parametrize("name", USUAL_JOBS)
def test_a_usual_job_is_clean(name):
    report = run(script(USUAL_JOBS[name][0]))
    assert (report.exit_code, report.gpu.measured) == (0, True)


@pytest.mark.parametrize("name", USUAL_JOBS)
def test_a_usual_job_that_keeps_its_batches_leaks(name):
    source, rate = USUAL_JOBS[name]
    report = run(script(source), ["leak"])
    assert (report.failure, found(report)) == (None, [(0, "main", "gpu", "steady")])
    assert report.findings[0].per_step == pytest.approx(rate, rel=0.1)
    assert report.findings[0].suspects[0].path == "kept[*]"


def test_inspection_changes_no_result():
    source = textwrap.dedent(VISION).replace("range(8)", "range(2)")
    source = source.replace("benchmark = True", "deterministic = True; torch.manual_seed(0)")
    source += "print(net[-1].bias.tolist(), file=open('results', 'a'))"
    reports = [run(script(source), ["leak"], inspect=inspect) for inspect in (True, False)]
    assert [bool(report.findings[0].suspects) for report in reports] == [True, False]
    inspected, left_alone = Path("results").read_text().splitlines()
    assert inspected == left_alone


def test_assert_no_leak_reads_the_gpu():
    source = """
        import leakrepro, torch
        kept = []
        leakrepro.assert_no_leak(lambda: torch.ones(2**18, device="cuda"))
        print("clean")
        leakrepro.assert_no_leak(lambda: kept.append(torch.ones(2**18, device="cuda")))
    """
    done = subprocess.run(
        [sys.executable, script(source)], capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert done.stdout == "clean\n", done.stderr
    assert "1 MiB/step (gpu)" in done.stderr and "kept[*]" in done.stderr


@pytest.mark.parametrize("twin, code", [("leak", 1), ("fixed", 0)])
def test_watch_reads_the_gpu_under_the_users_launcher(twin, code):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    launcher += ["--local-addr", "127.0.0.1", trainer(KEEPS_OUTPUTS, steps=1000), twin]
    done = command("watch", "--fail-on-leak", "--out", "out", "--", *launcher)
    findings = json.loads(Path("out/report.json").read_text())["findings"]
    assert (done.returncode, [one["resource"] for one in findings]) == (code, ["gpu"] * code)


def test_a_gpu_leak_is_minimized_to_one_that_needs_no_gpu():
    source = Path(trainer(KEEPS_OUTPUTS)).read_text().replace("1024", "64")  # for the CPU's sake
    done = command("minimize", script(source), "--out", "out", "--budget=2m", "--", "leak")
    assert done.returncode == 0, done.stderr
    code = re.sub(r"#.*", "", Path("out/repro.py").read_text())
    assert "kept.append" in code and "cuda" not in code


def test_a_bundle_of_a_gpu_leak_prints_gpu_memory():
    report = run(trainer(KEEPS_OUTPUTS), ["leak"])
    done = command("bundle", report.folder, "-o", "bug.zip")
    assert done.returncode == 0, done.stderr
    issue = zipfile.ZipFile("bug.zip").read("ISSUE.md").decode()
    assert "leaked again" in issue and "GPU allocated" in issue
