"""A guarded program believes that it writes where it likes, and changes nothing there."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from jobs import PATIENCE_SECONDS, ROOT

from leakrepro.experiment.project_files import ProjectFile
from leakrepro.experiment.workspace import Workspace
from leakrepro.probe.settings import SETTINGS_VARIABLE, Settings
from leakrepro.probe.write_guard import landlock
from leakrepro.probe.write_guard.overlay import changes_in

needs_landlock = pytest.mark.skipif(landlock.version() < 3, reason="no Landlock, or an early one")
with_and_without_landlock = pytest.mark.parametrize(
    "has_landlock", [pytest.param(True, marks=needs_landlock), False]
)


def make_store(name):
    store = Path(name).absolute()
    (store / "runs/old").mkdir(parents=True)
    for path in ("a.pt", "runs/a.pt", "runs/b.pt", "runs/old/a.pt"):
        (store / path).write_text(f"the weights of {path}")
    (store / "latest").symlink_to("runs/old")
    (store / "best").symlink_to("runs/b.pt")
    return store


def state_of(folder):
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


def guarded(words, has_landlock, store, python=sys.executable):
    """Runs in a working copy where `linked` and `large.pt` stand for what is in the store."""
    scratch = Path("scratch").absolute()
    scratch.mkdir()
    workspace = Workspace(scratch)
    guard = workspace.guard = workspace.guard._replace(has_landlock=has_landlock)
    files = {
        "linked": ProjectFile(store / "runs", False),
        "large.pt": ProjectFile(store / "a.pt", False),
    }
    work = workspace.copy_in(files)
    variables = Settings("", "").environment({**os.environ, **workspace.variables()})
    del variables[SETTINGS_VARIABLE]
    words = [python, *map(str, words)]
    before = state_of(store)
    done = subprocess.run(
        landlock.restricted(words, guard.writable) if has_landlock else words,
        env={**variables, "STORE": str(store), "HOME": str(store)},
        cwd=work,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert state_of(store) == before
    return done


def assert_same_as_unguarded(seed, has_landlock, python=sys.executable):
    program = ROOT / "tests/file_operations.py"
    plain = subprocess.check_output([python, program, make_store("twin"), str(seed)], text=True)
    store = make_store("store")
    done = guarded([program, store, seed], has_landlock, store, python)
    assert (done.stderr, done.stdout.splitlines()) == ("", plain.splitlines())


@with_and_without_landlock
@pytest.mark.parametrize("seed", range(4))
def test_random_file_operations_give_what_they_give_unguarded(seed, has_landlock):
    assert_same_as_unguarded(seed, has_landlock)


def test_every_interpreter_is_redirected(python):
    assert_same_as_unguarded(99, False, python)


REDIRECTED = {
    "a linked file": "open('large.pt', 'a').write('!'); assert read('large.pt').endswith('a.pt!')",
    "a linked folder": """
        open('linked/new.tmp', 'w').write('new'); os.replace('linked/new.tmp', 'linked/a.pt')
        assert read('linked/a.pt') == read(store + '/runs/a.pt') == 'new'
        assert read('linked/b.pt') == 'the weights of runs/b.pt'
    """,
    "clearing a linked folder": """
        shutil.rmtree('linked'); os.mkdir('linked'); assert os.listdir('linked') == []
    """,
    "a cache at home": """
        cache = pathlib.Path.home() / '.cache/hub'; cache.mkdir(parents=True)
        with tempfile.NamedTemporaryFile('w', dir=cache, delete=False) as file: file.write('x')
        shutil.move(file.name, cache / 'model'); assert os.listdir(cache) == ['model']
    """,
    "a nameless file": "tempfile.TemporaryFile(dir=store).write(b'x')",
    "a log": """
        import logging; logging.basicConfig(filename=store + '/a.pt'); logging.error('late')
        assert read(store + '/a.pt').endswith('late\\n')
    """,
    "a database": """
        import sqlite3; base = sqlite3.connect(store + '/runs.db')
        base.execute('create table loss (value)'); base.commit()
    """,
    "a hard link": """
        os.link(store + '/a.pt', 'mine'); open('mine', 'w').write('x')
    """,
    "modes and times": "os.chmod('large.pt', 0); os.utime(store + '/a.pt', (0, 0))",
    "modes and times of an open file": """
        file = os.open(store + '/a.pt', os.O_RDONLY)
        os.fchmod(file, 0o600); os.chmod(file, 0o400); os.utime(file, (0, 0))
        os.fchmod(os.open(store + '/new', os.O_CREAT | os.O_WRONLY), 0o640)
        assert os.stat(store + '/new').st_mode & 0o777 == 0o640
    """,
    "a module that it wrote": """
        open(store + '/made.py', 'w').write('answer = 7'); sys.path.insert(0, store)
        import made; assert made.answer == 7
    """,
    "a Python child": """
        subprocess.run([sys.executable, '-c', 'open("large.pt", "w").write("x")'], check=True)
        assert read('large.pt') == 'x'
    """,
    "numpy": """
        import numpy; numpy.save(store + '/x', numpy.ones(3)); numpy.ones(1).tofile('large.pt')
        assert numpy.load(store + '/x.npy', mmap_mode='r+').sum() == 3
    """,
    "torch": """
        import torch
        for path in ('large.pt', pathlib.Path('linked/b.pt'), store + '/best'):
            torch.save(torch.ones(3), path); assert torch.load(path, mmap=True).sum() == 3
        torch.jit.save(torch.jit.trace(torch.nn.Tanh(), torch.ones(1)), store + '/traced.pt')
        with torch.profiler.profile() as profiler: torch.jit.load(store + '/traced.pt')
        profiler.export_chrome_trace(store + '/trace.json'); assert read(store + '/trace.json')
    """,
}
PRELUDE = """
import ctypes, io, os, pathlib, shutil, subprocess, sys, tempfile
store, read = os.environ['STORE'], lambda path: pathlib.Path(path).read_text()
"""


def source(body):
    return ["-c", PRELUDE + textwrap.dedent(body)]


@with_and_without_landlock
@pytest.mark.parametrize("name", REDIRECTED)
def test_a_write_succeeds_and_the_original_stays(name, has_landlock):
    done = guarded(source(REDIRECTED[name]), has_landlock, make_store("store"))
    assert done.returncode == 0, done.stderr


THROUGH_LINKS = """
    subprocess.run('echo x > large.pt; echo x >> linked/a.pt; rm -r linked/old', shell=True)
    ctypes.CDLL(None).truncate(b'linked/b.pt', 0); print('tried')
