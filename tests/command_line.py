"""The command line, in the test's own process."""

import contextlib
import io
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from leakrepro.cli.main import main


class Outcome(NamedTuple):
    code: int
    stdout: str
    stderr: str


def call(*words):
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    with (
        mock.patch.object(sys, "argv", ["leakrepro", *map(str, words)]),
        contextlib.redirect_stdout(streams[0]),
        contextlib.redirect_stderr(streams[1]),
    ):
        try:
            main()
        except SystemExit as ending:
            return Outcome(ending.code, *(s.buffer.getvalue().decode() for s in streams))


def refusal(*words):
    """The one line with which the command is refused, having written nothing."""
    before = sorted(Path().rglob("*"))
    done = call(*words)
    assert (done.code, done.stdout, done.stderr.count("\n")) == (2, "", 1), done
    assert sorted(Path().rglob("*")) == before
    return done.stderr
