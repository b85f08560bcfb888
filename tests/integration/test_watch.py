"""`watch` on jobs without a framework, which start in a moment."""

import ctypes
import functools
import json
import os
import pty
import resource
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from folders import found, note_kinds
from jobs import COMMAND, PATIENCE_SECONDS, command, script, wait_until

from leakrepro.probe.counters.procfs import is_running
from leakrepro.record.folder import ENDED_WORKERS_KEPT
from leakrepro.record.run import read_run
from leakrepro.report.build import build_report

PYTHON = shlex.quote(sys.executable)
# It goes on until the file "enough" appears, or for as many steps as it is told.
JOB = """
    import itertools, os, pathlib, sys, time
    pathlib.Path("pid").write_text(str(os.getpid()))
    kept, size, steps = [], int(sys.argv[1]), int(sys.argv[2])
    for step in itertools.count(1):
        time.sleep(0.005)
        kept += [b"x" * size] * bool(size)
        if step == 100:
            pathlib.Path("going").touch()
        if step == steps or os.path.exists("enough"):
            break
    print("finished")
"""
# From outside there is only time, so this one grows by the clock however busy the machine is.
TIMED_JOB = """
    import os, pathlib, sys, time
    kept, rate, seconds, start = [], int(sys.argv[1]), int(sys.argv[2]), time.monotonic()
    pathlib.Path("going").touch()
    while (age := time.monotonic() - start) < seconds and not os.path.exists("enough"):
        kept += [b"x" * 2**18 for _ in range(int(4 * rate * age) - len(kept))]
        time.sleep(0.01)
"""


@pytest.fixture
def start():
    def start(*words, **options):
        with open("output", "w") as output:
            streams = {"stdout": output, "stderr": output, **options}
            started.append(subprocess.Popen([*COMMAND, "watch", "--out", "run", *words], **streams))
        return started[-1]

    started = []
    yield start
    Path("enough").touch()
    for process in started:
        process.kill()
        process.wait()


def watch(*words, **options):
    return command("watch", "--out", "run", "--no-inspect", *words, **options)


def report():
    return build_report(read_run(Path("run")))


def output():
    return Path("output").read_text()


def seen():
    return Path("seen").read_text().split()


def test_the_job_keeps_its_streams_settings_and_exit_code():
    source = """
        import json, os, signal, sys
        blocked = sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))
        json.dump([dict(os.environ), sys.stdin.read(), sys.argv[1:], blocked], sys.stdout)
        sys.exit(7)
    """
    words = [sys.executable, script(source), "--out", "--api-key", "hunter2"]
    bare = subprocess.run(words, input="typed", capture_output=True, text=True)
    done = watch("--fail-on-leak", "--", *words, input="typed")
    (variables, *rest), (own, *own_rest) = json.loads(done.stdout), json.loads(bare.stdout)
    changed = {name for name in {*variables, *own} if variables.get(name) != own.get(name)}
    assert changed == {"PYTHONPATH", "LEAKREPRO_PROBE", "LEAKREPRO_PROBE_OWNER"}
    assert (done.returncode, rest) == (7, own_rest)
    assert "rank 0: it exited with status 7" in done.stderr
    assert not [p for p in Path("run").rglob("*.*") if b"hunter2" in p.read_bytes()]


@pytest.mark.parametrize(
    ("size", "flags", "code"),
    [(20_000, [], 0), (20_000, ["--fail-on-leak"], 1), (0, ["--fail-on-leak"], 0)],
)
def test_a_leak_changes_the_exit_code_only_on_request(size, flags, code):
    done = watch(*flags, "--", sys.executable, script(JOB), str(size), "100")
    assert (done.returncode, done.stdout) == (code, "finished\n")
    assert ("LEAK  rank 0 grows" in done.stderr) == bool(size)


@pytest.mark.parametrize("variable", ["SLURM_PROCID", "OMPI_COMM_WORLD_RANK"])
def test_a_shell_scripts_ranks_come_from_their_variables(variable):
    script("rows = []\nfor _ in range(500):\n    rows.append(bytes(50_000))", "prepare.py")
    source = f"""
        {PYTHON} prepare.py
        {variable}=0 {PYTHON} {script(JOB)} 0 100 &
        {variable}=1 {PYTHON} train.py 20000 100
        wait
    """
    watch("--", "sh", script(source, "job.sh"))
    assert found(report()) == [(1, "main", "host", "steady")]
    assert [rank.steps for rank in report().ranks] == [100, 100]