"""
TO_ABSOLUTE_PATHS = """
    subprocess.run('cd $STORE; echo x > a.pt; mv runs gone; mkdir new; rm best', shell=True)
    subprocess.run('ln $STORE/a.pt hard && echo x > hard; mv $STORE/a.pt here', shell=True)
    assert ctypes.CDLL(None).truncate(os.fsencode(store + '/a.pt'), 0) == -1; print('tried')
"""


@with_and_without_landlock
def test_native_code_and_children_cannot_write_through_a_link(has_landlock):
    assert guarded(source(THROUGH_LINKS), has_landlock, make_store("store")).stdout == "tried\n"


@needs_landlock
def test_the_kernel_refuses_native_code_and_children_an_absolute_path():
    assert guarded(source(TO_ABSOLUTE_PATHS), True, make_store("store")).stdout == "tried\n"


@with_and_without_landlock
def test_a_python_write_that_is_not_redirected_is_refused(has_landlock):
    done = guarded(source("io.FileIO(store + '/a.pt', 'w')"), has_landlock, make_store("store"))
    assert "PermissionError" in done.stderr


def test_what_would_have_changed_is_listed():
    store = make_store("store")
    body = """
        os.makedirs(store + '/logs/today'); open(store + '/logs/today/loss', 'w')
        os.remove('linked/a.pt'); read('linked/b.pt')
    """
    guarded(source(body), False, store)
    assert changes_in(str(Path("scratch/shadow").absolute())) == [
        f"{store}/logs",
        f"{store}/runs/a.pt",
    ]
