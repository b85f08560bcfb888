"""The files that a user names: a link, a pipe or a log is written through, and never replaced."""

import errno
import io
import os
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from checks import CLEAN, Checker
from command_line import call
from reports import scripted_project

from leakrepro.bundle import make
from leakrepro.record.atomic_write import replacing
from leakrepro.record.folder import write_atomically


@pytest.fixture(params=["report", "bundle", "check"])
def write(request, monkeypatch):
    """Runs a command that writes to out.zip. Gives a test of what it should have written."""
    monkeypatch.setattr(make, "_pictures", lambda run, report: {})
    scripted_project({"train.py": "x = 1"})

    def written():
        if request.param == "report":
            call("report", "run", "--format", "text", "-o", "out.zip")
            return lambda data: data.startswith(b"LEAK")
        if request.param == "bundle":
            call("bundle", "run", "--no-verify", "-o", "out.zip")
            return lambda data: b"Memory leak" in zipfile.ZipFile(io.BytesIO(data)).read("ISSUE.md")
        Checker(monkeypatch)([CLEAN], "train.py", "--junit", "out.zip")
        return lambda data: data.startswith(b"<?xml")

    return written


def test_a_link_stays_and_the_file_behind_it_keeps_its_permissions(write):
    Path("real").touch(0o600)
    Path("out.zip").symlink_to("real")
    is_right = write()
    assert Path("out.zip").is_symlink() and is_right(Path("real").read_bytes())
    assert stat.S_IMODE(Path("real").stat().st_mode) == 0o600


def test_a_pipe_stays_and_its_reader_gets_the_file(write):
    os.mkfifo("out.zip")
    with open(os.open("out.zip", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        is_right = write()  # it all fits in the pipe
        assert Path("out.zip").is_fifo() and is_right(reader.read())


def test_the_log_that_stdout_goes_to_is_added_to():
    program = """
import os, pathlib
from leakrepro.record.folder import write_atomically
os.write(1, b"before ")
write_atomically(pathlib.Path("link"), "report")
os.write(1, b" after")
"""
    Path("link").symlink_to("log")
    with open("log", "wb") as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, check=True)
    assert Path("log").read_text() == "before report after"


def test_a_write_that_is_cut_short_leaves_the_old_file_and_no_draft():
    path = Path("x" * 255)
    write_atomically(path, "old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert {one: one.read_text() for one in Path().iterdir()} == {path: "old"}


def test_a_file_that_is_a_mount_point_is_written_in_place(monkeypatch):
    def refuse(draft, path):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(Path, "replace", refuse)
    write_atomically(Path("mounted"), "new")
    assert {one.name: one.read_text() for one in Path().iterdir()} == {"mounted": "new"}
