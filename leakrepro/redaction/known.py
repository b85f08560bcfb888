"""Collects the values of a run's secrets, without ever storing one.

Its variables and arguments are gone by the time that a report or a bundle is made. So the
supervisor records where those values occur, and a later reader takes them from there.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from leakrepro.probe.secrets import values
from leakrepro.probe.secrets.names import is_secret_name
from leakrepro.probe.settings import LOG_FOLDER
from leakrepro.record.events import SecretPlace, SecretPlaces
from leakrepro.record.folder import LOG_TAIL_BYTES, journals_of
from leakrepro.record.reads import files_read
from leakrepro.record.run import Run
from leakrepro.redaction import settings_files
from leakrepro.redaction.redactor import Redactor

# A job that reads more such files than this reads them as data.
_MAX_FILES = 200
_MAX_SOURCES = 2000
_STORES = (".env", ".netrc", ".pgpass", ".git-credentials")


def redactor_for(run: Run, files: Iterable[Path] = (), secrets: Iterable[str] = ()) -> Redactor:
    """A redactor that knows the run's secrets, those in the project's `files`, and `secrets`."""
    found = [*values.in_variables(os.environ), *in_files(files), *secrets]
    for node in run.nodes:
        if event := node.journal.last(SecretPlaces):
            found += values_at(node.folder, event.places)
        elif node.is_supervised:  # it is still running, or its supervisor was killed
            found += in_files(files_read(node.folder, node.journal.header.node))
    return Redactor(found)


def find_places(folder: Path, node: str, arguments: Sequence[str]) -> list[SecretPlace]:
    """Where the job's secrets occur in the files that a report or a bundle may quote."""
    read = files_read(folder, node)
    found = [*values.in_variables(os.environ), *values.in_arguments(arguments), *in_files(read)]
    wanted = {os.fsencode(one) for one in values.KnownValues(found).spellings}
    quotable = [path for path in read if path.suffix.lower() == ".py"][:_MAX_SOURCES]
    quotable += [path for path in read if path.suffix.lower() in settings_files.SUFFIXES][
        :_MAX_FILES
    ]
    logs = list((folder / LOG_FOLDER).glob("*.log"))
    places: list[SecretPlace] = []
    for path in [*journals_of(folder, node), *logs, *quotable] if wanted else ():
        with contextlib.suppress(OSError), path.open("rb") as file:
            skipped = max(path.stat().st_size - 2 * LOG_TAIL_BYTES, 0) if path in logs else 0
            file.seek(skipped)
            content = file.read(16 * settings_files.MAX_BYTES)
            name = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
            places += places_in(name, content, wanted, skipped)
    return places


def places_in(
    name: str, content: bytes, wanted: Iterable[bytes], skipped: int = 0
) -> list[SecretPlace]:
    offsets = ((value, content.find(value)) for value in wanted)
    return [(name, skipped + at, len(value), _checksum(value)) for value, at in offsets if at >= 0]


def values_at(folder: Path, places: Iterable[SecretPlace]) -> list[str]:
    return [value for place in places for value in _at(folder, place)]


def in_files(paths: Iterable[Path]) -> Iterator[str]:
    """The secrets that files of settings and stores of credentials hold."""
    wanted = (
        path for path in paths if path.suffix.lower() in settings_files.SUFFIXES or is_store(path)
    )
    for path in itertools.islice(
        sorted(wanted, key=lambda p: p.suffix.lower() == ".json"), _MAX_FILES
    ):
        with contextlib.suppress(OSError, settings_files.UnreadableSettings):
            if path.suffix.lower() in settings_files.SUFFIXES:
                yield from settings_files.SettingsFile(path).secrets()
            elif path.stat().st_size <= settings_files.MAX_BYTES:
                text = path.read_text("utf-8-sig", errors="replace")
                is_one_word = len(text.split()) == 1 and "=" not in text.strip("=\n")
                yield from [text] if is_one_word else values.in_text(text)


def is_store(path: Path) -> bool:
    """Whether a file exists to hold secrets, as `.env` does."""
    is_named_so = is_secret_name(path.stem) and path.suffix.lower() != ".py"
    return (
        is_named_so
        or path.name.startswith(_STORES)
        or path.suffix.lower() in (".env", ".key", ".pem")
    )


def _at(folder: Path, place: SecretPlace) -> Iterator[str]:
    name, offset, length, checksum = place
    with contextlib.suppress(OSError, ValueError):
        if not (folder / name).is_file():
            return
        with (folder / name).open("rb") as file:
            file.seek(offset)
            found = file.read(length)
        if _checksum(found) == checksum:
            yield os.fsdecode(found)
            yield json.loads(b'"%b"' % found)  # a journal has it escaped


def _checksum(value: bytes) -> int:
    """A checksum that is too short to confirm a guess at the value."""
    return zlib.crc32(value) & 0xFFFF