def test_a_rank_that_a_shell_started_is_known_to_have_been_killed():
    name = script(
        "import os, time\nfor _ in range(100):\n    time.sleep(0.01)\nos.kill(os.getpid(), 9)"
    )
    done = watch("--", "sh", "-c", f"{PYTHON} {name}; exit $?")
    assert (done.returncode, report().failure.kind, report().failure.rank) == (137, "killed", 0)


def test_signals_are_passed_on_and_the_job_decides_what_they_mean(start):
    handler = "import signal; signal.signal(signal.SIGUSR1, lambda *_: open('saved', 'w'))\n    "
    name = script(JOB.replace("kept, size", handler + "kept, size"))
    watcher = start("--no-inspect", "--", sys.executable, name, "0", "0")
    wait_until(Path("going").exists)
    watcher.send_signal(signal.SIGUSR1)
    wait_until(Path("saved").exists)
    watcher.terminate()
    assert watcher.wait(PATIENCE_SECONDS) == 128 + signal.SIGTERM
    assert (report().stopped_by, report().failure) == ("interrupt", None)


def test_ctrl_c_in_a_terminal_reaches_the_job_once(start):
    source = """
        import pathlib, signal
        wanted = {signal.SIGINT, signal.SIGUSR1}
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        pathlib.Path("going").touch()
        while signal.sigwait(wanted) == signal.SIGINT:
            print("interrupt", file=open("seen", "a"), flush=True)
    """
    ours, theirs = pty.openpty()
    terminal = os.ttyname(theirs)
    watcher = start(
        *("--", sys.executable, script(source)),
        start_new_session=True,
        preexec_fn=lambda: os.open(terminal, os.O_RDWR),
        stdin=theirs,
    )
    wait_until(Path("going").exists)
    # Held back until the job has taken the terminal's, since two pending signals are one.
    watcher.send_signal(signal.SIGSTOP)
    os.write(ours, b"\x03")
    wait_until(Path("seen").exists)
    watcher.send_signal(signal.SIGCONT)
    watcher.send_signal(signal.SIGUSR1)
    assert watcher.wait(PATIENCE_SECONDS) == 0
    assert Path("seen").read_text() == "interrupt\n"
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("first", ["pass", "os.setpgid(0, 0)"], ids=["same-group", "own-group"])
def test_a_signal_to_the_whole_group_reaches_the_job_once(start, first):
    source = f"""
        import os, pathlib, signal
        {first}
        wanted = {{signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM}}
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
        pathlib.Path("going").touch()
        while (number := signal.sigwait(wanted)) != signal.SIGTERM:
            print(signal.Signals(number).name, file=open("seen", "a"), flush=True)
    """
    watcher = start("--no-inspect", "--", sys.executable, script(source), start_new_session=True)
    wait_until(Path("going").exists)
    # It passes one on only when it has settled the one before.
    for turn in (1, 2):
        os.killpg(watcher.pid, signal.SIGUSR1)
        watcher.send_signal(signal.SIGUSR2)
        wait_until(lambda turn=turn: Path("seen").exists() and seen().count("SIGUSR2") == turn)
    watcher.terminate()
    assert (watcher.wait(PATIENCE_SECONDS), seen()) == (0, ["SIGUSR1", "SIGUSR2"] * 2)


def test_as_a_containers_first_process_it_reaps_the_jobs_orphans():
    job = "pid=$(sh -c 'sleep 0.1 >&- & echo $!'); while test -e /proc/$pid; do sleep 0.05; done"
    become_subreaper = functools.partial(ctypes.CDLL(None).prctl, 36, 1, 0, 0, 0)
    assert watch("--", "sh", "-c", job, preexec_fn=become_subreaper).returncode == 0


def no_room_for_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def test_a_disk_that_is_full_from_the_start_does_not_keep_the_job_from_running():
    done = watch("--", "sh", "-c", "echo finished; exit 7", preexec_fn=no_room_for_files)
    assert (done.returncode, done.stdout) == (7, "finished\n")
    assert "the job runs unrecorded" in done.stderr


@pytest.mark.parametrize(
    "words", [["run", "train.py"], ["watch", "--pid", str(os.getpid())]], ids=["run", "pid"]
)
def test_without_a_job_of_the_users_to_start_a_full_disk_is_one_line(words):
    script("pass")
    done = command(*words, preexec_fn=no_room_for_files)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "free some space" in done.stderr


def test_a_report_that_cannot_be_saved_is_still_printed():
    done = watch("--", "mkdir", "run/report.json")
    assert (done.returncode, "INCONCLUSIVE" in done.stderr) == (0, True)


