"""Loads the probe into a Python process that has this folder on PYTHONPATH."""

import importlib
import importlib.util
import os
import sys

_PACKAGE = "_leakrepro_probe"
_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_probe() -> None:
    source = os.path.join(os.path.dirname(_HERE), "__init__.py")
    spec = importlib.util.spec_from_file_location(_PACKAGE, source)
    if spec is None:
        raise ImportError(source)
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(_PACKAGE + ".start").start()


def _run_shadowed_sitecustomize() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", ours)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
try:
    _run_shadowed_sitecustomize()
finally:
    try:
        _start_probe()
    except Exception as error:
        sys.stderr.write("leakrepro: the probe did not start: " + repr(error) + "\n")
