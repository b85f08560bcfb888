import os
import sys
from types import SimpleNamespace

import pytest

from leakrepro.probe.user_code import (
    installed_path,
    is_library_file,
    is_library_folder,
    is_user_file,
)


@pytest.mark.parametrize(
    ("path", "below"),
    [
        ("/env/lib/python3.11/site-packages/torch/optim/sgd.py", "torch/optim/sgd.py"),
        ("/usr/lib/python3/dist-packages/six.py", "six.py"),
        ("/a/site-packages/tool/env/site-packages/six.py", "six.py"),
        ("/home/me/my-site-packages/train.py", None),
        ("/env/site-packages", None),
    ],
)
def test_an_installed_path_starts_at_its_package(path, below):
    assert installed_path(path) == below


@pytest.mark.parametrize(
    "path", ["/env/site-packages/six.py", "/usr/lib64/python3.13t/queue.py", "<frozen runpy>"]
)
def test_a_library_file_of_any_interpreter_is_known_by_its_path(path):
    assert is_library_file(path)


def test_a_standard_library_in_an_unusual_place_must_be_named():
    assert not is_library_file("/opt/py/Lib/queue.py")
    assert is_library_file("/opt/py/Lib/queue.py", ["/opt/py/Lib"])
    assert not is_library_file("/opt/py/Library/train.py", ["/opt/py/Lib"])


def test_a_library_folder_is_known_by_its_name_or_its_contents(tmp_path):
    (tmp_path / "vendor" / "six-1.0.dist-info").mkdir(parents=True)
    for folder in ("/env/site-packages", "/env/python311.zip", tmp_path / "vendor"):
        assert is_library_folder(folder)
    assert is_library_folder(os.path.dirname(os.__file__))
    assert not is_library_folder(tmp_path)
    assert not is_library_folder(tmp_path / "missing")


def test_an_installed_program_is_the_users_own_when_they_ran_it(monkeypatch):
    main = SimpleNamespace(__file__="/env/site-packages/trainer/__main__.py")
    monkeypatch.setitem(sys.modules, "__main__", main)
    assert is_user_file("/env/site-packages/trainer/loop.py")
    assert is_user_file("/home/me/train.py")
    assert not is_user_file("/env/site-packages/torch/optim/sgd.py")
    assert not is_user_file(os.__file__)