def test_after_sigkill_of_watch_the_job_goes_on_and_the_folder_gives_a_report(start):
    watcher = start("--no-inspect", "--", sys.executable, script(JOB), "20000", "0")
    wait_until(Path("going").exists)
    watcher.kill()
    watcher.wait()
    steps = report().ranks[0].steps
    wait_until(lambda: report().ranks[0].steps > steps + 100)
    Path("enough").touch()
    wait_until(lambda: not is_running(int(Path("pid").read_text())))
    assert output().endswith("finished\n")
    done = command("report", "run", "--format", "json")
    assert json.loads(done.stdout)["findings"][0]["per_step"] == pytest.approx(20_000, rel=0.05)
    assert (report().failure, "unfinished" in note_kinds(report())) == (None, True)


def test_a_leak_is_announced_once_with_the_time_left_while_the_job_runs(start):
    watcher = start("--no-inspect", "--", sys.executable, script(JOB), "20000", "0")
    wait_until(lambda: "leakrepro: LEAK: rank 0 grows 19." in output())
    assert "runs out near step" in output()
    steps = report().ranks[0].steps
    wait_until(lambda: report().ranks[0].steps > 1.6 * steps)
    Path("enough").touch()
    assert (watcher.wait(PATIENCE_SECONDS), output().count("leakrepro: LEAK")) == (0, 1)


def test_a_hang_is_announced_and_the_job_is_left_to_recover(start):
    source = """
        import os, time, leakrepro
        def wait_for_storage():
            while not os.path.exists("enough"): time.sleep(0.05)
        for step in range(100):
            if step == 60:
                wait_for_storage()
            time.sleep(0.02)
            leakrepro.step()
    """
    watcher = start("--hang-timeout", "1", "--", sys.executable, script(source, "训练.py"))
    wait_until(lambda: "leakrepro: HANG: rank 0: it stands still at 训练.py:3" in output())
    Path("enough").touch()
    assert watcher.wait(PATIENCE_SECONDS) == 0
    assert (report().failure, "stall" in note_kinds(report())) == (None, True)


def test_the_memory_limit_is_the_one_reason_to_end_a_watched_job():
    done = watch("--memory-limit", "100MiB", "--", sys.executable, script(JOB), "500000", "2000")
    assert (done.returncode, done.stdout) == (128 + signal.SIGTERM, "")
    assert (report().stopped_by, report().verdict, report().failure) == (
        "memory-limit",
        "leak",
        None,
    )


def test_the_folder_stays_small_however_many_workers_come_and_go():
    source = f"""
        import os, time
        for epoch in range({3 * ENDED_WORKERS_KEPT}):
            if os.fork() == 0:
                time.sleep(0.5 * (epoch % 2))
                os._exit(0)
            time.sleep(0.005)
        for epoch in range({3 * ENDED_WORKERS_KEPT}):
            os.wait()
        count = lambda: max(len(os.listdir(f"run/{{part}}")) for part in ("probe", "sampler"))
        while count() > {ENDED_WORKERS_KEPT + 2}: time.sleep(0.1)
    """
    assert watch("--", sys.executable, script(source)).returncode == 0
    assert ENDED_WORKERS_KEPT <= report().ranks[0].workers <= 2 * ENDED_WORKERS_KEPT


def test_a_job_that_drops_the_probe_is_still_sampled_from_outside():
    watch("--", "env", "PYTHONPATH=.", "RANK=2", sys.executable, script(TIMED_JOB), "10", "5")
    assert [(f.rank, f.per_step) for f in report().findings] == [(2, None)]
    assert "PYTHONPATH" in next(n.reason for n in report().notes if n.kind == "from-outside")


def test_a_running_job_is_sampled_from_outside_and_left_running():
    source = f"""
        RANK=0 {PYTHON} {script(TIMED_JOB)} 0 60 &
        RANK=1 {PYTHON} train.py 10 60
        wait
    """
    job = subprocess.Popen(["sh", script(source, "job.sh")], stdout=subprocess.DEVNULL)
    try:
        wait_until(Path("going").exists)
        done = watch("--pid", str(job.pid), "--duration", "5", "--fail-on-leak")
        assert job.poll() is None
    finally:
        Path("enough").touch()
        job.wait(PATIENCE_SECONDS)
    assert (done.returncode, [one[:3] for one in found(report())]) == (1, [(1, "main", "host")])
    assert [(rank.rank, rank.steps) for rank in report().ranks] == [(0, None), (1, None)]
    assert "steps, retained objects, lines and exceptions are unknown" in done.stdout
