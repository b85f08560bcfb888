"""Loads the probe into a Python process that has this folder on PYTHONPATH.

A job may start any Python, so this file keeps to syntax that all of them read.
"""

import importlib
import os
import sys

_PACKAGE = "_leakrepro_probe"
_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_probe():  # type: () -> None
    from importlib.util import spec_from_file_location, module_from_spec  # noqa: I001

    source = os.path.join(os.path.dirname(_HERE), "__init__.py")
    spec = spec_from_file_location(_PACKAGE, source)
    if spec is None:
        raise ImportError(source)
    sys.modules[_PACKAGE] = module_from_spec(spec)
    if os.environ.get("LEAKREPRO_TRIAL"):
        importlib.import_module(_PACKAGE + ".trial.start").start()
    importlib.import_module(_PACKAGE + ".start").start()


def _give_way_to_users_modules(names):  # type: (set[str]) -> None
    """The program's own `resource.py`, say, must not find the probe's import in its place."""
    script = sys.argv[0]
    home = os.curdir if script[:1] in ("-", "") else os.path.dirname(os.path.realpath(script))
    for name in names:
        path = os.path.join(home, name.partition(".")[0])
        if os.path.isfile(path + ".py") or os.path.isfile(os.path.join(path, "__init__.py")):
            del sys.modules[name]


def _run_shadowed_sitecustomize():  # type: () -> None
    ours = sys.modules.pop("sitecustomize")
    try:
        importlib.import_module("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
try:
    _run_shadowed_sitecustomize()
finally:
    if sys.hexversion >= 0x03090000:
        _before = set(sys.modules)
        try:
            _start_probe()
            _give_way_to_users_modules(set(sys.modules) - _before)
        except Exception as error:
            sys.stderr.write("leakrepro: the probe did not start: " + repr(error) + "\n")
