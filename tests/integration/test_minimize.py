"""Real minimizations. All but one use no framework, and take a few seconds."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from command_line import call
from jobs import COMMAND, PATIENCE_SECONDS, ROOT, command, run, script, wait_until

from leakrepro.minimize import minimizer
from leakrepro.probe.write_guard import landlock

STORE = """
    from collections import deque

    class Store:
        def __init__(self, fixed):
            self.items = deque(maxlen=5) if fixed else []
            self.recent = deque(maxlen=100)

        def add(self, item):
            self.recent.append(bytearray(9000))
            self.items.append(item)

        def dump(self):
            return list(self.items)
"""
TRAIN = """
    import argparse, json
    from shop import store as storage

    def make(size):
        return bytearray(size)

    def main():
        parser = argparse.ArgumentParser()
        parser.add_argument("--steps", type=int)
        parser.add_argument("--fixed", action="store_true")
        args = parser.parse_args()
        config = json.load(open("config.json"))
        store, scratch, step = storage.Store(args.fixed), [], 0
        while step < args.steps:
            item = make(config["size"])
            scratch.append(make(config["size"]))
            store.add(item)
            with open("log.txt", "a") as log:
                print(step, file=log)
            scratch.clear()
            step += 1

    if __name__ == "__main__":
        main()
