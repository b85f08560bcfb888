"""Helpers for the tests that start real processes."""

import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import leakrepro

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "leakrepro"]
# No test waits this long; it only keeps a hung job from stalling the suite.
PATIENCE_SECONDS = 240


def script(source, name="train.py"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip(), encoding="utf-8")
    return name


def run(*target, **options):
    return leakrepro.run(*target, **{"duration": PATIENCE_SECONDS, **options})


def command(*words, **options):
    return subprocess.run(
        [*COMMAND, *words], capture_output=True, text=True, timeout=PATIENCE_SECONDS, **options
    )


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def bare_python(version):
    """An interpreter of this version that is not the one leakrepro is installed in."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    for python in filter(None, found):
        if subprocess.run([python, "-c", ""], capture_output=True).returncode == 0:
            return str(python)
    return pytest.skip(f"no Python {version}")
