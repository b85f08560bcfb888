"""Reads and writes leakrepro's versioned JSON files, each checked against the type it holds."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from leakrepro.errors import UsageError
from leakrepro.record.atomic_write import replacing

T = TypeVar("T")

# The steps of a path in msgspec's errors: a field, an index, or a dict's key, which it leaves out.
_PATH_STEP = re.compile(r"\.(\w+)|\[(\d+)\]|\[\.\.\.\]")


class DamagedContent(Exception):
    """The line or the field at which a file is wrong, and what is wrong with it."""


@dataclass(frozen=True)
class _Envelope:
    format: int
    kind: object = None


@dataclass(frozen=True)
class FileFormat(Generic[T]):
    """A JSON object with a `format` number and the fields of `content`, a dataclass or a Struct.

    Unknown fields are passed over, so a later release can add some without raising the number.
    A ValueError from a `__post_init__` is reported like a wrong type.
    """

    # What messages call such a file.
    noun: str
    content: type[T]
    version: int
    # Whether the file stores its noun as `kind`, since users choose its name and may mix them up.
    stores_kind: bool = False
    indent: int | None = 2

    def read(self, path: Path, mend: str) -> T:
        """Raises UsageError, which ends in `mend`, for a file that is missing or damaged."""
        try:
            return self.parse(path.read_bytes(), path)
        except FileNotFoundError:
            fault = "is missing"
        except OSError as error:
            fault = f"cannot be read ({error.strerror})"
        except DamagedContent as damage:
            fault = f"is damaged, or is no {self.noun} of leakrepro's ({damage})"
        raise UsageError(f"{path} {fault}; {mend}")

    def parse(self, text: bytes, source: Path) -> T:
        """Raises DamagedContent, or UsageError if `source` has a newer format."""
        try:
            # Not msgspec's parser, which refuses a BOM, NaN, and file names that are not UTF-8.
            record = json.loads(text)
        except json.JSONDecodeError as error:
            raise DamagedContent(f"line {error.lineno}: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise DamagedContent(error) from None
        envelope = _convert(record, _Envelope)
        if self.stores_kind and envelope.kind != self.noun:
            raise DamagedContent(f"its kind is {envelope.kind!r:.40}")
        refuse_newer(source, self.noun, envelope.format, self.version)
        return _convert(record, self.content)

    def to_json(self, content: T) -> str:
        kind = {"kind": self.noun} if self.stores_kind else {}
        record = {**kind, "format": self.version, **msgspec.to_builtins(content)}
        return json.dumps(record, indent=self.indent) + "\n"

    def write(self, path: Path, content: T) -> None:
        with replacing(path) as file:
            file.write(self.to_json(content).encode())


def refuse_newer(source: Path, noun: str, version: int, newest_known: int) -> None:
    """Raises UsageError for a file that a later leakrepro wrote."""
    if version > newest_known:
        raise UsageError(
            f"{source} is a {noun} of format {version}, and this leakrepro reads up to "
            f"{newest_known}; upgrade leakrepro"
        )


def _convert(record: Any, content: type[T]) -> T:
    try:
        return msgspec.convert(record, content, strict=False)
    except (msgspec.ValidationError, ValueError) as error:
        fault, _, path = str(error).partition(" - at `$")
        field = _name_field(path, record, content, str(error))
        raise DamagedContent(f"{field}: {fault}" if field else fault) from None


def _name_field(path: str, record: Any, content: type, message: str) -> str:
    """Puts the keys into msgspec's path, by trying each alone. This spoils `record`."""
    named, node = "", record
    for field, index in _PATH_STEP.findall(path):
        key = int(index) if index else field
        if not (field or index):
            for key, value in list(node.items()):
                node.clear()
                node[key] = value
                if _error_of(record, content) == message:
                    break
        named += f"[{key}]" if index else f".{key}"
        node = node[key]
    return named.removeprefix(".")


def _error_of(record: Any, content: type) -> str | None:
    try:
        msgspec.convert(record, content, strict=False)
    except (msgspec.ValidationError, ValueError) as error:
        return str(error)
    return None
