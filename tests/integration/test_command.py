import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from jobs import COMMAND, PATIENCE_SECONDS, command, run, script, wait_until

from leakrepro.probe.counters.procfs import is_running

ENDLESS = """
    import itertools, pathlib, sys, time
    kept = []
    for step in itertools.count():
        time.sleep(0.002)
        kept.append(bytearray(20_000 if "leak" in sys.argv else 0))
        if step == 200:
            pathlib.Path("going").touch()
"""


def start(*words, **options):
    with open("output", "w") as output:
        streams = {"stdout": output, "stderr": output, **options}
        return subprocess.Popen([*COMMAND, "run", *words, "--out", "run"], **streams)


@pytest.mark.parametrize(("args", "code"), [(["leak"], 1), ([], 0)])
def test_json_is_alone_on_stdout_in_any_folder(args, code):
    name = script(ENDLESS, "我的 项目/训练 脚本.py")
    done = command("run", name, "--steps", "100", "--json", "--out", "结果 一", "--", *args)
    report = json.loads(done.stdout)
    assert done.returncode == code
    assert report == json.loads(Path("结果 一/report.json").read_text())
    assert (report["stopped_by"], report["ranks"][0]["steps"]) == ("steps", 100)


def test_duration_stops_an_endless_job():
    report = run(script(ENDLESS), duration=1)
    assert (report.stopped_by, report.failure) == ("duration", None)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_gives_the_verdict_so_far(number):
    supervisor = start(script(ENDLESS), "leak")
    wait_until(Path("going").exists)
    supervisor.send_signal(number)
    assert supervisor.wait(PATIENCE_SECONDS) == 1
    assert "LEAK  rank 0 grows" in Path("output").read_text()


def test_a_terminal_shows_step_memory_and_slope():
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    supervisor = start(script(ENDLESS), "leak", stdout=theirs, stderr=theirs, env=environment)
    screen = bytearray()

    def shows_a_slope():
        screen.extend(os.read(ours, 65536))
        return re.search(rb"0 +[\d,]+ +host [\d.]+ MiB +19\.\d KiB/step", screen)

    try:
        wait_until(shows_a_slope)
    finally:
        supervisor.send_signal(signal.SIGINT)
    assert supervisor.wait(PATIENCE_SECONDS) == 1
    os.close(ours)
    os.close(theirs)


def test_output_goes_to_a_log_and_is_streamed_as_text_on_request():
    name = script(r"print('[bold]hello\x1b[2J', end='')")
    quiet, loud = command("run", name, "--out", "a"), command("run", name, "--show-output")
    assert Path("a/logs/rank-0.log").read_text() == "[bold]hello\x1b[2J"
    assert "hello" not in quiet.stdout + quiet.stderr
    assert r"[rank 0] [bold]hello\x1b[2J" in loud.stderr
    assert quiet.returncode == 4


def test_the_target_sees_its_arguments_environment_and_sitecustomize(monkeypatch):
    script("import builtins; builtins.customised = True", "site/sitecustomize.py")
    source = """
        import json, os, sys, threading
        seen = [sys.argv[1:], os.getcwd(), os.environ["MINE"], customised, threading.active_count()]
        json.dump(seen, open("seen.json", "w"))
    """
    script(source, "package/__main__.py")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    monkeypatch.setenv("MINE", "kept")
    command("run", "-m", "package", "--", "--nproc", "a b")
    seen = json.loads(Path("seen.json").read_text())
    assert seen == [["--nproc", "a b"], os.getcwd(), "kept", True, 1]


@pytest.mark.parametrize(
    ("ending", "kind", "message"),
    [
        ("raise ValueError('bad batch')", "crash", "ValueError: bad batch"),
        ("sys.excepthook = print; 1 / 0", "crash", "ZeroDivisionError: division by zero"),
        ("sys.exit(5)", "crash", "it exited with status 5"),
        ("os.kill(os.getpid(), 9)", "killed", "it was ended by SIGKILL"),
    ],
)
def test_a_job_that_dies_keeps_its_samples(ending, kind, message):
    source = f"""
        import os, sys
        kept = []
        for step in range(100):
            kept.append(bytearray(20_000))
        {ending}
    """
    report = run(script(source))
    assert (report.failure.kind, report.failure.rank) == (kind, 0)
    assert report.failure.message.startswith(message)
    assert (report.verdict, report.exit_code) == ("leak", 3)


def test_an_abort_on_the_way_out_changes_nothing():
    source = """
        import os
        class Aborts:
            def __del__(self, abort=os.abort):
                abort()
        last = Aborts()
        for step in range(100):
            pass
    """
    report = run(script(source))
    assert report.exit_code == 0
    assert [note.kind for note in report.notes if note.kind != "page-cache"] == ["teardown"]


def test_a_daemon_that_the_job_leaves_behind_is_ended():
    source = """
        import pathlib, subprocess
        daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
        pathlib.Path("pid").write_text(str(daemon.pid))
    """
    run(script(source))
    assert not is_running(int(Path("pid").read_text()))


@pytest.mark.parametrize("keeper_too", [False, True])
def test_after_sigkill_no_rank_or_worker_stays_behind(keeper_too):
    source = """
        import os, pathlib, signal, time
        import torch
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.fork() == 0:
            os.setsid()
            pathlib.Path("going" + os.environ["RANK"]).touch()
        time.sleep(600)
    """
    supervisor = start(script(source), "--nproc", "2")
    wait_until(lambda: len(list(Path().glob("going*"))) == 2)
    (keeper,) = psutil.Process(supervisor.pid).children()
    family = [keeper, *keeper.children(recursive=True)]
    assert len(family) == 6
    if keeper_too:
        keeper.kill()
    supervisor.kill()
    supervisor.wait()
    wait_until(lambda: not any(is_running(process.pid) for process in family))


def test_output_that_cannot_be_written_does_not_change_the_exit_code():
    name = script(ENDLESS, "训练.py")
    with open("/dev/full", "w") as full:
        assert start(name, "--steps", "50", stdout=full).wait(PATIENCE_SECONDS) == 0
    narrow = {**os.environ, "PYTHONIOENCODING": "latin-1"}
    assert command("run", name, "--steps", "50", env=narrow).returncode == 0
