import functools
import subprocess
import sys

import pytest
from jobs import bare_python, run

from leakrepro.launch.frameworks import FRAMEWORKS


def pytest_addoption(parser):
    parser.addoption(
        "--require-oneflow", action="store_true", help="fail, not skip, without OneFlow"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("oneflow") and not FRAMEWORKS["oneflow"].other_interpreter():
        stop = pytest.fail if item.config.getoption("--require-oneflow") else pytest.skip
        stop("run scripts/setup-oneflow first")


@pytest.fixture(scope="session")
def cuda():
    question = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    if subprocess.run([sys.executable, "-c", question], capture_output=True).returncode:
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def leaking(tmp_path_factory):
    """The report of a case on two ranks. Each is run once, for all the tests that read it."""

    @functools.cache
    def report_of(name):
        return run(name, nproc=2, device="cpu", out=tmp_path_factory.mktemp(name))

    return report_of


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["3.9", "3.10", "this", "3.12", "3.13"])
def python(request):
    """Each interpreter that the probe supports. Only this one has leakrepro."""
    return sys.executable if request.param == "this" else bare_python(request.param)
