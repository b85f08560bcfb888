"""A joined program prints what the project did, and names none of its modules."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from leakrepro.minimize.output.formatting import finished_source
from leakrepro.minimize.syntax.flatten import (
    MAIN,
    Unit,
    arguments_of,
    flatten,
    with_arguments_masked,
)
from leakrepro.minimize.syntax.program import Program


def joined(files, arguments=()):
    units = {}
    for path, source in files.items():
        parts = Path(path).with_suffix("").parts
        name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
        program = Program.parse(textwrap.dedent(source))
        units[MAIN if name == "train" else name] = Unit(program, ".".join(parts[:-1]), path)
    return flatten(units, arguments)


def printed(folder, files, arguments=()):
    for path, source in files.items():
        Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, path).write_text(textwrap.dedent(source))
    command = [sys.executable, "-S", "train.py", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


PROJECTS = {
    "names that collide": {
        "train.py": "import a\nfrom b import load as b\nload = 0\nprint(a.load(), b(), load)",
        "a.py": "SIZE = 1\ndef load():\n    return SIZE",
        "b.py": "SIZE = 2\ndef load():\n    return SIZE",
    },
    "a local variable with a module's name for something": {
        "train.py": "import a\ndef f():\n    size = 5\n    return a.size + size\nprint(f())",
        "a.py": "size = 1",
    },
    "a module's own `max`": {
        "train.py": "import a\nprint(max(1, 2), a.max)",
        "a.py": "max = 7",
    },
    "one name for two libraries": {
        "train.py": "import a\nfrom math import pi as x\nprint(x, a.f())",
        "a.py": "from os import sep as x\ndef f():\n    return x",
    },
    "packages, relative imports and re-exports": {
        "train.py": "import p.q.r\nfrom p import f, q\nprint(f(), p.q.r.N, q.r.N)",
        "p/__init__.py": "from .q.r import f",
        "p/base.py": "B = 4",
        "p/q/__init__.py": "",
        "p/q/r.py": "from .. import base\nfrom ..base import B\nN = B + base.B\nf = lambda: N",
    },
    "stars": {
        "train.py": "from a import *\nprint(one, two, sqrt(4))",
        "a.py": "from b import *\nfrom math import *\none = 1",
        "b.py": "two = 2",
    },
    "imports that go round": {
        "train.py": "import a\nprint(a.f())",
        "a.py": "import b\nX = 1\ndef f():\n    return b.g()",
        "b.py": "import a\ndef g():\n    from a import X\n    return a.X + X",
    },
    "a circle that an import in a function breaks": {
        "train.py": "import a\nprint(a.f())",
        "a.py": "def f():\n    from b import B\n    return B.n\nclass A:\n    n = 1",
        "b.py": "from a import A\nclass B(A): pass",
    },
    "a circle that only a type checker sees": {
        "train.py": "import a, b\nprint(b.B.n)",
        "a.py": "import typing\nif typing.TYPE_CHECKING:\n    from b import B\nclass A:\n    n = 1",
        "b.py": "from a import A\nclass B(A): pass",
    },
    "docstrings that are read": {
        "train.py": '"""Title.\nMore."""\nimport a\nprint(__doc__.splitlines()[0], a.TEXT)',
        "a.py": "'Its own.'\nfrom __future__ import annotations\nTEXT = __doc__",
    },
    "a plugin that registers itself": {
        "train.py": "import p\nprint(p.KNOWN)",
        "p/__init__.py": "import importlib\nKNOWN = []\nimportlib.import_module('.x', __package__)",
        "p/x.py": "from p import KNOWN\nKNOWN.append(1)",
    },
    "a way up from a module's file": {
        "train.py": "import a\nprint(a.ROOT.is_dir())",
        "a.py": "from pathlib import Path\nROOT = Path(__file__).parents[1]",
    },
    "a library's name that the script uses for something else": {
        "train.py": "import a\nlogging = sys = 3\nprint(a.NAME, logging, getattr(a, 'NAME'), sys)",
        "a.py": "import logging.handlers\nNAME = logging.handlers.__name__",
    },
    "an import that one module deletes": {
        "train.py": "import os\nimport a\nprint(a.SEP, os.sep)",
        "a.py": "import os\nSEP = os.sep\ndel os",
    },
    "a private name in `__all__`": {
        "train.py": "from a import *\nprint(_x)",
        "a.py": "__all__ = ['_x']\n_x = 1",
    },
    "stars that compete": {"train.py": "from math import *\nfrom cmath import *\nprint(sqrt(4))"},
    "a name that is imported twice": {
        "train.py": "from math import e\nprint(type(e))\nfrom os import sep as e\nprint(e)"
    },
    "a module's variable set from outside": {
        "train.py": "import a\ndef f():\n    a.level = 3\n    a.level += 1\nf()\nprint(a.get())",
        "a.py": "level = 1\ndef get():\n    return level",
    },
    "a global statement on a renamed variable": {
        "train.py": "import a\ncount = 9\na.bump()\nprint(count, a.count)",
        "a.py": "count = 0\ndef bump():\n    global count\n    count += 1",
    },
    "a module asked by name": {
        "train.py": "import a\nfrom importlib import import_module\n"
        "print(getattr(a, 'X'), import_module('b').Y)",
        "a.py": "X = 1",
        "b.py": "Y = 2",
    },
    "an import with a fallback": {
        "train.py": "try:\n    from a import X\nexcept ImportError:\n    X = None\nprint(X)",
        "a.py": "X = 1",
    },
    "a module's own main, name and order": {
        "train.py": "print(0)\nimport a\nprint(__name__)",
        "a.py": "from __future__ import annotations\nprint(__name__)\n"
        "if __name__ == '__main__':\n    print('no')",
    },
}


@pytest.mark.parametrize("files", PROJECTS.values(), ids=PROJECTS)
def test_the_joined_program_does_what_the_project_did(files):
    alone = {"train.py": finished_source(joined(files))}
    assert printed("alone", alone) == printed("project", files)


def test_names_are_kept_and_arguments_become_literals():
    files = {
        "train.py": "import os\nfrom net.model import Net\nprint(Net, os.sep)",
        "net/__init__.py": "",
        "net/model.py": "import os\nclass Net:\n    home = os.path.dirname(__file__)",
    }
    assert joined(files, ["--lr", "it's"]).code == textwrap.dedent("""\
        import os
        import sys
        sys.argv[1:] = ['--lr', "it's"]
        import os
        import os
        class Net:
            home = os.path.dirname(os.path.abspath('net/model.py'))
        print(Net, os.sep)
    """)


def test_only_the_secrets_among_the_arguments_are_masked():
    files = {"train.py": "print(['--pw', 'not an argument'])\n"}
    program = with_arguments_masked(joined(files, ["--db-pw", "eel", "--pad_token", "eel"]))
    assert list(arguments_of(program).values()) == ["--db-pw", "***", "--pad_token", "eel"]
    assert "not an argument" in program.code
    assert with_arguments_masked(program) is program
