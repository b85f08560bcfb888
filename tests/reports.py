"""Scripted runs, for the tests of reports and bundles."""

import zipfile
from pathlib import Path

from folders import MIB, Folder, really_leaking

HOSTILE = (
    "</script><script>document.title='owned'</script><img src=x> ``` [red] *a* | @octo \x1b[2J"
)


def leaking_folder(text="kept", **header):
    """Rank 0 of two leaks, and `text` is in every name that a program can choose."""
    folder = Folder(nproc=2, steps=220, inspect=True, **header)
    holder = (("fit() -> ", ""), (text, "list"))
    site = {"weight": 5, "count": 5, "users": [["/project/train.py", 2, text]], "library": None}
    folder.journal = folder.rank(0, **really_leaking(MIB))
    folder.snapshots(
        folder.journal,
        lambda step: {
            holder: {"count": 1, "host": MIB * step},
            (*holder, ("[*]", text)): {"count": step, "host": MIB * step, "sites": [site]},
        },
    )
    folder.rank(1)
    folder.machine()
    return folder


def scripted_project(files, args=(), **header):
    """The folder of a leaking run of the first of these files, which never ran."""
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
    launch = {"script": str(Path(next(iter(files))).absolute()), "module": "", "args": list(args)}
    header["launch"] = {**launch, **header.get("launch", {})}
    folder = leaking_folder(cwd=str(Path.cwd()), **header)
    folder.report()
    return folder.path


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode(errors="replace") for name in archive.namelist()}
