"""Bundles of real runs, opened as a maintainer would open them."""

import json
import os
import re
import socket
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from command_line import call
from jobs import PATIENCE_SECONDS, ROOT, command, run, script
from reports import contents

from leakrepro.bundle import make
from leakrepro.launch.frameworks import free_port

LOOP = """
    import sys, time
    kept = []
    for step in range(100):
        kept.append(bytes([1]) * 300_000)
        time.sleep(0.002)
"""


@pytest.fixture
def without_pictures(monkeypatch):
    monkeypatch.setattr(make, "_pictures", lambda run, report: {})


def as_a_maintainer(path):
    """Runs the command of ISSUE.md where torch is installed and leakrepro cannot be imported.

    Returns each rank's last printed line.
    """
    zipfile.ZipFile(path).extractall("theirs")
    script("raise ImportError", "hidden/leakrepro.py")
    # Without `site`, nothing that was installed as editable is found.
    for name, words in {"python": "", "torchrun": "-m torch.distributed.run"}.items():
        Path(script(f'#!/bin/sh\nexec {sys.executable} -S {words} "$@"', f"bin/{name}")).chmod(
            0o755
        )
    variables = {
        "PATH": f"{Path('bin').absolute()}:{os.defpath}",
        "PYTHONPATH": f"{Path('hidden').absolute()}:{sysconfig.get_path('purelib')}",
        "PET_MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    typed = re.search(r"```sh\n(.*)\n```", Path("theirs/ISSUE.md").read_text())[1]
    done = subprocess.run(
        ["timeout", str(PATIENCE_SECONDS), "sh", "-c", f"exec env {typed}"],
        cwd="theirs",
        env=variables,
        capture_output=True,
        text=True,
    )
    lines = dict(re.findall(r"(?m)^rank (\d+)  (.*)$", done.stdout))
    assert lines, done.stderr
    return lines


def heap(line):
    return float(re.search(r"heap ([\d.]+) MiB", line)[1])


def test_a_bundle_of_ddp_deepcopy_leaks_under_plain_torchrun(leaking, without_pictures):
    make.make_bundle(Path(leaking("ddp-deepcopy").folder), Path("bug.zip"), verify=False)
    lines = as_a_maintainer("bug.zip")
    assert heap(lines["0"]) - heap(lines["1"]) > 30  # 300 steps of 144 KiB


def test_no_token_home_user_or_host_reaches_the_zip_and_it_replays(monkeypatch):
    home = Path("people/jdoe").absolute()
    from_environment, from_arguments = "environ-swordfish", "argument-swordfish"
    planted = {"HOME": home, "LOGNAME": "jdoe", "HF_TOKEN": from_environment, "MALLOC_ARENA_MAX": 3}
    monkeypatch.setenv(
        "XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    )
    for name, value in planted.items():
        monkeypatch.setenv(name, str(value))
    ending = f"""
    import os, platform
    data = "{home}/data"  # ask jdoe
    raise OSError(os.environ["HF_TOKEN"], " ".join(sys.argv), "jdoe@" + platform.node())
    """
    name = script(LOOP + ending, str(home / "project/train.py"))
    report = run(name, ["--api-key", from_arguments, f"--out={home}/out"], out="run")
    assert "swordfish" not in report.to_json()
    assert "swordfish" not in next(Path("run/nodes").iterdir()).read_text()

    made = command("bundle", "run", "-o", "bug.zip")
    assert made.returncode == 0, made.stderr
    files = contents("bug.zip")
    private = [
        from_environment,
        from_arguments,
        "jdoe",
        str(Path.cwd()),
        f"@{socket.gethostname()}",
    ]
    assert [(n, word) for n, text in files.items() for word in private if word in n + text] == []
    assert "PNG" in files["memory.png"][:4]
    assert {"report.html", "report.json", "requirements.txt"} < set(files)
    assert json.loads(files["environment.json"])["MALLOC_ARENA_MAX"] == "3"
    assert "repro.py leaked again, in the same way" in files["ISSUE.md"]

    again = command("run", "bug.zip", input="y\n")
    assert "SAME  here, the reproducer leaked again" in again.stdout
    assert "No version or setting differs." in again.stdout


@pytest.mark.parametrize(
    ("data", "said"), [("sizes.json", "leaked again"), ("sizes.bin", "failed")]
)
def test_a_package_is_tried_without_the_files_that_stay_behind(without_pictures, data, said):
    script("300000", data)
    script("", "pkg/__init__.py")
    script(f"size = int(open({data!r}).read())", "pkg/settings.py")
    marked = LOOP.replace("300_000)", "size); leakrepro.step()")
    script("\n    import leakrepro\n    from .settings import size" + marked, "pkg/train.py")
    run(module="pkg.train", out="run", inspect=False)
    made = make.make_bundle(Path("run"), Path("bug.zip"))
    assert f"Run from an empty folder, repro.py {said}" in contents("bug.zip")["ISSUE.md"]
    assert made.is_confirmed == (said == "leaked again")
    if made.is_confirmed:
        assert heap(as_a_maintainer("bug.zip")["0"]) > 28


def test_a_released_bundle_replays_and_names_the_versions_that_differ():
    done = command("run", str(ROOT / "tests/formats/bundle-1.zip"), "--yes", "--json", "--out", "r")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (1, "leak")
    assert "SAME" in done.stderr
    assert f"Python: 3.9.18 in the bundle, {sys.version.split()[0]} here" in done.stderr
    assert "<title>leak: repro.py" in Path("r/report.html").read_text()


def test_a_run_can_be_minimized_on_its_way_into_a_bundle(without_pictures):
    run(script(LOOP + "\n    unrelated = 1"), out="run", inspect=False)
    code, output, _ = call("bundle", "run", "--minimize", "--no-verify")
    files = contents("run.zip")
    assert code == 0
    assert "Edited" not in output
    assert "unrelated" not in files["repro.py"]
    loop = int(re.search(r"loop at repro.py:(\d+)", files["ISSUE.md"])[1])
    assert files["repro.py"].splitlines()[loop - 1].startswith("for ")