"""


@pytest.fixture
def project():
    script(STORE, "project/shop/store.py")
    script(TRAIN, "project/train.py")
    Path("project/config.json").write_text('{"size": 50000}')
    Path("project/log.txt").write_text("mine\n")
    return Path("project")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def code_in(folder):
    lines = Path(folder, "repro.py").read_text().splitlines()
    code = [text for text in lines if text.strip() and not text.strip().startswith("#")]
    return [text for text in code if not text.endswith("# meter")]


def summary_in(folder):
    return json.loads(Path(folder, "minimize.json").read_text())


def minimized(*words, **options):
    done = command("minimize", "--out", os.path.abspath("out"), *words, **options)
    assert done.returncode == 0, done.stderr
    return code_in("out")


def test_a_project_becomes_one_verified_file_and_is_itself_untouched(project):
    before = contents(project)
    code = minimized("train.py", "--", "--steps", "300", cwd=project)
    assert len(code) == 3
    assert code[0] == "items = []" and code[1].endswith(" in range(300):")
    assert code[2] == "    items.append(bytearray(50000))"
    assert contents(project) == before
    summary = summary_in("out")
    assert summary["finished"] and summary["companions"] == []
    header = Path("out/repro.py").read_text()
    assert "python repro.py" in header and "KiB/step" in header
    verified = json.loads(Path("out", summary["verified_by"], "report.json").read_text())
    site = verified["findings"][0]["suspects"][0]["origin"]["site"]
    assert header.splitlines()[int(site.partition(":")[2]) - 1] == code[2]


def test_its_fixed_twin_gives_a_message_and_no_file(project):
    words = ["train.py", "--out", "../out", "--", "--steps=300", "--fixed"]
    done = command("minimize", *words, cwd=project)
    assert done.returncode == 4
    assert "does not leak" in done.stderr
    assert not Path("out/repro.py").exists()


def test_a_target_that_crashes_first_gives_a_message_and_no_file():
    done = command("minimize", script("raise ValueError('no data')"), "--out", "out")
    assert done.returncode == 3
    assert "ValueError: no data" in done.stderr
    assert not Path("out/repro.py").exists()


def test_a_run_folder_is_minimized_with_its_own_arguments_and_interpreter(project, monkeypatch):
    monkeypatch.chdir(project)
    run("train.py", ["--steps", "200"], out="../run")
    monkeypatch.chdir("..")
    assert minimized("run")[1].endswith(" in range(200):")


def test_the_release_that_only_half_works_stays():
    """Without the pop, the same list would grow by the same line, but that is another leak."""
    source = """
        pending = []
        for step in range(400):
            for part in range(8):
                pending.append(bytearray(40000))
            del pending[-7:]
            print(step)
    """
    code = "\n".join(minimized(script(source)))
    assert "del pending[-7:]" in code and "print" not in code


def test_a_clear_that_runs_only_late_stays_while_its_list_is_needed():
    source = """
        kept, window = [], []
        for step in range(400):
            window.append(bytes(20000 + step))
            kept.append(bytearray(len(window[-1]) * 4))
            if step % 100 == 99:
                window.clear()
    """
    minimized(script(source))
    assert code_in("out")[-1].strip() == "window.clear()"
    (finding,) = run("out/repro.py").findings
    assert finding.suspects[0].path == "kept[*]"


def test_an_endless_loop_gets_a_bound():
    source = """
        import time
        kept = []
        while True:
            kept.append(open(__file__))
            time.sleep(0.002)
    """
    code = minimized(script(source), "--steps", "100")
    assert "kept.append(open(" in code[-1]
    assert subprocess.run([sys.executable, "repro.py"], cwd="out", timeout=60).returncode == 0


def test_a_file_that_cannot_be_inlined_lies_beside_it_and_is_named():
    Path("data").mkdir()
    Path("data/blob.bin").write_bytes(bytes(30000))
    Path("data/other.bin").write_bytes(bytes(10))
    source = """
        import os
        kept, path = [], os.path.join(os.path.dirname(__file__), "..", "data/blob.bin")
        for step in range(200):
            kept.append(open(path, "rb").read())
    """
    minimized(script(source, "scripts/train.py"))
    assert summary_in("out")["companions"] == ["data/blob.bin", "scripts"]
    assert os.listdir("out/data") == ["blob.bin"]
    assert "# It reads data/blob.bin and scripts." in Path("out/repro.py").read_text()


def test_no_candidate_deletes_or_writes_outside_its_scratch_folder(tmp_path):
    """Taking out the second assignment would aim the rmtree at the folder itself."""
    precious = tmp_path / "precious"
    precious.mkdir()
    (precious / "weights.pt").write_text("a week of work")
    source = f"""
        import shutil, tempfile
        kept = []
        for step in range(200):
            folder = {str(precious)!r}
            folder = tempfile.mkdtemp()
            kept.append((bytearray(30000), shutil.rmtree(folder, ignore_errors=True)))
        open({str(precious / "log")!r}, "a").write("x")
    """
    minimized(script(source, "job/train.py"))
    assert contents(precious) == {precious / "weights.pt": b"a week of work"}


def saving(statement):
    """A leaking job that saves over checkpoints: large, linked, beside it, and anywhere."""
    for name, size in {"job/big.pt": 9_000_000, "store/a.pt": 9, "b.pt": 9, "far/c.pt": 9}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(b"w" * size)
    Path("job/linked").symlink_to(Path("store").absolute())
    source = f"""
        import ctypes, subprocess
        kept = []
        for step in range(200):
            kept.append(bytearray(30000))
            for path in ("big.pt", "linked/a.pt", "../b.pt", {os.path.abspath("far/c.pt")!r}):
                if step % 50 == 0:
                    {statement}
    """
    script(source, "job/train.py")
    return contents(Path())


def assert_untouched(before):
    assert [path for path, content in before.items() if path.read_bytes() != content] == []


needs_landlock = pytest.mark.skipif(not landlock.version(), reason="the kernel has no Landlock")


@pytest.mark.parametrize(
    "statement",
    [
        "open(path, 'w').write('lost')",
        pytest.param("ctypes.CDLL(None).creat(path.encode(), 0o600)", marks=needs_landlock),
        pytest.param("subprocess.run(['truncate', '-s0', path], check=True)", marks=needs_landlock),
    ],
)
def test_a_job_that_saves_over_checkpoints_is_minimized_and_they_stay(statement):
    before = saving(statement)
    assert len(minimized("train.py", cwd="job")) == 3
    assert_untouched(before)


@needs_landlock
def test_a_loop_is_kept_whose_log_lies_in_a_folder_that_a_child_could_not_make():
    source = f"""
        import os
        os.system("mkdir -p " + (folder := {os.path.abspath("results/first")!r}))
        kept = []
        with open(folder + "/log.txt", "w") as log:
            for step in range(200):
                kept.append(bytearray(30000))
                log.write("step")
    """
    assert len(minimized(script(source, "job/train.py"))) == 3
    assert not Path("results").exists()


def test_without_landlock_it_says_so_first_and_pythons_writes_are_held_back(monkeypatch):
    before = saving("open(path, 'w').write('lost')")
    monkeypatch.setattr(landlock, "version", lambda: 0)
    monkeypatch.chdir("job")
    done = call("minimize", "train.py", "--out", "../out")
    monkeypatch.chdir("..")
    assert done.code == 0
    assert "no Landlock" in (done.stderr + done.stdout)[:200]
    assert_untouched(before)


def test_a_writable_folder_is_made_and_written():
    source = f"""
        open({os.path.abspath("cache/made")!r}, "w").close()
        kept = []
        for step in range(200):
            kept.append(bytearray(30000))
    """
    minimized(script(source, "job/train.py"), "--writable", "cache")
    assert Path("cache/made").exists()


@needs_landlock
def test_neither_making_nor_replaying_a_bundle_writes_outside():
    # A bundle masks the user's name in a path, and pytest's own folders have that name.
    with tempfile.NamedTemporaryFile(dir="/tmp", prefix="checkpoint") as checkpoint:
        source = f"""
            kept = []
            for step in range(200):
                kept.append(bytearray(30000))
                if step % 50 == 0:
                    open({checkpoint.name!r}, "w").write("lost")
        """
        script(source, "job/train.py")
        assert command("run", "train.py", "--out", "../run", cwd="job").returncode == 1
        Path(checkpoint.name).write_text("new")
        made = command("bundle", "run", "-o", "bug.zip")
        assert "leaked again" in made.stdout, made.stdout + made.stderr
        assert "were replaced" not in made.stdout
        assert "SAME" in command("run", "bug.zip", "--yes").stdout
        assert Path(checkpoint.name).read_text() == "new"


def test_a_leak_whose_first_run_had_no_snapshots_is_minimized(monkeypatch):
    first_run = minimizer.first_run

    def without_snapshots(runner, files, root, out, say):
        original, project = first_run(runner, files, root, out, say)
        shutil.rmtree(out / "snapshots")
        report = minimizer.build_report(minimizer.read_run(out))
        assert not report.findings[0].suspects
        return replace(original, report=report), project

    monkeypatch.setattr(minimizer, "first_run", without_snapshots)
    source = """
        kept, total = [], 0
        for step in range(200):
            total += step
            kept.append(bytearray(30000))
    """
    done = call("minimize", script(source, "job/train.py"), "--out", "out")
    assert done.code == 0, done.stderr
    assert len(code_in("out")) == 3


def test_ctrl_c_leaves_a_leaking_file_and_no_process_and_resume_finishes_it(project):
    # Each turn waits, so that the minimization is still going on when the signal comes.
    slow = TRAIN.replace("step += 1", "step += 1; __import__('time').sleep(0.01)")
    script(slow, "project/train.py")
    words = ["minimize", "train.py", "--out", "../out", "--", "--steps", "100"]
    job = subprocess.Popen([*COMMAND, *words], cwd=project, stdout=subprocess.PIPE, text=True)
    wait_until(Path("out/minimize.json").exists)
    family = psutil.Process(job.pid).children(recursive=True)
    job.send_signal(signal.SIGINT)
    said = job.communicate(timeout=PATIENCE_SECONDS)[0]
    assert job.returncode == 0 and "--resume" in said
    assert family and not any(one.is_running() for one in family)
    assert not summary_in("out")["finished"]
    assert command("run", "repro.py", "--out", "../again", cwd="out").returncode == 1

    assert "leave out --nproc" in command("minimize", "out", "--resume", "--nproc", "2").stderr
    assert command("minimize", "out", "--resume").returncode == 0
    assert len(code_in("out")) == 3
    assert not Path("out/config.json").exists()


def test_a_spent_budget_leaves_a_verified_file(project):
    minimized("train.py", "--budget", "1ms", "--", "--steps", "300", cwd=project)
    summary = summary_in("out")
    assert summary["verified_by"] and not summary["finished"]
    assert summary["companions"] == ["config.json"]


@pytest.mark.slow
def test_a_torch_project_loses_its_ranks_workers_and_modules():
    home = ROOT / "tests/projects/forecaster"
    code = minimized(
        "-m", "forecast", "--nproc", "2", "--", "--config=configs/small.json", cwd=home
    )
    summary = summary_in("out")
    assert len(code) <= 30 and summary["nproc"] == 1
    assert {"more than one rank", "loader workers", "DDP"} <= set(summary["does_without"])
    verified = json.loads(Path("out", summary["verified_by"], "report.json").read_text())
    suspect = verified["findings"][0]["suspects"][0]
    assert suspect["mechanism"] == "autograd" and "total" in suspect["path"]
