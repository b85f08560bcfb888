"""Starts a case's file, from the template or from a minimized reproducer."""

from __future__ import annotations

import ast
import io
import json
import re
import shutil
import sys
import tokenize
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from leakrepro.analysis.analyse import analyse
from leakrepro.case_library.cases import library
from leakrepro.case_library.declaration import is_declaration
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS
from leakrepro.record.folder import write_atomically
from leakrepro.record.minimization import REPRO_FILE, Minimization, read_minimization
from leakrepro.record.run import read_run

# A script's folder comes first on its import path, so such a file would break every case in it.
_IMPORTED = {*sys.stdlib_module_names, "numpy", "leakrepro"}.union(
    *(framework.signs for framework in FRAMEWORKS.values())
)


def write_case(name: str, folder: Path, minimized: Path | None) -> Path:
    path = folder / f"{_stem(name)}.py"
    # Both spellings give one name.
    for taken in (path, path.with_name(path.name.replace("_", "-"))):
        if taken.exists():
            raise UsageError(f"{taken} is already there; edit it, or give another name")
    try:
        if minimized is None:
            text, companions = _template("new_case").substitute(file=path.name), {}
        else:
            found = read_minimization(minimized)
            text = _from_reproducer(found, minimized, path.name)
            companions = _companions(found, minimized, path)
        folder.mkdir(parents=True, exist_ok=True)
        for copy, original in companions.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
        write_atomically(path, text)
    except OSError as error:
        raise UsageError(
            f"cannot write {path} ({error.strerror}: {error.filename}); check --dir and --from"
        ) from None
    return path


def _stem(name: str) -> str:
    stem = name.removesuffix(".py").replace("-", "_")
    if not re.fullmatch(r"[A-Za-z0-9]\w{0,99}", stem, re.ASCII) or stem == "new":
        raise UsageError(
            f"{name!r} cannot name a case; give letters, digits and hyphens, like my-leak, "
            "and its folder in --dir"
        )
    if stem in _IMPORTED:
        raise UsageError(f"{stem}.py would hide the module {stem}; name it like {stem}-leak")
    if stem.replace("_", "-") in library():
        raise UsageError(f"the library already has a case named {name}; give another name")
    return stem


def _template(name: str) -> Template:
    return Template(
        (files("leakrepro.case_library") / "templates" / f"{name}.txt").read_text("utf-8")
    )


def _from_reproducer(found: Minimization, folder: Path, file: str) -> str:
    futures, body = _split(folder / REPRO_FILE)
    declared = "".join(
        f'    "{key}": {json.dumps(value) if value is not None else None},\n'
        for key, value in _declaration(found, folder).items()
    )
    reads_files = any(not name.endswith(".py") for name in found.companions)
    return _template("minimized_case").substitute(
        futures=futures,
        import_os="import os\n" if reads_files else "",
        change_folder="    os.chdir(os.path.dirname(__file__))\n" if reads_files else "",
        declared=declared,
        args="".join(f"{word!r}, " for word in found.args),
        # Its header gives the command that starts it.
        body=re.sub(rf"(?m)^(#  .* ){re.escape(REPRO_FILE)}", rf"\g<1>{file}", body),
    )


def _declaration(found: Minimization, folder: Path) -> dict[str, Any]:
    """The keys of `CASE`, from the run that verified the reproducer."""
    findings = analyse(read_run(folder / found.verified_by)).findings if found.verified_by else []
    if not findings:
        raise UsageError(
            f"{folder} has no run in which {REPRO_FILE} leaked, so there is nothing to declare; "
            "let `leakrepro minimize` finish"
        )
    top = findings[0]
    ranks = {f.rank for f in findings if (f.process, f.resource) == (top.process, top.resource)}
    return {
        "framework": found.framework,
        "fidelity": "real bug",
        "verdict": "leak",
        "nproc": found.nproc,
        "ranks": None if len(ranks) == found.nproc else sorted(ranks),
        "process": top.process,
        "resource": top.resource,
        "kind": top.kind,
    }


def _split(reproducer: Path) -> tuple[str, str]:
    """Its `__future__` imports, and the rest without its docstring or a declaration of its own."""
    try:
        with tokenize.open(reproducer) as source:
            text = source.read()
        tree = ast.parse(text)
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{reproducer} is not valid Python ({error}); mend it first") from None
    futures = [n for n in tree.body if isinstance(n, ast.ImportFrom) and n.module == "__future__"]
    docstring = tree.body[:1] if ast.get_docstring(tree) is not None else []
    lines = io.StringIO(text).readlines()
    for node in (*docstring, *futures, *filter(is_declaration, tree.body)):
        for number in range(node.lineno - 1, node.end_lineno or 0):
            lines[number] = ""
    return "".join(f"{ast.unparse(node)}\n\n" for node in futures), "".join(lines).strip()


def _companions(found: Minimization, folder: Path, case: Path) -> dict[Path, Path]:
    """Where each file that the reproducer needs goes, and where it is now."""
    copies = {}
    for name in found.companions:
        original, copy = folder / name, case.parent / name
        if Path(name).is_absolute() or ".." in Path(name).parts or not original.is_file():
            raise UsageError(f"{folder} lacks {name}; run `leakrepro minimize` again")
        if copy == case or (copy.exists() and copy.read_bytes() != original.read_bytes()):
            raise UsageError(f"the reproducer needs its own {copy}; give --dir another folder")
        if not copy.exists():
            copies[copy] = original
    return copies
