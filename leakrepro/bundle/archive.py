"""Writes a bundle's zip, and opens one that came from a stranger."""

from __future__ import annotations

import lzma
import os
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leakrepro import units
from leakrepro.bundle.manifest import MANIFEST_FILE, Manifest, read_manifest
from leakrepro.errors import UsageError
from leakrepro.record.atomic_write import replacing

MAX_BYTES = 1024**3
MAX_FILES = 50_000
_LIMITS = f"a bundle holds at most {units.size(MAX_BYTES)} in {MAX_FILES:,} files"
# Samples pack about tenfold. Below this size, how well a file packs does not matter.
_SMALL_BYTES = 16 * 1024**2
_MAX_PACKING = 200
_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


def write_zip(folder: Path, output: Path) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    if len(files) > MAX_FILES or sum(path.stat().st_size for path in files) > MAX_BYTES:
        raise UsageError(f"this run is too large for a bundle; {_LIMITS}; try --minimize")
    try:
        with (
            replacing(output) as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
        ):
            for path in files:
                archive.write(path, path.relative_to(folder))
    except OSError as error:
        raise UsageError(f"-o cannot write {output} ({error.strerror})") from None


def read_zip(path: Path) -> tuple[Manifest, list[str]]:
    """Checks all of it and writes nothing. Returns its manifest and the names of its files."""
    with _opened(path) as archive:
        names = archive.namelist()
        if MANIFEST_FILE not in names or archive.getinfo(MANIFEST_FILE).file_size > _SMALL_BYTES:
            raise UsageError(f"{path} has no {MANIFEST_FILE}; give a zip from `leakrepro bundle`")
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
        return read_manifest(archive.read(MANIFEST_FILE), path), names


def unpack(path: Path, destination: Path) -> None:
    with _opened(path) as archive:
        archive.extractall(destination)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    if not os.path.isfile(path):
        raise UsageError(f"there is no bundle at {path}; check the path")
    try:
        _check_size(path, path.stat().st_size, 1, 1)
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            for entry in entries:
                _check_place(path, entry)
            size = sum(entry.file_size for entry in entries)
            _check_size(path, size, len(entries), size / path.stat().st_size)
            if len({os.path.normpath(entry.filename) for entry in entries}) < len(entries):
                raise zipfile.BadZipFile("two files have one name")
            yield archive
    except _FAULTS as error:
        raise UsageError(f"{path} is corrupt, or no zip ({error}); download it again") from None
    except OSError as error:
        raise UsageError(f"cannot unpack {path} ({error.strerror or error})") from None


def _check_place(path: Path, entry: zipfile.ZipInfo) -> None:
    parts = entry.filename.replace("\\", "/").split("/")
    is_link = stat.S_ISLNK(entry.external_attr >> 16)
    if is_link or ".." in parts or not parts[0] or parts[0].endswith(":"):
        raise UsageError(
            f"{path} has a {'link' if is_link else 'path'} that may lead outside its folder "
            f"({entry.filename[:100]}); do not unpack it"
        )


def _check_size(path: Path, size: int, files: int, packing: float) -> None:
    if size > MAX_BYTES or files > MAX_FILES or (size > _SMALL_BYTES and packing > _MAX_PACKING):
        raise UsageError(
            f"{path} is too large: it would unpack to {units.size(size)} in {files:,} files; "
            f"{_LIMITS}, packed at most {_MAX_PACKING} to 1"
        )
